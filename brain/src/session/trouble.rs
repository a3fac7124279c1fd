//! What a session does when its model call fails, or the brain itself does. It waits in the database, holding nothing.

use std::time::Duration;

use super::{Role, Session, Setback};
use crate::{
    error::{Error, Result},
    model::{Failure, FailureKind},
    space::Tx,
    store::{
        leases::{self, Wake},
        replicas,
    },
};

/// Breaks in a row after which a person must look: about four minutes of trying. Rate limits and outages never count.
const MAX_BREAKS: i32 = 10;
/// Failures in a row after which the people who wait are told why.
const TELL_AFTER: i32 = 6;
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

fn backoff(failures: i32) -> Duration {
    let doubled = Duration::from_millis(250 << failures.clamp(0, 10));
    doubled.min(LONGEST_BACKOFF).mul_f64(0.75 + fastrand::f64() / 4.0)
}

pub async fn model_failed(session: &mut Session, role: &mut impl Role, failure: Failure) -> Result<()> {
    let Failure { kind, message, retry_after } = failure;
    tracing::warn!(session = %session.lease.session, "a model call failed ({kind:?}): {message}");
    session.counters.failures += 1;
    session.counters.breaks += i32::from(kind == FailureKind::Broken);
    let mut tx = session.begin().await?;
    let wait = match kind {
        FailureKind::Overflow => return give_up(tx, session, role, Setback::Overflow(message)).await,
        _ if kind == FailureKind::Rejected || session.counters.breaks >= MAX_BREAKS => {
            return give_up(tx, session, role, Setback::Fault(format!("The model call failed: {message}"))).await;
        }
        _ => retry_after.map_or_else(|| backoff(session.counters.failures), |asked| asked.min(LONGEST_RETRY_AFTER)),
    };
    let until = tx.now + wait;
    if kind != FailureKind::Broken {
        replicas::hold(&mut tx, &session.persona().cooldown, until).await?;
    }
    if kind == FailureKind::Account || session.counters.failures >= TELL_AFTER || wait > LONGEST_BACKOFF {
        let cause = if kind == FailureKind::Account { "needs an operator's attention" } else { "is not answering" };
        let text = format!("The model provider {cause}, so this waits and will go on by itself: {message}");
        let key = format!("the provider {cause} {}", tx.now.date_naive());
        role.tell(&mut tx, session, &key, &text).await?;
    }
    session.rest(tx, Wake::NotBefore(until)).await
}

pub async fn give_up(mut tx: Tx, session: &mut Session, role: &mut impl Role, setback: Setback) -> Result<()> {
    (session.counters.failures, session.counters.breaks) = (0, 0);
    session.save_in(&mut tx).await?;
    match role.give_up(&mut tx, session, setback).await? {
        Some(wake) => session.rest(tx, wake).await,
        None => session.commit(tx).await.map(drop),
    }
}

/// What is in memory may no longer match the database, so none of it is saved. An outage of the database is not
/// counted, because the count cannot be written.
pub async fn own_fault(session: &mut Session, role: &mut impl Role, error: Error) -> Result<()> {
    tracing::error!(session = %session.lease.session, "a step failed: {error}");
    let mut tx = session.brain.begin(session.space).await?;
    let Some(breaks) = leases::count_break(&mut tx, session.lease).await? else { return Ok(()) };
    let wake = if breaks < MAX_BREAKS {
        Some(Wake::NotBefore(tx.now + backoff(breaks)))
    } else {
        role.give_up(&mut tx, session, Setback::Fault(format!("The brain keeps failing on this: {error}"))).await?
    };
    if let Some(wake) = wake {
        leases::release(&mut tx, session.lease, wake).await?;
    }
    tx.commit().await
}
