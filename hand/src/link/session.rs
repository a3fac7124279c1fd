//! One approved connection, until it fails.

use std::{convert::Infallible, rc::Rc, time::Duration};

use anyhow::{Context, Error, Result, bail, ensure};
use futures_util::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use manyhands_protocol::{frame::Frame, limits, message::ToHand};
use tokio::{
    sync::{Notify, mpsc::UnboundedReceiver},
    time::timeout,
};
use tokio_tungstenite::tungstenite::Message;

use super::{Socket, plainly};
use crate::daemon::Daemon;

/// A brain that asks and does not read would otherwise fill this machine's memory.
const MOST_UNSENT_FRAMES: usize = 4096;

pub async fn serve(daemon: &Rc<Daemon>, socket: Socket) -> Error {
    let (sink, stream) = socket.split();
    let ping = Notify::new();
    let frames = daemon.connected();
    let Err(error) = tokio::select! {
        biased;
        ended = write(daemon, sink, frames, &ping) => ended,
        ended = read(daemon, stream, &ping) => ended,
    };
    daemon.outlet.disconnect();
    error
}

async fn read(daemon: &Rc<Daemon>, mut stream: SplitStream<Socket>, ping: &Notify) -> Result<Infallible> {
    loop {
        let deadline = Duration::from_secs(daemon.policy().silence_seconds.into());
        let patience = limits::PING_AFTER.min(deadline * 2 / 5);
        let message = match timeout(patience, stream.next()).await {
            Ok(message) => message,
            Err(_) => {
                ping.notify_one();
                timeout(deadline - patience, stream.next()).await.ok().context("the brain fell silent")?
            }
        };
        daemon.outlet.note_heard();
        match message.transpose().map_err(plainly)? {
            Some(Message::Binary(bytes)) => daemon.receive(ToHand::decode(&bytes)?),
            Some(Message::Close(_)) | None => bail!("the brain closed the connection"),
            Some(_) => {}
        }
        ensure!(daemon.outlet.unsent() < MOST_UNSENT_FRAMES, "the brain does not read what it asks for");
    }
}

async fn write(
    daemon: &Daemon,
    mut sink: SplitSink<Socket, Message>,
    mut frames: UnboundedReceiver<Vec<u8>>,
    ping: &Notify,
) -> Result<Infallible> {
    loop {
        tokio::select! {
            biased;
            frame = frames.recv() => {
                let Some(frame) = frame else {
                    sink.close().await?;
                    bail!("the hand is stopping");
                };
                sink.feed(Message::binary(frame)).await?;
                daemon.outlet.note_sent();
            }
            () = ping.notified() => sink.feed(Message::Ping(Default::default())).await?,
        }
        if frames.is_empty() {
            sink.flush().await?;
        }
    }
}
