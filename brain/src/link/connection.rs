//! One hand's socket, from the handshake to its end.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use futures_util::{
    SinkExt, StreamExt,
    future::BoxFuture,
    stream::{SplitSink, SplitStream},
};
use hyper::upgrade::OnUpgrade;
use manyhands_protocol::{
    frame::Frame,
    limits,
    message::{FromHand, Offer, OpId, ToHand},
};
use tokio::{sync::mpsc, time::timeout};
use tokio_tungstenite::tungstenite::Message;
use tracing::Instrument;

use super::{
    Link, handshake,
    socket::{self, Socket},
};
use crate::{
    brain::Brain,
    hints::Hint,
    ids::MachineId,
    store::{assignments, links, machines},
    ticket::{moving, restored},
    worker::events::{self, Event},
};

/// How many of a hand's events may wait for the database before its socket is no longer read.
const EVENT_BACKLOG: usize = 8;

/// What is done once, or seldom, is boxed: an idle hand costs what this future holds.
pub async fn serve(brain: Arc<Brain>, upgrade: OnUpgrade) {
    let handshake = Box::pin(async { handshake::admit(&brain, socket::narrow(upgrade).await?).await });
    let admitted = brain.limits.handshakes.among(timeout(limits::HANDSHAKE_DEADLINE, handshake)).await;
    let admitted = admitted.context("too many were in their handshake").and_then(|it| it.context("it was too slow")?);
    let result = match admitted {
        Ok(Some((machine, offer, socket))) => {
            hold(&brain, machine, offer, socket).instrument(tracing::info_span!("link", %machine)).await
        }
        other => other.map(drop),
    };
    if let Err(error) = result {
        tracing::info!("a hand was turned away: {error:#}");
    }
}

async fn hold(brain: &Brain, machine: MachineId, offer: Offer, socket: Socket) -> anyhow::Result<()> {
    let recorded = async { machines::set_offer(&mut *brain.db.conn().await?, machine, brain.id, None, &offer).await };
    let epoch = unless_stalled(brain, Box::pin(recorded)).await?.context("its key is revoked")?;
    let (link, outgoing) = Link::new(epoch, offer.unavailable.is_none());
    let (sink, stream) = socket.split();
    let (events, backlog) = mpsc::channel(EVENT_BACKLOG);
    let Err(cause) = async {
        // Stops go first, before any Worker can use the link.
        unless_stalled(brain, Box::pin(first_frames(brain, machine)))
            .await?
            .into_iter()
            .for_each(|frame| link.send(frame));
        brain.links.insert(machine, &link);
        ensure!(!brain.life.is_draining(), "this replica is stopping");
        tracing::info!("connected");
        [Hint::Sessions, Hint::Placement, Hint::Control].into_iter().for_each(|hint| brain.hints.raise_here(hint));
        tokio::select! {
            ended = write(sink, outgoing) => ended,
            ended = read(stream, &link, events) => ended,
            ended = record(brain, machine, &link, backlog) => ended,
            () = link.closing.notified() => bail!("it was revoked or has connected anew, or this replica is stopping"),
        }
    }
    .await;
    brain.links.remove(machine, &link);
    tracing::info!("disconnected: {}", cause.root_cause());
    let disconnect = || async { machines::disconnect(&mut *brain.db.conn().await?, machine, epoch).await };
    while unless_stalled(brain, Box::pin(disconnect())).await.is_err() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

async fn unless_stalled<T>(brain: &Brain, work: BoxFuture<'_, sqlx::Result<T>>) -> sqlx::Result<T> {
    tokio::select! {
        done = work => done,
        () = brain.db.stalled() => Err(sqlx::Error::PoolTimedOut),
    }
}

async fn first_frames(brain: &Brain, machine: MachineId) -> sqlx::Result<Vec<ToHand>> {
    let mut conn = brain.db.conn().await?;
    let halts = super::halts(&mut conn, brain.id, Some(machine)).await?.into_iter().map(|(_, op)| ToHand::Halt(op));
    Ok(halts.chain(links::expectations(&mut conn, machine).await?).collect())
}

/// Pings when it has nothing else to send. What is queued together goes out in one write.
async fn write(
    mut sink: SplitSink<Socket, Message>,
    mut outgoing: mpsc::UnboundedReceiver<Box<ToHand>>,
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
    mut stream: SplitStream<Socket>,
    link: &Link,
    events: mpsc::Sender<Box<FromHand>>,
) -> anyhow::Result<Infallible> {
    loop {
        let message = timeout(limits::SILENCE_DEADLINE, stream.next()).await.context("it has fallen silent")?;
        // The error's sources only say the same again.
        match message.transpose().map_err(|error| anyhow!("{error}"))? {
            Some(Message::Binary(bytes)) => match FromHand::decode(&bytes)? {
                FromHand::Done { op, outcome } => link.finish(op, outcome),
                event => events.send(Box::new(event)).await?,
            },
            Some(Message::Ping(_) | Message::Pong(_) | Message::Frame(_)) => {}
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
    mut backlog: mpsc::Receiver<Box<FromHand>>,
) -> anyhow::Result<Infallible> {
    loop {
        let event = backlog.recv().await.context("it closed the socket")?;
        Box::pin(record_one(brain, machine, link, *event)).await?;
    }
}

async fn record_one(brain: &Brain, machine: MachineId, link: &Link, event: FromHand) -> anyhow::Result<()> {
    match event {
        FromHand::Offer(offer) => {
            let offer = handshake::tidy(offer)?;
            let current =
                machines::set_offer(&mut *brain.db.conn().await?, machine, brain.id, Some(link.epoch), &offer).await?;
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
        FromHand::Checkpoint { op, taken } => {
            moving::keep_checkpoint(brain, machine, op.workspace, taken).await?;
            link.send(ToHand::ReleaseCheckpoint(op));
        }
        FromHand::Ahead(seen) => restored::hand_is_ahead(brain, machine, seen).await?,
        FromHand::Halted(op) if op.seq == OpId::ALL => moving::confirm_halt(brain, machine, op.workspace).await?,
        FromHand::Halted(op) => assignments::confirm_halt(&mut *brain.db.conn().await?, machine, op).await?,
        FromHand::Done { op, outcome } => link.finish(op, outcome),
    }
    Ok(())
}
