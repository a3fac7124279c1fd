//! Mail: one mailbox read by IMAP, and answers by SMTP.

mod imap;
mod inbox;
mod letter;
mod quoting;
mod reply;
mod smtp;
mod vouching;

use std::{sync::Arc, time::Duration};

use imap::Imap;
use smtp::Smtp;
use url::Url;

use super::{Built, Call, Channel, Kind, Outgoing, Port, Settings, Source};
use crate::net::Dialer;

pub const KIND: Kind = Kind { name: "mail", channel: Channel::WriteUp, build };

struct Mail {
    identity: Identity,
    imap: Server,
    mailbox: String,
    /// For a server without IDLE.
    poll: Duration,
    smtp: Server,
    dialer: Dialer,
}

#[derive(Clone)]
struct Identity {
    /// The agent's own, and then its aliases.
    addresses: Vec<String>,
    /// How our own mail server names itself in `Authentication-Results`.
    authserv_id: String,
}

struct Server {
    url: Url,
    user: String,
    password: String,
}

impl Server {
    /// `imaps` and `smtps` begin with TLS, and the others turn to it.
    fn begins_with_tls(&self) -> bool {
        self.url.scheme().ends_with('s')
    }

    /// For `AUTH PLAIN`.
    fn credentials(&self) -> String {
        base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("\0{}\0{}", self.user, self.password))
    }
}

fn build(settings: &Settings) -> Built {
    let (own, password) = (settings.text("address"), settings.secret("password")?);
    if own.is_none() && password.is_none() {
        return Ok(None);
    }
    let (own, password) = (settings.required("address", own)?, settings.required("password", password)?);
    let addresses = [own].into_iter().chain(settings.list("aliases"));
    let addresses =
        addresses.map(|text| address(&text).ok_or_else(|| anyhow::anyhow!("`{text}` is not a mail address")));
    let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
    let url = |key: &str, scheme: &str| {
        settings.parsed(key, "", |text| {
            let is_right = |url: &Url| url.scheme().trim_end_matches('s') == scheme && url.has_host();
            let url = Url::parse(text).ok().filter(|url| is_right(url) && url.password().is_none());
            url.ok_or(format!("it should be {scheme}s://HOST or, for STARTTLS, {scheme}://HOST, with no password"))
        })
    };
    let user = settings.text("user").unwrap_or(addresses[0].clone());
    let smtp = Server {
        url: url("smtp_url", "smtp")?,
        user: settings.text("smtp_user").unwrap_or(user.clone()),
        password: settings.secret("smtp_password")?.unwrap_or(password.clone()),
    };
    let mailbox = settings.parsed("mailbox", "INBOX", |name| match name.contains(|c| !(' '..='~').contains(&c)) {
        true => Err("it should be in ASCII, as the server lists it".into()),
        false => Ok(name.into()),
    })?;
    // It is copied from a header, in which a semicolon follows it.
    let authserv_id = settings.required("authserv_id", settings.text("authserv_id"))?.trim_end_matches(';').into();
    Ok(Some(Arc::new(Mail {
        identity: Identity { addresses, authserv_id },
        imap: Server { url: url("imap_url", "imap")?, user, password },
        mailbox,
        poll: settings.duration("poll", "30s")?,
        smtp,
        dialer: settings.dialer()?,
    })))
}

/// In lower case, if it is a plain address that is safe in a header and in an SMTP command.
fn address(text: &str) -> Option<String> {
    let (local, domain) = text.split_once('@')?;
    let is_made_of = |part: &str, more: &str| {
        (1..=120).contains(&part.len()) && part.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
    };
    (is_made_of(local, "!#$%&'*+-/=?^_`{|}~.") && is_made_of(domain, "-.")).then(|| text.to_lowercase())
}

fn domain(address: &str) -> &str {
    address.rsplit('@').next().unwrap_or_default()
}

impl Source for Mail {
    fn check(&self) -> Call<'_, String> {
        Box::pin(async move {
            let own = &self.identity.addresses[0];
            Imap::open(&self.dialer, &self.imap).await?.examine(&self.mailbox).await?;
            Smtp::open(&self.dialer, &self.smtp, domain(own)).await?.quit().await;
            Ok(format!("{own}, reading {}", self.mailbox))
        })
    }

    fn listen<'a>(&'a self, port: &'a Port) -> Call<'a, ()> {
        Box::pin(self.watch_inbox(port))
    }

    fn send<'a>(&'a self, port: &'a Port, post: &'a Outgoing) -> Call<'a, String> {
        Box::pin(self.reply(port, post))
    }

    fn find<'a>(&'a self, port: &'a Port, post: &'a Outgoing) -> Call<'a, Option<String>> {
        Box::pin(async { reply::ensure_unsent(port, post).await.map(|()| None) })
    }

    fn thread_opened(&self, post: &Outgoing, message_id: &str) -> Option<String> {
        address(&post.thread_key).map(|to| inbox::thread_key(&to, message_id))
    }
}
