//! A brain's public URL, in the one spelling that both ends sign.

use std::{fmt, str::FromStr};

use url::{Host, Url};

#[derive(Debug, thiserror::Error, PartialEq)]
#[error("`{text}` is not a brain's URL: {cause}. It looks like https://brain.example.com or http://127.0.0.1:7700")]
pub struct AddressError {
    text: String,
    cause: String,
}

/// `ws` and `wss` are read as `http` and `https`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BrainUrl(Url);

impl BrainUrl {
    pub fn url(&self) -> &Url {
        &self.0
    }

    pub fn is_tls(&self) -> bool {
        self.0.scheme() == "https"
    }

    pub fn is_loopback(&self) -> bool {
        match self.0.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        }
    }

    /// The websocket URL that a hand dials.
    pub fn link(&self) -> String {
        format!("{self}{}", crate::LINK_PATH).replacen("http", "ws", 1)
    }

    /// What is signed. Loopback has several names, and they all mean the same brain.
    pub(crate) fn identity(&self) -> String {
        let mut same = self.clone();
        if self.is_loopback() {
            same.0.set_host(Some("localhost")).expect("an http URL takes a host");
        }
        same.to_string()
    }
}

impl fmt::Display for BrainUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

impl FromStr for BrainUrl {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let error = |cause: &str| AddressError { text: text.into(), cause: cause.into() };
        let mut url = Url::parse(text.trim()).map_err(|cause| error(&cause.to_string()))?;
        let scheme = match url.scheme() {
            "http" | "ws" => "http",
            "https" | "wss" => "https",
            _ => return Err(error("it must begin with https:// or http://")),
        };
        url.set_scheme(scheme).expect("web schemes can replace each other");
        if url.query().is_some() || url.fragment().is_some() || !url.username().is_empty() || url.password().is_some() {
            return Err(error("it cannot have a user, a query or a fragment"));
        }
        Ok(Self(url))
    }
}
