//! The one loop. A step commits before the model call, and again before anything with an effect is done.

use std::{panic::AssertUnwindSafe, sync::Arc};

use anyhow::anyhow;
use futures_util::FutureExt;

use super::{
    Role, Session, Setback, Turn,
    log::{Answer, Entry, Next},
    trouble,
};
use crate::{
    brain::Brain,
    budget,
    error::{Error, Result},
    model::Call,
    space::Tx,
    store::{
        self,
        leases::{self, Claimed, Wake},
        sessions,
    },
};

/// How many calls an allowance is meant to last.
const CALLS_PER_ALLOWANCE: i64 = 64;

enum Flow {
    /// A model call has been reserved.
    Ask,
    /// The log says what is next.
    Go,
    /// The lease is gone.
    Stop,
}

/// Runs a claimed session until it waits. If this leaves the lease behind, the dispatcher takes it back.
pub async fn drive(brain: Arc<Brain>, claimed: Claimed, mut role: impl Role) {
    let lease = claimed.lease;
    let outcome = async {
        let mut session = Session::load(brain.clone(), claimed).await?;
        match without_panic(run(&mut session, &mut role)).await {
            Err(Error::Interrupted) => Ok(leases::abandon(&mut *brain.db.conn().await?, lease).await?),
            Err(error) => trouble::own_fault(&mut session, &mut role, error).await,
            Ok(()) => Ok(()),
        }
    };
    if let Err(error) = outcome.await {
        tracing::warn!(session = %lease.session, "cannot go on for now: {error}");
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}

async fn run(session: &mut Session, role: &mut impl Role) -> Result<()> {
    if session.first_choice.is_none() {
        let why = "Its rule names a model that this brain.toml lacks; add it under [models]".into();
        return trouble::give_up(session.begin().await?, session, role, Setback::Fault(why)).await;
    }
    let mut flow = if role.prepare(session).await? { Flow::Go } else { Flow::Stop };
    loop {
        flow = match flow {
            Flow::Stop => return Ok(()),
            Flow::Go => advance(session, role).await?,
            Flow::Ask => match session.ask().await {
                Ok(reply) => session.take_reply(reply, role.shares_ops()).await.map(|()| Flow::Go)?,
                Err(failure) => return trouble::model_failed(session, role, failure).await,
            },
        };
    }
}

async fn advance(session: &mut Session, role: &mut impl Role) -> Result<Flow> {
    let errands = role.errands(session);
    if !errands.is_empty() {
        // A read has no effect for an intent to come before, so its reply commits together with its result.
        let only_reads = role.only_reads(&errands);
        if !only_reads {
            session.save().await?;
            role.committed();
        }
        let held = role.run_errands(session, errands).await;
        if only_reads && matches!(held, Err(Error::Interrupted)) {
            session.save().await?;
        }
        return Ok(if held? { Flow::Go } else { Flow::Stop });
    }
    let hurried = session.log.next() == Next::Ask && role.can_hurry(session) && session.hurry().await?;
    let flow = if hurried { Flow::Ask } else { transact(session, role).await? };
    role.committed();
    Ok(flow)
}

/// One transaction: the reply, the calls that change our own state, and then the start of the next step.
async fn transact(session: &mut Session, role: &mut impl Role) -> Result<Flow> {
    let mut tx = session.begin().await?;
    while let Next::Call(call, _) = session.log.next()
        && role.errands(session).is_empty()
    {
        let answer = act(&mut tx, session, role, &call).await?;
        session.record(Entry::Result(answer));
    }
    role.acted(&mut tx, session).await?;
    let standing = leases::standing(&mut tx, session.lease, session.cooldown()).await?;
    let turn = match standing {
        None => Turn::Over,
        Some(_) if matches!(session.log.next(), Next::Call(..)) => return session.commit(tx).await.map(|_| Flow::Go),
        Some(standing) if standing.paused => Turn::Rest(Wake::OnMailOrAt(tx.now)),
        Some(leases::Standing { cooling_until: Some(until), .. }) => Turn::Rest(Wake::NotBefore(until)),
        Some(standing) => role.look(&mut tx, session, standing.stale).await?,
    };
    let inputs = match turn {
        Turn::Over => return session.commit(tx).await.map(|_| Flow::Stop),
        Turn::Rest(wake) => return session.rest(tx, wake).await.map(|()| Flow::Stop),
        Turn::Ask(input) => Vec::from_iter(input),
        Turn::Restart(inputs) => {
            sessions::set_stale(&mut tx, session.lease.session, false).await?;
            session.start_new_context();
            inputs
        }
    };
    inputs.into_iter().for_each(|input| session.record(Entry::Input(input)));
    reserve(tx, session, role).await
}

async fn reserve(mut tx: Tx, session: &mut Session, role: &mut impl Role) -> Result<Flow> {
    let needed = session.estimate();
    if !session.counters.allowance.covers(needed) {
        session.give_back(&mut tx).await?;
        match budget::reserve(&mut tx, role.ticket(), needed, CALLS_PER_ALLOWANCE).await? {
            Ok(granted) => {
                (session.counters.allowance_scopes, session.counters.allowance) = (granted.scopes, granted.amount)
            }
            Err(exhausted) => {
                return trouble::give_up(tx, session, role, Setback::Budget(exhausted)).await.map(|()| Flow::Stop);
            }
        }
    }
    session.counters.allowance = session.counters.allowance - needed;
    session.commit(tx).await.map(|_| Flow::Ask)
}

/// A call either happens whole or leaves only an error for the model.
async fn act(tx: &mut Tx, session: &Session, role: &mut impl Role, call: &Call) -> Result<Answer> {
    if session.log.turn_has_ended() {
        return Ok(Answer::failed("not run, because an earlier call ended the turn"));
    }
    store::savepoint(tx).await?;
    let error = match without_panic(role.act(tx, session, call)).await {
        Ok(answer) => return Ok(answer),
        Err(error) => error,
    };
    store::undo_to_savepoint(tx).await?;
    if matches!(error, Error::Store(_) | Error::Internal(_)) {
        tracing::error!(session = %session.lease.session, "the tool `{}` broke: {error}", call.name);
    }
    Ok(Answer::failed(error))
}

async fn without_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let caught = AssertUnwindSafe(work).catch_unwind().await;
    caught.unwrap_or_else(|_| Err(anyhow!("the brain hit a bug of its own; its log has the details").into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_an_error() {
        let text = std::hint::black_box("修复");
        let error = without_panic(async { Ok(&text[..1]) }).await.unwrap_err();
        assert!(Answer::failed(error).text.contains("a bug of its own"));
    }
}
