//! A replica's ties to the others, all through Postgres: its heartbeat, and the hints that they pass.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::time::{sleep, timeout};

use super::{LEASE_S, SWEEP, warn};
use crate::{brain::Brain, hints::Hint, store::replicas};

const RETRY: Duration = Duration::from_millis(250);
/// A commit may wait long for a standby, and each new try leaves one more server process waiting with it.
const LONGEST_BEAT: Duration = Duration::from_secs(30);
/// A listener that has heard nothing for this long asks whether the server is there...
const QUIET: Duration = Duration::from_secs(3);
/// ...and one that gets no answer in this long has lost it.
const STALLED: Duration = Duration::from_secs(8);

pub async fn heartbeat(brain: Arc<Brain>, others_are_alive: Arc<AtomicBool>) {
    loop {
        let sent_at = std::time::Instant::now();
        let beat = replicas::heartbeat(&brain.db, brain.id, LEASE_S, brain.life.is_draining());
        let beat = timeout(LONGEST_BEAT, beat).await.unwrap_or(Err(sqlx::Error::PoolTimedOut));
        match (&beat, brain.db.is_away()) {
            (Err(error), false) => tracing::warn!("the database is away, and is waited for: {error}"),
            (Ok(_), true) => {
                tracing::info!("the database is back");
                Hint::ALL.into_iter().for_each(|hint| brain.hints.raise_here(hint));
            }
            _ => {}
        }
        brain.db.set_away(beat.is_err());
        let Ok(next_lapse_s) = beat else {
            sleep(RETRY).await;
            continue;
        };
        brain.life.tenure.renew(sent_at);
        others_are_alive.store(next_lapse_s.is_some(), Ordering::Relaxed);
        // The sessions of a replica that has stopped beating are taken the moment that they are free.
        match next_lapse_s.map(Duration::from_secs_f64).filter(|time| *time < SWEEP) {
            Some(time) => {
                sleep(time + Duration::from_millis(10)).await;
                brain.hints.raise_here(Hint::Sessions);
            }
            None => sleep(SWEEP).await,
        }
    }
}

/// NOTIFY makes commits queue, so it is sent on its own, after them, and once for any number of hints.
pub async fn hint_others(brain: Arc<Brain>, others_are_alive: Arc<AtomicBool>) {
    loop {
        brain.hints.for_others.notified().await;
        if others_are_alive.load(Ordering::Relaxed) {
            let sent = async { replicas::notify(&mut *brain.db.conn().await?, &brain.id.to_string()).await };
            warn("telling other replicas", sent.await);
        }
    }
}

pub async fn hear_others(brain: Arc<Brain>) {
    loop {
        if let Err(error) = listen(&brain).await {
            tracing::debug!("cannot listen to other replicas for now: {error}");
        }
        sleep(SWEEP).await;
    }
}

async fn listen(brain: &Brain) -> sqlx::Result<()> {
    let me = brain.id.to_string();
    let mut listener = timeout(STALLED, replicas::listen(&brain.db)).await.unwrap_or(Err(sqlx::Error::PoolTimedOut))?;
    loop {
        let Ok(heard) = timeout(QUIET, listener.recv()).await else {
            let Ok(answer) = timeout(STALLED, replicas::ping(&mut listener)).await else {
                brain.db.declare_stalled();
                return Ok(());
            };
            answer?;
            continue;
        };
        if heard?.payload() != me {
            brain.hints.raise_here(Hint::Control);
            brain.hints.raise_here(Hint::Sessions);
            brain.sources.wake();
        }
    }
}
