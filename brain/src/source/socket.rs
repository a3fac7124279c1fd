//! A websocket to a service, which notices when the other end has gone.

use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio::time::{Instant, timeout, timeout_at};
pub use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{Error, protocol::WebSocketConfig},
};
use url::Url;

use super::Fault;
use crate::net::{self, Dialer};

/// After this much silence comes a ping, and after as much again the end.
const SILENCE: Duration = Duration::from_secs(15);
pub const MAX_MESSAGE_BYTES: usize = 5 << 20;

pub struct Socket {
    stream: WebSocketStream<net::Stream>,
    deadline: Instant,
    has_pinged: bool,
}

impl Socket {
    /// No fault shows the URL, which holds a ticket.
    pub async fn open(dialer: &Dialer, url: &Url) -> Result<Self, Fault> {
        let stream = timeout(2 * SILENCE, handshake(dialer, url)).await.context("the websocket did not open")??;
        Ok(Self { stream, deadline: Instant::now() + SILENCE, has_pinged: false })
    }

    /// The next message's bytes, or None once the service has closed the socket. Dropping the call loses nothing.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        loop {
            let Ok(heard) = timeout_at(self.deadline, self.stream.next()).await else {
                if std::mem::replace(&mut self.has_pinged, true) {
                    return Err(Fault::Passing("the websocket has gone silent".into()));
                }
                self.deadline = Instant::now() + SILENCE;
                self.send(Message::Ping(Bytes::new())).await?;
                continue;
            };
            (self.deadline, self.has_pinged) = (Instant::now() + SILENCE, false);
            match heard.transpose().context("the websocket broke")? {
                None | Some(Message::Close(_)) => return Ok(None),
                Some(message @ (Message::Text(_) | Message::Binary(_))) => return Ok(Some(message.into_data())),
                Some(_) => {}
            }
        }
    }

    pub async fn send(&mut self, message: Message) -> Result<(), Fault> {
        let sent = timeout(SILENCE, self.stream.send(message)).await.context("the websocket takes nothing more")?;
        Ok(sent.context("the websocket broke")?)
    }
}

async fn handshake(dialer: &Dialer, url: &Url) -> anyhow::Result<WebSocketStream<net::Stream>> {
    let is_secure = url.scheme() == "wss";
    ensure!(is_secure || net::is_loopback(url), "the service offered a websocket without TLS");
    let mut stream = dialer.connect(url, if is_secure { 443 } else { 80 }).await?;
    if is_secure {
        stream = dialer.secure(url, stream).await?;
    }
    let config = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE_BYTES));
    match client_async_with_config(url.as_str(), stream, Some(config)).await {
        Ok((socket, _)) => Ok(socket),
        Err(Error::Http(refusal)) => {
            // Feishu gives its reason there, as when an app has too many connections.
            let why = super::http::header(refusal.headers(), "handshake-msg").unwrap_or("no reason given");
            anyhow::bail!("the service refused the websocket with {}: {why}", refusal.status())
        }
        Err(error) => Err(error).context("the websocket did not open"),
    }
}
