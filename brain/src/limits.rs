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
use tokio::sync::{Semaphore, oneshot};

use crate::{metrics, settings::duration};

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// For each token. 0 is no limit.
    pub requests_per_second: u32,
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
            connections: 2048.try_into().expect("not zero"),
            handshakes: 1024.try_into().expect("not zero"),
            bodies_mb: 64.try_into().expect("not zero"),
            drain: Duration::from_secs(600),
        }
    }
}

pub struct Limits {
    pub rates: Rates,
    /// HTTP connections. A hand's leaves this crowd when it becomes a websocket.
    pub connections: Arc<Crowd>,
    /// Websockets whose hand has not yet made its offer.
    pub handshakes: Crowd,
    /// A permit for each byte that large request bodies may hold at once.
    pub bodies: Arc<Semaphore>,
}

impl Limits {
    pub fn new(settings: &Settings) -> Self {
        Self {
            rates: Rates::new(settings.requests_per_second),
            connections: Crowd::new("connections", settings.connections.get()).into(),
            handshakes: Crowd::new("handshakes", settings.handshakes.get()),
            bodies: Semaphore::new(usize::from(settings.bodies_mb.get()) << 20).into(),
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

    fn admits_at(&self, caller: &[u8], now: Duration) -> bool {
        let Some(cost) = 1_000_000_000_u64.checked_div(self.per_second.into()) else { return true };
        let (now, horizon) = (now.as_nanos() as u64, (now + BURST).as_nanos() as u64);
        let charge = |until: u64| Some(until.max(now) + cost).filter(|until| *until <= horizon);
        let cell = &self.used_until_ns[self.hasher.hash_one(caller) as usize % RATE_CELLS];
        cell.try_update(Ordering::Relaxed, Ordering::Relaxed, charge).is_ok()
    }
}

/// Holds so many at once. When it is full the oldest goes, so that those who linger cannot keep newcomers out.
pub struct Crowd {
    name: &'static str,
    room: usize,
    arrivals: AtomicU64,
    /// Dropping a sender sends its member away.
    members: Mutex<BTreeMap<u64, oneshot::Sender<()>>>,
}

impl Crowd {
    fn new(name: &'static str, room: usize) -> Self {
        Self { name, room, arrivals: AtomicU64::new(0), members: Mutex::default() }
    }

    /// None if it had to make room.
    pub async fn among<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        struct Member<'a>(&'a Crowd, u64);
        impl Drop for Member<'_> {
            fn drop(&mut self) {
                self.0.members.lock().expect("not poisoned").remove(&self.1);
            }
        }

        let (place, sent_away) = oneshot::channel();
        let member = Member(self, self.arrivals.fetch_add(1, Ordering::Relaxed));
        {
            let mut members = self.members.lock().expect("not poisoned");
            if members.len() >= self.room {
                members.pop_first();
                metrics::refused(self.name);
            }
            members.insert(member.1, place);
        }
        tokio::select! {
            biased;
            done = work => Some(done),
            _ = sent_away => None,
        }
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
