//! What one replica lets callers use. Each limit turns away whoever is over it, and leaves room for the others.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    num::NonZeroUsize,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use serde::Deserialize;
use tokio::sync::Notify;

use crate::{metrics, settings::duration};

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// For each token. 0 is no limit.
    pub requests_per_second: u32,
    /// Signed ones, for each source.
    webhooks_per_second: u32,
    /// For each address.
    sign_ins_per_second: u32,
    connections: NonZeroUsize,
    handshakes: NonZeroUsize,
    bodies_mb: std::num::NonZeroU16,
    /// How long a replica that is told to stop waits for its model calls.
    #[serde(deserialize_with = "duration")]
    pub drain: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            requests_per_second: 500,
            webhooks_per_second: 5000,
            sign_ins_per_second: 20,
            connections: 2048.try_into().expect("not zero"),
            handshakes: 1024.try_into().expect("not zero"),
            bodies_mb: 64.try_into().expect("not zero"),
            drain: Duration::from_secs(600),
        }
    }
}

pub struct Limits {
    pub tokens: Rates,
    pub webhooks: Rates,
    pub sign_ins: Rates,
    /// HTTP connections. A hand's leaves this crowd when it becomes a websocket.
    pub connections: Arc<Crowd>,
    /// Websockets whose hand has not yet made its offer.
    pub handshakes: Arc<Crowd>,
    /// Requests with large bodies, by their bytes.
    pub bodies: Arc<Crowd>,
}

impl Limits {
    pub fn new(settings: &Settings) -> Self {
        Self {
            tokens: Rates::new(settings.requests_per_second),
            webhooks: Rates::new(settings.webhooks_per_second),
            sign_ins: Rates::new(settings.sign_ins_per_second),
            connections: Crowd::new("connections", settings.connections.get()),
            handshakes: Crowd::new("handshakes", settings.handshakes.get()),
            bodies: Crowd::new("bodies", usize::from(settings.bodies_mb.get()) << 20),
        }
    }
}

/// A caller may use this much of its rate ahead of time.
const BURST: Duration = Duration::from_secs(10);
const RATE_CELLS: usize = 16_384;

/// For each caller, the time up to which it has used its rate. Callers share a fixed table by a secret hash, so that
/// this takes no lock and made-up tokens take no memory.
pub struct Rates {
    pub per_second: u32,
    used_until_ns: Box<[AtomicU64]>,
    hasher: RandomState,
    start: Instant,
}

impl Rates {
    fn new(per_second: u32) -> Self {
        let used_until_ns = (0..RATE_CELLS).map(|_| AtomicU64::new(0)).collect();
        Self { per_second, used_until_ns, hasher: RandomState::new(), start: Instant::now() }
    }

    pub fn admits(&self, caller: &[u8]) -> bool {
        self.admits_at(caller, self.start.elapsed())
    }

    /// Whether it would be admitted. Nothing is counted.
    pub fn has_room(&self, caller: &[u8]) -> bool {
        self.charged(self.cell(caller).load(Ordering::Relaxed), self.start.elapsed()).is_some()
    }

    fn admits_at(&self, caller: &[u8], now: Duration) -> bool {
        self.cell(caller).try_update(Ordering::Relaxed, Ordering::Relaxed, |until| self.charged(until, now)).is_ok()
    }

    fn cell(&self, caller: &[u8]) -> &AtomicU64 {
        &self.used_until_ns[self.hasher.hash_one(caller) as usize % RATE_CELLS]
    }

    /// None if one more request is over the limit.
    fn charged(&self, until_ns: u64, now: Duration) -> Option<u64> {
        let cost = 1_000_000_000_u64.checked_div(self.per_second.into()).unwrap_or(0);
        Some(until_ns.max(now.as_nanos() as u64) + cost).filter(|until| u128::from(*until) <= (now + BURST).as_nanos())
    }
}

/// Has room for so much at once. When it is full the oldest goes, so that those who linger cannot keep newcomers out.
pub struct Crowd {
    name: &'static str,
    room: usize,
    arrivals: AtomicU64,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    /// In the order of their arrival, each with what it has taken and the way to send it away.
    all: BTreeMap<u64, (usize, Arc<Notify>)>,
    taken: usize,
}

impl Crowd {
    fn new(name: &'static str, room: usize) -> Arc<Self> {
        Arc::new(Self { name, room, arrivals: AtomicU64::new(0), members: Mutex::default() })
    }

    /// It cannot be sent away before it has taken any room.
    pub fn join(self: &Arc<Self>) -> Member {
        let number = self.arrivals.fetch_add(1, Ordering::Relaxed);
        Member { crowd: self.clone(), number, sent_away: Arc::default() }
    }

    /// Does the work in one place. None if it had to make room.
    pub async fn among<T>(self: &Arc<Self>, work: impl Future<Output = T>) -> Option<T> {
        let member = self.join();
        member.take(1);
        member.stays_for(work).await
    }
}

pub struct Member {
    crowd: Arc<Crowd>,
    number: u64,
    sent_away: Arc<Notify>,
}

impl Member {
    pub fn take(&self, amount: usize) {
        let mut members = self.crowd.members.lock().expect("not poisoned");
        members.all.entry(self.number).or_insert_with(|| (0, self.sent_away.clone())).0 += amount;
        members.taken += amount;
        while members.taken > self.crowd.room
            && let Some((_, (taken, oldest))) = members.all.pop_first()
        {
            members.taken -= taken;
            oldest.notify_one();
            metrics::refused(self.crowd.name);
        }
    }

    /// None if it had to make room.
    pub async fn stays_for<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.sent_away.notified() => None,
            done = work => Some(done),
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let mut members = self.crowd.members.lock().expect("not poisoned");
        members.taken -= members.all.remove(&self.number).map_or(0, |(taken, _)| taken);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_caller_gets_its_burst_and_then_its_rate(rate in 1u32..20, gaps in prop::collection::vec(0u64..40, 1..600)) {
            let (rates, mut now, mut admitted) = (Rates::new(rate), Duration::ZERO, 0);
            for (asked, gap) in gaps.into_iter().enumerate() {
                now += Duration::from_millis(gap);
                let is_admitted = rates.admits_at(b"ada", now);
                prop_assert!(is_admitted || asked as u32 >= rate * 10);
                admitted += u32::from(is_admitted);
                prop_assert!(f64::from(admitted) <= (now + BURST).as_secs_f64() * f64::from(rate) + 0.001);
            }
            prop_assert!(rates.admits_at(b"ada", now + Duration::from_secs(1)));
        }
    }
}
