//! The connection to the brain: dial, prove who we are, and dial again for ever.

mod enrollment;
mod session;
pub mod transport;

use std::{
    fmt,
    rc::Rc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};
pub use enrollment::{Enrollment, how_to_approve, key, key_or_new, refused, revoked};
use futures_util::{SinkExt, StreamExt};
use manyhands_protocol::{
    address::BrainUrl,
    frame::Frame,
    handshake::{Challenge, Verdict},
    key::SecretKey,
    limits,
};
use serde::{Deserialize, Serialize};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{Message, protocol::WebSocketConfig},
};

use crate::daemon::Daemon;

type Socket = WebSocketStream<Box<dyn transport::Stream>>;

const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);
const PENDING_RETRY: Duration = Duration::from_secs(1);
/// The causes of one outage may alternate, and each is not news.
const COMPLAIN_AGAIN: Duration = Duration::from_secs(60);
/// A connection that lasted this long was a good one, so the next retry is quick again.
const STEADY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", content = "detail", rename_all = "snake_case")]
pub enum State {
    Connecting,
    Connected,
    Pending(String),
    Revoked(String),
    Down(String),
    Leaving,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Connecting => f.write_str("connecting"),
            Self::Connected => f.write_str("connected"),
            Self::Leaving => f.write_str("closing"),
            Self::Pending(how) => write!(f, "pending. {how}"),
            Self::Revoked(how) => write!(f, "revoked: {how}"),
            Self::Down(why) => write!(f, "down, and trying again: {why}"),
        }
    }
}

pub async fn keep(daemon: Rc<Daemon>) {
    let (mut failures, mut complained) = (0, Instant::now());
    loop {
        let began = Instant::now();
        let state = connect_and_serve(&daemon).await.unwrap_or_else(|error| State::Down(format!("{error:#}")));
        if *daemon.link.borrow() == State::Leaving {
            return;
        }
        let was_steady = *daemon.link.borrow() == State::Connected && began.elapsed() > STEADY;
        failures = if was_steady || matches!(state, State::Pending(_)) { 0 } else { failures + 1 };
        let pause = match state {
            State::Pending(_) => PENDING_RETRY,
            State::Revoked(_) => SLOWEST_RETRY,
            _ => backoff(failures),
        };
        let is_same_outage = matches!((&*daemon.link.borrow(), &state), (State::Down(_), State::Down(_)));
        if is_same_outage && complained.elapsed() < COMPLAIN_AGAIN {
            daemon.link.replace(state);
        } else {
            complained = Instant::now();
            enter(&daemon, state);
        }
        sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

/// Ends the task that runs [`keep`], with a goodbye if the brain is there to take one.
pub async fn leave(daemon: &Daemon, mut task: JoinHandle<()>) {
    if daemon.link.replace(State::Leaving) == State::Connected {
        daemon.outlet.disconnect();
        let _ = timeout(Duration::from_secs(1), &mut task).await;
    }
    task.abort();
}

/// The library's message already holds its cause, which would otherwise be printed twice.
fn plainly(error: tokio_tungstenite::tungstenite::Error) -> anyhow::Error {
    anyhow::anyhow!("{error}")
}

/// Under a second for the first few seconds, which covers a restart of the brain.
fn backoff(failures: u32) -> Duration {
    FIRST_RETRY.mul_f64(1.3_f64.powi(failures.min(64) as i32)).min(SLOWEST_RETRY)
}

fn enter(daemon: &Daemon, state: State) {
    if daemon.link.replace(state.clone()) != state {
        tracing::info!("The link is {state}");
    }
}

/// The enrollment is read each time, so that a new `hand join` needs no restart.
async fn connect_and_serve(daemon: &Rc<Daemon>) -> Result<State> {
    let key = key(&daemon.home)?;
    let Dialled { socket, verdict, .. } = dial(&Enrollment::require(&daemon.home)?, &key).await?;
    match verdict {
        Verdict::Approved => {
            enter(daemon, State::Connected);
            Err(session::serve(daemon, socket).await)
        }
        Verdict::Pending => Ok(State::Pending(how_to_approve(&key))),
        Verdict::Revoked => Ok(State::Revoked(revoked(&daemon.home))),
        Verdict::Refused { reason } => bail!(refused(&reason)),
    }
}

pub struct Dialled {
    pub socket: Socket,
    pub verdict: Verdict,
    pub brain_time: Option<SystemTime>,
}

pub async fn dial(enrollment: &Enrollment, key: &SecretKey) -> Result<Dialled> {
    let brain: BrainUrl = enrollment.url.parse()?;
    ensure!(
        brain.is_tls() || brain.is_loopback(),
        "an unencrypted link is for this machine's loopback only. Use https://"
    );
    let handshake = async {
        let stream = transport::connect(brain.url(), enrollment.ca.as_deref()).await?;
        let config = WebSocketConfig::default()
            .read_buffer_size(16 << 10)
            .max_frame_size(Some(limits::FRAME_BYTES))
            .max_message_size(Some(limits::FRAME_BYTES));
        let (mut socket, response) = client_async_with_config(brain.link(), stream, Some(config))
            .await
            .map_err(plainly)
            .context("the server opened no websocket. Check the URL, and that any proxy passes websockets on")?;
        let challenge: Challenge = receive(&mut socket).await?;
        socket.send(Message::binary(challenge.answer(key, &brain, &enrollment.name)?.encode()?)).await?;
        let verdict = receive(&mut socket).await?;
        let brain_time =
            response.headers().get("date").and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        Ok(Dialled { socket, verdict, brain_time })
    };
    timeout(limits::HANDSHAKE_DEADLINE, handshake).await.context("the brain did not answer in time")?
}

async fn receive<T: Frame>(socket: &mut Socket) -> Result<T> {
    while let Some(message) = socket.next().await {
        if let Message::Binary(bytes) = message.map_err(plainly)? {
            return Ok(T::decode(&bytes)?);
        }
    }
    bail!("the brain closed the connection during the handshake")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_begin_quickly_and_never_stop_or_overflow() {
        assert!(backoff(10) < Duration::from_secs(1));
        assert_eq!(backoff(u32::MAX), SLOWEST_RETRY);
    }
}
