//! As much of IMAP as it takes to read new mail. Nothing in the mailbox is changed.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use chrono::DateTime;
use imap_proto::{AttributeValue, Capability, MailboxDatum, Response, ResponseCode, Status};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, sleep, timeout},
};

use super::Server;
use crate::{
    net::{Dialer, Stream},
    store::Time,
};

/// Of a larger mail, only this much is read.
pub const MAX_MAIL_BYTES: usize = 25 << 20;
const SILENCE: Duration = Duration::from_secs(60);
/// Servers allow 29 minutes, but only a new command shows that the connection has died.
const IDLE: Duration = Duration::from_secs(120);

pub struct Imap {
    stream: Stream,
    unread: Vec<u8>,
    capabilities: Vec<String>,
    /// The server can tell of new mail in the middle of any command.
    has_news: bool,
}

pub struct Mailbox {
    pub validity: u32,
    pub next: u32,
}

pub struct Fetched {
    pub bytes: Vec<u8>,
    pub arrived: Option<Time>,
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

impl Imap {
    pub async fn open(dialer: &Dialer, server: &Server) -> Result<Self> {
        let secure = |stream| dialer.secure(&server.url, stream);
        let over = |stream| Self { stream, unread: Vec::new(), capabilities: Vec::new(), has_news: false };
        let stream = dialer.connect(&server.url, if server.begins_with_tls() { 993 } else { 143 }).await?;
        let mut imap = over(if server.begins_with_tls() { secure(stream).await? } else { stream });
        imap.response(SILENCE).await?.context("the IMAP server does not greet; its port may need imaps://")?;
        if !server.begins_with_tls() {
            imap.command("STARTTLS").await.context("the password is never sent without TLS")?;
            // What came before TLS is dropped, since anyone could have written it.
            imap = over(secure(imap.stream).await?);
        }
        imap.sign_in(server).await.context("cannot sign in to IMAP. Check BRAIN_MAIL_USER and BRAIN_MAIL_PASSWORD")?;
        imap.command("CAPABILITY").await?;
        if imap.can("ID") {
            // Some providers open no mailbox to a client without a name.
            imap.command(concat!(r#"ID ("name" "Manyhands" "version" ""#, env!("CARGO_PKG_VERSION"), "\")")).await?;
        }
        Ok(imap)
    }

    async fn sign_in(&mut self, server: &Server) -> Result<()> {
        self.command("CAPABILITY").await?;
        if self.can("AUTH=PLAIN") {
            self.command("AUTHENTICATE PLAIN").await?;
            self.send(&server.credentials()).await.map(drop)
        } else {
            // Only a literal can hold what is not ASCII.
            let Server { user, password, .. } = server;
            self.command(&format!("LOGIN {} {{{}}}", quoted(user), password.len())).await?;
            self.send(password).await.map(drop)
        }
    }

    fn can(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|own| own.eq_ignore_ascii_case(capability))
    }

    pub async fn examine(&mut self, mailbox: &str) -> Result<Mailbox> {
        let (mut validity, mut next) = (None, None);
        let responses = self.command(&format!("EXAMINE {}", quoted(mailbox))).await;
        for response in responses.with_context(|| format!("cannot open the mailbox {mailbox}"))? {
            let Response::Data { outcome, .. } = response else { continue };
            match outcome.code {
                Some(ResponseCode::UidValidity(number)) => validity = Some(number),
                Some(ResponseCode::UidNext(number)) => next = Some(number),
                _ => {}
            }
        }
        let next = match next {
            Some(next) => next,
            None => self.uids_from(1).await?.last().map_or(1, |last| last.saturating_add(1)),
        };
        Ok(Mailbox { validity: validity.context("the IMAP server gives no UIDVALIDITY")?, next })
    }

    /// In order.
    pub async fn uids_from(&mut self, first: u32) -> Result<Vec<u32>> {
        self.has_news = false;
        // The range holds the last message even if that is below `first`.
        Ok(self.search(&format!("UID {first}:*")).await?.into_iter().filter(|uid| *uid >= first).collect())
    }

    pub async fn search(&mut self, criteria: &str) -> Result<Vec<u32>> {
        let mut uids = Vec::new();
        for response in self.command(&format!("UID SEARCH {criteria}")).await? {
            if let Response::MailboxData(MailboxDatum::Search(found)) = response {
                uids.extend(found);
            }
        }
        uids.sort_unstable();
        Ok(uids)
    }

    /// None if it has been removed.
    pub async fn fetch(&mut self, uid: u32) -> Result<Option<Fetched>> {
        let (mut bytes, mut arrived) = (None, None);
        for response in self.command(&format!("UID FETCH {uid} (INTERNALDATE BODY.PEEK[]<0.{MAX_MAIL_BYTES}>)")).await?
        {
            let Response::Fetch(_, attributes) = response else { continue };
            for attribute in attributes {
                match attribute {
                    AttributeValue::BodySection { data, .. } => bytes = data,
                    AttributeValue::InternalDate(date) => {
                        arrived = DateTime::parse_from_str(date.trim(), "%d-%b-%Y %H:%M:%S %z").ok();
                    }
                    _ => {}
                }
            }
        }
        Ok(bytes.map(|bytes| Fetched { bytes: bytes.into_owned(), arrived: arrived.map(Into::into) }))
    }

    /// Returns when there may be new mail.
    pub async fn wait(&mut self, poll: Duration) -> Result<()> {
        if self.has_news {
            return Ok(());
        }
        if !self.can("IDLE") {
            sleep(poll).await;
            return self.command("NOOP").await.map(drop);
        }
        self.command("IDLE").await?;
        let end = Instant::now() + IDLE;
        while !self.has_news && Instant::now() < end && self.response(end - Instant::now()).await?.is_some() {}
        self.send("DONE").await.map(drop)
    }

    /// One command is under way at a time, so all can have one tag.
    async fn command(&mut self, command: &str) -> Result<Vec<Response<'static>>> {
        self.send(&format!("m {command}")).await
    }

    /// What the server says until it is done, or asks for more.
    async fn send(&mut self, line: &str) -> Result<Vec<Response<'static>>> {
        ensure!(!line.contains(['\r', '\n']), "a setting for IMAP has a line break in it");
        self.stream.write_all(format!("{line}\r\n").as_bytes()).await.context("the IMAP connection broke")?;
        self.stream.flush().await.context("the IMAP connection broke")?;
        let mut responses = Vec::new();
        loop {
            match self.response(SILENCE).await?.context("the IMAP server has gone silent")? {
                Response::Continue(_) | Response::Done { status: Status::Ok, .. } => return Ok(responses),
                Response::Done { outcome, .. } => {
                    bail!("the IMAP server refused: {}", outcome.information.unwrap_or_default())
                }
                Response::Capabilities(all) => self.capabilities = all.into_iter().map(name).collect(),
                other => responses.push(other),
            }
        }
    }

    /// None if the server is silent for that long.
    async fn response(&mut self, silence: Duration) -> Result<Option<Response<'static>>> {
        loop {
            match Response::parse(&self.unread) {
                Ok((rest, response)) => {
                    let (length, response) = (self.unread.len() - rest.len(), response.into_owned());
                    self.unread = self.unread.split_off(length);
                    self.has_news |= matches!(response, Response::MailboxData(MailboxDatum::Exists(_)));
                    return Ok(Some(response));
                }
                Err(error) if error.is_incomplete() => {}
                Err(_) => {
                    // An extension's line can be passed over, but not one that mail's own text follows.
                    if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                        let line: Vec<u8> = self.unread.drain(..=end).collect();
                        let is_harmless = line.starts_with(b"* ") && !line.trim_ascii_end().ends_with(b"}");
                        ensure!(is_harmless, "the server's answer is not IMAP");
                        continue;
                    }
                }
            }
            ensure!(self.unread.len() < 2 * MAX_MAIL_BYTES, "the IMAP server's answer has no end");
            self.unread.reserve(16 << 10);
            let Ok(count) = timeout(silence, self.stream.read_buf(&mut self.unread)).await else { return Ok(None) };
            ensure!(count.context("the IMAP connection broke")? > 0, "the IMAP server closed the connection");
        }
    }
}

fn name(capability: Capability) -> String {
    match capability {
        Capability::Imap4rev1 => "IMAP4rev1".into(),
        Capability::Auth(mechanism) => format!("AUTH={mechanism}"),
        Capability::Atom(name) => name.into(),
    }
}
