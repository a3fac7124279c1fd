//! What a session does when its model call fails, or the brain itself does. It waits in the database, holding nothing.

use std::time::Duration;

use super::{
    Role, Session, Setback,
    entry::{Entry, Input, Mark},
};
use crate::{
    error::{Error, Result},
    model::{Failure, FailureKind},
    space::Tx,
    store::{
        Time,
        leases::{self, Wake},
        replicas,
    },
};

/// Breaks in a row after which a person must look: about four minutes of trying. Rate limits and outages never count.
const MAX_BREAKS: i32 = 10;
/// Failures in a row after which the people who wait are told why.
const TELL_AFTER: i32 = 6;
/// Failures in a row after which a model counts as down, and for how long.
const DOWN_AFTER: i32 = 2;
const OUTAGE: Duration = Duration::from_secs(300);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

fn backoff(failures: i32) -> Duration {
    let doubled = Duration::from_millis(250 << failures.clamp(0, 10));
    doubled.min(LONGEST_BACKOFF).mul_f64(0.75 + fastrand::f64() / 4.0)
}

pub async fn model_failed(session: &mut Session, role: &mut impl Role, failure: Failure) -> Result<()> {
    let Failure { kind, message, retry_after, window } = failure;
    tracing::warn!(session = %session.lease.session, "a model call failed ({kind:?}): {message}");
    session.counters.failures += 1;
    session.counters.breaks += i32::from(kind == FailureKind::Broken);
    let mut tx = session.begin().await?;
    let now = tx.now;
    // llama.cpp answers a picture that it cannot take with a server error.
    let may_be_images = kind == FailureKind::Rejected || kind == FailureKind::Broken && message.contains("image");
    let wait = match kind {
        FailureKind::Overflow => {
            let size_was_the_cause = session.log.replies > 0 && !session.conversation.has_images();
            session.engine().learn(window, size_was_the_cause.then(|| session.conversation.tokens()));
            return give_up(tx, session, role, Setback::Overflow(message)).await;
        }
        _ if may_be_images && session.conversation.has_images() => {
            let text = format!("You cannot see the images above, so go on without them: {message}");
            session.record(Entry::Input(Input::marked(Mark::ImagesRefused, text)));
            return session.rest(tx, Wake::OnMailOrAt(now)).await;
        }
        _ if kind == FailureKind::Rejected || session.counters.breaks >= MAX_BREAKS => {
            return give_up(tx, session, role, Setback::Fault(format!("The model call failed: {message}"))).await;
        }
        _ => retry_after.map_or_else(|| backoff(session.counters.failures), |asked| asked.min(LONGEST_RETRY_AFTER)),
    };
    if matches!(kind, FailureKind::Busy | FailureKind::Account) {
        replicas::hold(&mut tx, &session.engine().cooldown, now + wait).await?;
    }
    let is_lasting = kind == FailureKind::Account || wait > LONGEST_BACKOFF;
    let is_down = is_lasting || session.counters.failures >= DOWN_AFTER;
    let changes_model = is_down && turn_to_another_model(&mut tx, session, now + wait.max(OUTAGE)).await?;
    if kind == FailureKind::Account || session.counters.failures >= TELL_AFTER || is_lasting && !changes_model {
        let cause = if kind == FailureKind::Account { "needs an operator's attention" } else { "is not answering" };
        let so = if changes_model { "another model is tried" } else { "this waits and will go on by itself" };
        let key = format!("the provider {cause} {}", now.date_naive());
        role.tell(&mut tx, session, &key, &format!("The model provider {cause}, so {so}: {message}")).await?;
    }
    let wait = if changes_model { backoff(session.counters.failures - DOWN_AFTER) } else { wait };
    session.rest(tx, Wake::NotBefore(now + wait)).await
}

/// Marks this lease's model as down for all sessions. Returns whether the next lease will have another.
async fn turn_to_another_model(tx: &mut Tx, session: &Session, until: Time) -> Result<bool> {
    let engines = &session.brain.engines;
    let Some(first) = session.first_choice.as_ref().filter(|first| engines.fallback_of(first).is_some()) else {
        return Ok(false);
    };
    replicas::hold(tx, &session.engine().outage, until).await?;
    Ok(engines.choose(tx, first).await?.outage != session.engine().outage)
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
