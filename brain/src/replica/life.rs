//! How a replica ends: it hands over its machines at once, and each session when its model call is committed.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::tenure::Tenure;
use crate::{brain::Brain, hints::Hint, store::replicas};

#[derive(Default)]
pub struct Life {
    pub tenure: Tenure,
    is_draining: AtomicBool,
    /// The dispatcher has no session left, and will take none.
    pub(super) drained: Notify,
    requests: AtomicUsize,
}

/// Counts a request as under way until it is dropped.
pub struct Answering<'a>(&'a Life);

impl Drop for Answering<'_> {
    fn drop(&mut self) {
        self.0.requests.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Life {
    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::SeqCst)
    }

    pub fn answering(&self) -> Answering<'_> {
        self.requests.fetch_add(1, Ordering::Relaxed);
        Answering(self)
    }

    /// The first pause lets an answer that was just made reach its socket.
    pub async fn answered_all(&self) {
        loop {
            let were_none = self.requests.load(Ordering::Relaxed) == 0;
            sleep(Duration::from_millis(10)).await;
            if were_none {
                return;
            }
        }
    }
}

/// Returns when no session is left. Requests are answered all the while.
pub async fn drain(brain: &Brain) {
    tracing::info!("draining: finishing the model calls under way. Another signal stops at once");
    // This comes first, or a Worker would follow its hand to another replica in mid-call.
    let marked = timeout(Duration::from_secs(2), replicas::mark_draining(&brain.db, brain.id)).await;
    super::warn("announcing the drain", marked.unwrap_or(Err(sqlx::Error::PoolTimedOut)));
    brain.life.is_draining.store(true, Ordering::SeqCst);
    brain.links.close_all();
    brain.hints.raise_here(Hint::Sessions);
    brain.life.drained.notified().await;
}
