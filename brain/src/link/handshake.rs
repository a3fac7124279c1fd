//! From an open socket to an approved machine and its offer.

use anyhow::{Context, bail, ensure};
use futures_util::{SinkExt, StreamExt};
use manyhands_protocol::{
    frame::Frame,
    handshake::{Challenge, Proof, Verdict},
    limits,
    message::{FromHand, Offer},
};
use tokio_tungstenite::tungstenite::Message;

use super::socket::{self, Socket};
use crate::{
    brain::Brain,
    enrollment::{MAX_PENDING, PENDING_EXPIRY_S},
    ids::MachineId,
    states::Enrollment,
    store::machines,
    text::headline,
};

async fn send(socket: &mut Socket, frame: &impl Frame) -> anyhow::Result<()> {
    Ok(socket.send(Message::binary(frame.encode()?)).await?)
}

/// None if the hand closes the socket.
async fn receive<F: Frame>(socket: &mut Socket) -> anyhow::Result<Option<F>> {
    loop {
        match socket.next().await {
            Some(Ok(Message::Binary(bytes))) => return Ok(Some(F::decode(&bytes)?)),
            Some(Ok(Message::Ping(_) | Message::Pong(_) | Message::Frame(_))) => {}
            Some(Ok(Message::Text(_))) => bail!("it sent text, so it is no hand"),
            Some(Ok(Message::Close(_)) | Err(_)) | None => return Ok(None),
        }
    }
}

/// None for a key that may not work, and for a hand that only came to join.
pub async fn admit(brain: &Brain, mut narrow: Socket) -> anyhow::Result<Option<(MachineId, Offer, Socket)>> {
    let socket = &mut narrow;
    let challenge = Challenge::fresh();
    send(socket, &challenge).await?;
    let Some(proof) = receive::<Proof>(socket).await? else { return Ok(None) };
    if let Err(error) = challenge.check(&proof, &brain.url) {
        send(socket, &Verdict::Refused { reason: error.to_string() }).await?;
        return Err(error.into());
    }
    let (key, name) = (proof.key.fingerprint(), headline(&proof.name, 64));
    let enrolled = machines::enrol(&mut *brain.db.conn().await?, key, &name, MAX_PENDING, PENDING_EXPIRY_S).await?;
    let verdict = match enrolled.as_ref().map(|machine| machine.state) {
        Some(Enrollment::Approved) => Verdict::Approved,
        Some(Enrollment::Pending) => Verdict::Pending,
        Some(Enrollment::Revoked) => Verdict::Revoked,
        None => Verdict::Refused {
            reason: format!(
                "{MAX_PENDING} keys wait for approval already; an operator must approve or revoke some first"
            ),
        },
    };
    let Some(machine) = enrolled.filter(|_| verdict == Verdict::Approved) else {
        return send(socket, &verdict).await.map(|()| None);
    };
    let mut socket = socket::widen(narrow).await;
    send(&mut socket, &verdict).await?;
    match receive(&mut socket).await? {
        Some(FromHand::Offer(offer)) => Ok(Some((machine.id, tidy(offer).with_context(|| machine.id)?, socket))),
        Some(_) => bail!("{} did not begin with its offer", machine.id),
        None => Ok(None),
    }
}

/// An offer's texts are shown to people and models, each on one line.
pub fn tidy(offer: Offer) -> anyhow::Result<Offer> {
    ensure!(offer.within_limits(), "its offer is over the limits");
    let line = |text: &String| headline(text, limits::NAME_BYTES);
    Ok(Offer {
        repos: offer.repos.iter().map(line).collect(),
        unavailable: offer.unavailable.map(|why| headline(&why, 1000)),
        platform: line(&offer.platform),
        remotes: offer
            .remotes
            .iter()
            .map(|(name, remote)| (line(name), headline(remote, limits::REMOTE_BYTES)))
            .collect(),
        ..offer
    })
}
