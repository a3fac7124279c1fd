//! Hands one mail to our own server.

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::Server;
use crate::{
    net::{Dialer, Stream},
    source::Fault,
    text,
};

const MAX_REPLY_BYTES: u64 = 64 << 10;
const BROKE: &str = "the SMTP connection broke";

pub struct Smtp(BufReader<Stream>);

impl Smtp {
    /// Whatever fails here is no fault of the mail, which is tried again.
    pub async fn open(dialer: &Dialer, server: &Server, own_domain: &str) -> anyhow::Result<Self> {
        let hello = format!("EHLO {own_domain}");
        let stream = dialer.connect(&server.url, if server.begins_with_tls() { 465 } else { 587 }).await?;
        let stream = if server.begins_with_tls() { dialer.secure(&server.url, stream).await? } else { stream };
        let mut smtp = Self(BufReader::new(stream));
        accepted(smtp.read().await?)?;
        if !server.begins_with_tls() {
            smtp.command(&hello).await?;
            smtp.command("STARTTLS").await.context("mail is never sent without TLS")?;
            // What came before TLS is dropped, since anyone could have written it.
            smtp = Self(BufReader::new(dialer.secure(&server.url, smtp.0.into_inner()).await?));
        }
        let offers = smtp.command(&hello).await?.to_uppercase();
        let mechanisms = offers.lines().find_map(|line| line.get(4..)?.strip_prefix("AUTH"));
        let lines = match mechanisms {
            None => Vec::new(),
            Some(names) if names.contains("PLAIN") => vec![format!("AUTH PLAIN {}", server.credentials())],
            Some(_) => {
                vec![
                    "AUTH LOGIN".into(),
                    BASE64_STANDARD.encode(&server.user),
                    BASE64_STANDARD.encode(&server.password),
                ]
            }
        };
        for line in lines {
            smtp.command(&line).await.context("cannot sign in to SMTP. Check the mail source's user and password")?;
        }
        Ok(smtp)
    }

    /// Sends all but the mail's end, without which the server takes nothing. The lines of `mail` end in CRLF.
    pub async fn offer(&mut self, from: &str, to: &str, mail: &str) -> Result<(), Fault> {
        self.command(&format!("MAIL FROM:<{from}>")).await?;
        self.command(&format!("RCPT TO:<{to}>")).await?;
        self.command("DATA").await?;
        Ok(self.write(&mail.trim_end().replace("\n.", "\n..")).await?)
    }

    /// Ends the mail. None if no answer came, so that nobody knows whether the server has taken it.
    pub async fn hand_over(mut self) -> Option<Result<(), Fault>> {
        self.write(".").await.ok()?;
        let reply = self.read().await.ok()?;
        self.quit().await;
        Some(accepted(reply).map(drop))
    }

    /// Its answer is not waited for: the mail has been taken.
    pub async fn quit(mut self) {
        self.write("QUIT").await.ok();
    }

    async fn write(&mut self, line: &str) -> anyhow::Result<()> {
        self.0.write_all(format!("{line}\r\n").as_bytes()).await.context(BROKE)?;
        self.0.flush().await.context(BROKE)
    }

    async fn command(&mut self, line: &str) -> Result<String, Fault> {
        self.write(line).await?;
        accepted(self.read().await?)
    }

    async fn read(&mut self) -> anyhow::Result<String> {
        let (mut reply, mut reader) = (Vec::new(), (&mut self.0).take(MAX_REPLY_BYTES));
        loop {
            let start = reply.len();
            ensure!(reader.read_until(b'\n', &mut reply).await.context(BROKE)? > 0, BROKE);
            if reply.get(start + 3) != Some(&b'-') {
                return Ok(text::from_bytes(&reply));
            }
        }
    }
}

fn accepted(reply: String) -> Result<String, Fault> {
    let refusal = format!("the SMTP server refused: {}", reply.trim());
    match reply.bytes().next() {
        Some(b'2' | b'3') => Ok(reply),
        Some(b'5') => Err(Fault::Final(refusal)),
        _ => Err(Fault::Passing(refusal)),
    }
}
