//! One hand's socket, from the handshake to its end.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use axum::extract::ws::{Message, WebSocket};
use futures_util::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use manyhands_protocol::{
    frame::Frame,
    limits,
    message::{FromHand, Offer, ToHand},
};
use tokio::{sync::mpsc, time::timeout};

use super::{Link, handshake};
use crate::{
    brain::Brain,
    hints::Hint,
    ids::MachineId,
    store::{assignments, machines},
    worker::events::{self, Event},
};

/// How many of a hand's events may wait for the database before its socket is no longer read.
const EVENT_BACKLOG: usize = 64;

pub async fn serve(brain: Arc<Brain>, mut socket: WebSocket) {
    let admitted = timeout(limits::HANDSHAKE_DEADLINE, handshake::admit(&brain, &mut socket)).await;
    let result = match admitted.context("it was too slow").flatten() {
        Ok(Some((machine, offer))) => hold(&brain, machine, offer, socket).await,
        other => other.map(drop),
    };
    if let Err(error) = result {
        tracing::info!("a hand was turned away: {error:#}");
    }
}

async fn hold(brain: &Brain, machine: MachineId, offer: Offer, socket: WebSocket) -> anyhow::Result<()> {
    let mut conn = brain.db.conn().await?;
    let epoch = machines::set_offer(&mut conn, machine, brain.id, None, &offer).await?.context("its key is revoked")?;
    let halts = assignments::halts(&mut conn, brain.id, Some(machine)).await;
    drop(conn);
    let (link, outgoing) = Link::new(epoch, offer.unavailable.is_none());
    let (sink, stream) = socket.split();
    let (events, backlog) = mpsc::channel(EVENT_BACKLOG);
    let Err(cause) = async {
        // Stops go first, before any Worker can use the link.
        halts?.into_iter().for_each(|(_, op)| link.send(ToHand::Halt(op)));
        brain.links.insert(machine, &link);
        tracing::info!(%machine, "connected");
        [Hint::Sessions, Hint::Placement, Hint::Control].into_iter().for_each(|hint| brain.hints.raise_here(hint));
        tokio::select! {
            ended = write(sink, outgoing) => ended,
            ended = read(stream, &link, events) => ended,
            ended = record(brain, machine, &link, backlog) => ended,
            () = link.closing.notified() => bail!("it was revoked, or has connected anew"),
        }
    }
    .await;
    brain.links.remove(machine, &link);
    tracing::info!(%machine, "disconnected: {}", cause.root_cause());
    while async { machines::disconnect(&mut *brain.db.conn().await?, machine, epoch).await }.await.is_err() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

/// Pings when it has nothing else to send. What is queued together goes out in one write.
async fn write(
    mut sink: SplitSink<WebSocket, Message>,
    mut outgoing: mpsc::UnboundedReceiver<ToHand>,
) -> anyhow::Result<Infallible> {
    let mut queued = Vec::new();
    loop {
        if timeout(limits::PING_AFTER, outgoing.recv_many(&mut queued, 64)).await.is_err() {
            sink.feed(Message::Ping(Default::default())).await?;
        }
        for message in queued.drain(..) {
            sink.feed(Message::binary(message.encode()?)).await?;
        }
        sink.flush().await?;
    }
}

/// Outcomes go straight to their Workers. All else needs the database, and must not hold them up.
async fn read(
    mut stream: SplitStream<WebSocket>,
    link: &Link,
    events: mpsc::Sender<FromHand>,
) -> anyhow::Result<Infallible> {
    loop {
        let message = timeout(limits::SILENCE_DEADLINE, stream.next()).await.context("it has fallen silent")?;
        // The error's sources only say the same again.
        match message.transpose().map_err(|error| anyhow!("{error}"))? {
            Some(Message::Binary(bytes)) => match FromHand::decode(&bytes)? {
                FromHand::Done { op, outcome } => link.finish(op, outcome),
                event => events.send(event).await?,
            },
            Some(Message::Ping(_) | Message::Pong(_)) => {}
            Some(Message::Text(_)) => bail!("it sent text"),
            Some(Message::Close(_)) | None => bail!("it closed the socket"),
        }
    }
}

/// A failure ends the connection, after which the hand sends again what has not been released.
async fn record(
    brain: &Brain,
    machine: MachineId,
    link: &Link,
    mut backlog: mpsc::Receiver<FromHand>,
) -> anyhow::Result<Infallible> {
    loop {
        match backlog.recv().await.context("it closed the socket")? {
            FromHand::Offer(offer) => {
                let offer = handshake::tidy(offer)?;
                let current =
                    machines::set_offer(&mut *brain.db.conn().await?, machine, brain.id, Some(link.epoch), &offer)
                        .await?;
                current.context("it was revoked, or has connected anew")?;
                link.takes_work.store(offer.unavailable.is_none(), Ordering::Relaxed);
                brain.hints.raise_here(Hint::Sessions);
                brain.hints.raise_here(Hint::Placement);
            }
            FromHand::JobEnded { op, end } => {
                events::record(brain, machine, op, Event::JobEnded(end)).await?;
                link.send(ToHand::ReleaseJob(op));
            }
            FromHand::Notice { op, text } => {
                events::record(brain, machine, op, Event::Notice(text)).await?;
                link.send(ToHand::ReleaseNotice(op));
            }
            FromHand::Halted(op) => assignments::confirm_halt(&mut *brain.db.conn().await?, machine, op).await?,
            FromHand::Done { op, outcome } => link.finish(op, outcome),
        }
    }
}
