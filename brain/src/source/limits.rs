//! A service's rate limits, for each scope that it counts by: a token, an installation, a channel.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use tokio::time::Instant;

use super::Fault;

/// Held in memory: after a restart, one refused call learns a limit again.
#[derive(Default)]
pub struct Limits {
    closed_until: Mutex<HashMap<String, Instant>>,
    next_turn: Mutex<HashMap<String, Instant>>,
}

impl Limits {
    /// Call it before a request.
    pub fn check(&self, scope: &str) -> Result<(), Fault> {
        let until = self.closed_until.lock().expect("not poisoned").get(scope).copied();
        until.and_then(|until| until.checked_duration_since(Instant::now())).map(Fault::Wait).map_or(Ok(()), Err)
    }

    /// The service has said to wait. Returns the fault to pass on.
    pub fn close(&self, scope: &str, time: Duration) -> Fault {
        let (time, now) = (Fault::Wait(time).pause(0).max(Duration::from_secs(1)), Instant::now());
        let mut closed = self.closed_until.lock().expect("not poisoned");
        closed.retain(|_, until| *until > now);
        closed.insert(scope.into(), now + time);
        Fault::Wait(time)
    }

    /// Returns once `gap` has passed since the scope's last turn.
    pub async fn pace(&self, scope: &str, gap: Duration) {
        let turn = {
            let (mut turns, now) = (self.next_turn.lock().expect("not poisoned"), Instant::now());
            turns.retain(|_, next| *next > now);
            let next = turns.entry(scope.into()).or_insert(now);
            std::mem::replace(next, *next + gap)
        };
        tokio::time::sleep_until(turn).await;
    }
}
