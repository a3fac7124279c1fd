//! Hands one mail to our own server.

use anyhow::Context;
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
        smtp.reply().await?;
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

    /// The lines of `mail` end in CRLF.
    pub async fn send(mut self, from: &str, to: &str, mail: &str) -> Result<(), Fault> {
        self.command(&format!("MAIL FROM:<{from}>")).await?;
        self.command(&format!("RCPT TO:<{to}>")).await?;
        self.command("DATA").await?;
        self.command(&format!("{}\r\n.", mail.trim_end().replace("\n.", "\n.."))).await?;
        self.quit().await;
        Ok(())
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
        self.reply().await
    }

    async fn reply(&mut self) -> Result<String, Fault> {
        let (mut reply, mut reader) = (Vec::new(), (&mut self.0).take(MAX_REPLY_BYTES));
        loop {
            let start = reply.len();
            if reader.read_until(b'\n', &mut reply).await.context(BROKE)? == 0 {
                return Err(Fault::Passing(BROKE.into()));
            }
            if reply.get(start + 3) != Some(&b'-') {
                break;
            }
        }
        let reply = text::from_bytes(&reply);
        let refusal = format!("the SMTP server refused: {}", reply.trim());
        match reply.as_bytes()[0] {
            b'2' | b'3' => Ok(reply),
            b'5' => Err(Fault::Final(refusal)),
            _ => Err(Fault::Passing(refusal)),
        }
    }
}
