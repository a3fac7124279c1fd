//! One replica holds each source, and another takes it within seconds of that one's last heartbeat.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{Part, Port, arrivals, fault::guarded, sender};
use crate::{brain::Brain, store::sources};

const RENEWAL: Duration = Duration::from_secs(1);
/// A connection that has lasted this long is tried again at once.
const STEADY: Duration = Duration::from_secs(60);

pub fn start(brain: &Arc<Brain>, tasks: &mut JoinSet<()>) {
    for configured in brain.sources.iter() {
        tasks.spawn(hold(Port { brain: brain.clone(), configured: configured.clone() }));
    }
}

async fn hold(port: Port) {
    let mut duties = JoinSet::new();
    loop {
        let claim = async { sources::claim(&mut *port.brain.db.conn().await?, port.name(), port.brain.id).await };
        let lease = Duration::from_secs_f64(crate::replica::LEASE_S);
        let held = matches!(tokio::time::timeout(lease, claim).await, Ok(Ok(true)));
        if !held || duties.try_join_next().is_some() {
            duties.shutdown().await;
        } else if duties.is_empty() {
            tracing::info!("this replica now holds the source {}", port.name());
            duties.spawn(listen(port.clone()));
            duties.spawn(arrivals::run(port.clone()));
            duties.spawn(sender::run(port.clone()));
        }
        sleep(RENEWAL).await;
    }
}

async fn listen(port: Port) -> Infallible {
    // What the last holder found wrong may not be so here.
    port.listening().await;
    let mut failures = 0;
    loop {
        let started = Instant::now();
        let ended = guarded(Duration::MAX, port.source().listen(&port)).await;
        failures = if ended.is_ok() || started.elapsed() > STEADY { 0 } else { failures + 1 };
        let pause = match &ended {
            Ok(()) => Duration::from_millis(250),
            // A connection that is back should not wait out a long backoff.
            Err(fault) => fault.pause(failures.min(7)),
        };
        if let Err(fault) = &ended {
            port.report(Part::Listening, Some(fault)).await;
        }
        sleep(pause).await;
    }
}

/// Does `work` on every row that `due` gives, several at once, and looks again whenever one is done or `wake` comes.
/// `due` gives each row with its thread, of which one row is worked on at a time.
pub(super) async fn work_off<Row: Send + 'static, Due, Work>(
    port: &Port,
    wake: &tokio::sync::Notify,
    due: impl Fn(Port) -> Due,
    work: impl Fn(Port, Row) -> Work,
) -> Infallible
where
    Due: Future<Output = sqlx::Result<Vec<(crate::ids::ThreadId, Row)>>>,
    Work: Future<Output = crate::error::Result<()>> + Send + 'static,
{
    const AT_ONCE: usize = 8;
    let (mut tasks, mut busy) = (JoinSet::new(), std::collections::HashMap::new());
    loop {
        // If the database is away, the sweep wakes this again.
        for (thread, row) in due(port.clone()).await.unwrap_or_default() {
            if busy.len() < AT_ONCE && !busy.values().any(|other| *other == thread) {
                busy.insert(tasks.spawn(work(port.clone(), row)).id(), thread);
            }
        }
        let first = tokio::select! {
            () = wake.notified() => None,
            Some(ended) = tasks.join_next_with_id() => Some(ended),
        };
        let mut has_failed = false;
        for ended in first.into_iter().chain(std::iter::from_fn(|| tasks.try_join_next_with_id())) {
            let (id, result) = ended.unwrap_or_else(|error| (error.id(), Err(anyhow::Error::new(error).into())));
            busy.remove(&id);
            has_failed |=
                result.inspect_err(|error| tracing::warn!("{} will try again: {error}", port.name())).is_err();
        }
        if has_failed {
            sleep(RENEWAL).await;
        }
    }
}
