//! What a replica knows of its leases by its own clock, for acts that no statement can fence, such as a post.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Mutex,
    task::Poll,
    time::{Duration, Instant},
};

use super::LEASE_S;

/// A little less than the database grants, for a request that is already on its way out.
const SURE_FOR: Duration = Duration::from_millis((LEASE_S * 1000.0) as u64 - 250);

pub struct Tenure(Mutex<Span>);

/// No other replica can have taken this one's leases between these times.
struct Span {
    since: Instant,
    until: Instant,
}

impl Default for Tenure {
    fn default() -> Self {
        let since = Instant::now();
        Self(Mutex::new(Span { since, until: since + SURE_FOR }))
    }
}

impl Tenure {
    /// After a heartbeat that has succeeded.
    pub(super) fn renew(&self, sent_at: Instant) {
        let (mut span, now) = (self.0.lock().expect("not poisoned"), Instant::now());
        *span = Span { since: if now < span.until { span.since } else { now }, until: sent_at + SURE_FOR };
    }

    fn is_unbroken_since(&self, time: Instant) -> bool {
        let span = self.0.lock().expect("not poisoned");
        span.since <= time && Instant::now() < span.until
    }

    /// None, and `work` goes no further, once the leases may have lapsed since `proved_at`: a replica that was frozen
    /// in the middle of it must not finish what another has taken over.
    pub async fn during<T>(&self, proved_at: Instant, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        poll_fn(|context| match self.is_unbroken_since(proved_at) {
            true => work.as_mut().poll(context).map(Some),
            false => Poll::Ready(None),
        })
        .await
    }
}
