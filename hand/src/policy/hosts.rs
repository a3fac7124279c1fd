//! Hosts, as owners write them and as commands ask for them. Both go through one parser, so each has one spelling.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use anyhow::{Context, Error, Result, ensure};
use serde::Deserialize;

/// What a rule with no port admits.
const WEB_PORTS: [u16; 2] = [443, 80];
pub const LOCALHOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    Localhost,
    Name(String),
    Address(IpAddr),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

/// `HOST`, `HOST:PORT` or `*.DOMAIN`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct HostRule {
    pub host: Host,
    pub port: Option<u16>,
    /// It stands for every name below `host`.
    pub is_wildcard: bool,
}

impl Host {
    fn parse(text: &str) -> Result<Self> {
        Ok(match url::Host::parse(text.strip_suffix('.').unwrap_or(text))? {
            url::Host::Ipv4(address) => Self::Address(address.into()),
            url::Host::Ipv6(address) => Self::Address(address.to_canonical()),
            url::Host::Domain(name) if name == "localhost" => Self::Localhost,
            url::Host::Domain(name) => {
                // A name ends up in a command that the owner is invited to paste.
                let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
                let is_label = |label: &str| !label.is_empty() && !label.starts_with('-') && label.bytes().all(fits);
                ensure!(name.len() <= 253 && name.split('.').all(is_label), "it is not a host's name");
                Self::Name(name)
            }
        })
    }

    pub fn is_loopback(&self) -> bool {
        matches!(self, Self::Address(address) if address.is_loopback()) || *self == Self::Localhost
    }

    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Localhost, Self::Address(it)) | (Self::Address(it), Self::Localhost) => LOCALHOST.contains(it),
            _ => self == other,
        }
    }

    /// As a certificate has it.
    pub fn without_brackets(&self) -> String {
        self.to_string().replace(['[', ']'], "")
    }
}

fn split_port(text: &str) -> Result<(&str, Option<u16>)> {
    match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => {
            ensure!(!host.contains(':') || host.starts_with('['), "an IPv6 address goes in brackets");
            Ok((host, Some(port.parse().ok().filter(|port| *port > 0).context("a port is from 1 to 65535")?)))
        }
        None => Ok((text, None)),
    }
}

impl Destination {
    pub fn parse(authority: &str, usual_port: u16) -> Result<Self> {
        let (host, port) = split_port(authority)?;
        Ok(Self { host: Host::parse(host)?, port: port.unwrap_or(usual_port) })
    }

    pub fn is(&self, other: &Self) -> bool {
        self.host.is(&other.host) && self.port == other.port
    }

    /// What an owner would write to admit it.
    pub fn rule(&self) -> HostRule {
        let is_usual = matches!(self.host, Host::Name(_)) && WEB_PORTS.contains(&self.port);
        HostRule { host: self.host.clone(), port: (!is_usual).then_some(self.port), is_wildcard: false }
    }
}

impl HostRule {
    pub fn covers(&self, wanted: &Destination) -> bool {
        let has_host = match (&self.host, &wanted.host) {
            (Host::Name(domain), Host::Name(name)) if self.is_wildcard => {
                name.strip_suffix(domain).is_some_and(|below| below.ends_with('.'))
            }
            (own, other) => own.is(other),
        };
        has_host && self.port.map_or(WEB_PORTS.contains(&wanted.port), |port| port == wanted.port)
    }

    /// Quoted where a shell would expand it.
    pub fn as_argument(&self) -> String {
        let text = self.to_string();
        if text.contains(['*', '[']) { format!("'{text}'") } else { text }
    }
}

impl FromStr for HostRule {
    type Err = Error;

    /// The error does not quote the text, which may be a URL with a password.
    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let text = text.trim().to_lowercase();
            let text = text.trim_start_matches("https://").trim_start_matches("http://").trim_end_matches('/');
            ensure!(!text.contains(['/', '@']), "it cannot have a path or a user");
            let (host, port) = split_port(text)?;
            let below = host.strip_prefix("*.");
            let host = Host::parse(below.unwrap_or(host))?;
            let is_domain = matches!(&host, Host::Name(name) if name.contains('.'));
            ensure!(below.is_none() || is_domain, "`*.` goes before a domain of at least two parts");
            Ok(Self { host, port, is_wildcard: below.is_some() })
        };
        parse().map_err(|why: Error| anyhow::anyhow!("{why}. A host looks like example.com or example.com:8443"))
    }
}

impl TryFrom<String> for HostRule {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Localhost => f.write_str("localhost"),
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", if self.is_wildcard { "*." } else { "" }, self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn covers(rule: &str, wanted: &str) -> bool {
        rule.parse::<HostRule>().unwrap().covers(&Destination::parse(wanted, 443).unwrap())
    }

    #[test]
    fn a_rule_covers_its_host_however_that_is_typed() {
        for rule in ["example.com", " Example.COM.\r", "HTTPS://example.com/", "example.com:443"] {
            assert!(covers(rule, "EXAMPLE.com.:443"), "{rule}");
        }
        assert!(covers("bücher.example", "xn--bcher-kva.example:80"));
        assert!(covers("*.example.com", "a.b.example.com"));
        assert!(covers("localhost:81", "127.0.0.1:81") && covers("127.0.0.1:81", "[::ffff:7f00:1]:81"));
    }

    #[test]
    fn a_rule_covers_nothing_else() {
        for wanted in ["example.com:22", "a.example.com", "notexample.com", "example.com.example.net"] {
            assert!(!covers("example.com", wanted), "{wanted}");
        }
        assert!(!covers("*.example.com", "example.com") && !covers("*.example.com", "notexample.com"));
        assert!(!covers("localhost:81", "127.0.0.2:81") && !covers("localhost:81", "localhost:82"));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, words) in [
            ("*", "not a host"),
            ("*.com", "two parts"),
            ("a.example:0", "1 to 65535"),
            ("::1", "brackets"),
            ("https://user:word@a.example", "a user"),
            ("a.example/path", "a path"),
            ("$(id).example", "not a host"),
            ("--remove", "not a host"),
            ("", "empty host"),
        ] {
            let error = text.parse::<HostRule>().unwrap_err().to_string();
            assert!(error.contains(words), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_rule_that_is_suggested_admits_what_was_asked_for(
            text in r"(\[[0-9a-f:]{2,9}\]|[0-9x.]{1,9}|[a-cA-Cé_.;'%-]{1,9})(:[0-9]{1,5})?",
        ) {
            if let Ok(wanted) = Destination::parse(&text, 443) {
                prop_assert!(wanted.rule().to_string().parse::<HostRule>().unwrap().covers(&wanted));
            }
        }
    }
}
