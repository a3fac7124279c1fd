//! A replica's standing chores. Each waits for its hint, and one sweep raises them all.

mod dispatch;
mod life;
mod pulse;
mod slots;
mod tenure;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use dispatch::Dispatcher;
pub use life::{Life, drain};
use tokio::{task::JoinSet, time::sleep};

use crate::{
    brain::Brain,
    error::Result,
    gate,
    hints::Hint,
    ids::SpaceId,
    outbox, retention, schedule, source,
    space::Tx,
    store::{links, schedules, tickets},
    ticket::{moving, placement, report},
    watchdog,
};

/// A replica whose heartbeat is this old has lost its leases.
pub const LEASE_S: f64 = 4.0;
const SWEEP: Duration = Duration::from_secs(1);
/// A ticket that waits for a machine should cost nothing, and each new offer raises the hint anyway.
const SWEEPS_PER_PLACEMENT: u64 = 30;
/// For what seldom finds anything to do.
const UPKEEP: Duration = Duration::from_secs(5);

/// Runs the chores, and returns only if one of them ends, which none does by itself.
pub async fn work(brain: &Arc<Brain>) -> String {
    loop {
        let mut chores = start(brain);
        tokio::select! {
            ended = chores.join_next() => return format!("{ended:?}"),
            () = brain.db.stalled() => {}
        }
        tracing::warn!("the database has stopped answering; dropping every connection and starting afresh");
        chores.shutdown().await;
        brain.links.close_all();
    }
}

fn start(brain: &Arc<Brain>) -> JoinSet<()> {
    let others_are_alive = Arc::new(AtomicBool::new(true));
    let mut tasks = JoinSet::new();
    tasks.spawn(Dispatcher::new(brain.clone()).run());
    tasks.spawn(pulse::heartbeat(brain.clone(), others_are_alive.clone()));
    tasks.spawn(pulse::hint_others(brain.clone(), others_are_alive));
    tasks.spawn(pulse::hear_others(brain.clone()));
    tasks.spawn(sweep(brain.clone()));
    tasks.spawn(upkeep(brain.clone()));
    tasks.spawn(retention::keep_pruning(brain.clone()));
    for hint in [Hint::Gate, Hint::Placement, Hint::Outbox] {
        tasks.spawn(chore(brain.clone(), hint));
    }
    tasks.spawn(crate::live::output::run(brain.clone()));
    source::start(brain, &mut tasks);
    tasks
}

pub fn warn<T>(what: &str, result: Result<T, impl std::fmt::Display>) -> Option<T> {
    result.inspect_err(|error| tracing::warn!("{what} failed and will be tried again: {error}")).ok()
}

async fn chore(brain: Arc<Brain>, hint: Hint) {
    loop {
        brain.hints.wait(hint).await;
        let result = match hint {
            Hint::Gate => gate::pass(&brain).await,
            Hint::Placement => placement::pass(&brain).await,
            _ => outbox::pass(&brain).await,
        };
        warn(&format!("the {hint:?} pass"), result);
    }
}

/// It rests during an outage, which the heartbeat reports once and makes up for when it ends.
async fn sweep(brain: Arc<Brain>) {
    for round in 0.. {
        if !brain.db.is_away() {
            let is_due = |hint: &Hint| *hint != Hint::Placement || round % SWEEPS_PER_PLACEMENT == 0;
            Hint::ALL.into_iter().filter(is_due).for_each(|hint| brain.hints.raise_here(hint));
            warn("running timers", timers(&brain).await);
        }
        sleep(SWEEP).await;
    }
}

async fn upkeep(brain: Arc<Brain>) {
    loop {
        sleep(UPKEEP).await;
        if !brain.db.is_away() {
            warn("checking the links", close_stale_links(&brain).await);
            warn("moving tickets", moving::pass(&brain).await);
            warn("looking for the Watchdog", watchdog::report_if_missing(&brain).await);
        }
    }
}

/// A slow replica can record a dead connection of a hand after another has recorded its live one. Closing that makes
/// the hand dial again.
async fn close_stale_links(brain: &Brain) -> Result<()> {
    let mut conn = brain.db.conn().await?;
    for (machine, epoch) in links::reconcile(&mut conn, brain.id, &brain.links.epochs()).await? {
        brain.links.get(machine).filter(|link| link.epoch == epoch).inspect(|link| link.close());
    }
    Ok(())
}

/// Each timer is checked again under its space's lock, so two replicas fire it once.
async fn timers(brain: &Brain) -> Result<()> {
    crate::policy::apply::to_followers(brain).await?;
    let mut conn = brain.db.conn().await?;
    let schedules = schedules::due(&mut conn).await?;
    let reminders = tickets::due_reminders(&mut conn).await?;
    let waits =
        tickets::untold_waits(&mut conn, placement::TELL_UNPLACED_AFTER_S, placement::TELL_OFFLINE_AFTER_S).await?;
    drop(conn);
    for (space, id) in schedules {
        fire(brain, space, id, async move |tx| schedule::fire(tx, id).await).await?;
    }
    for tickets::Due { space, ticket } in reminders {
        fire(brain, space, ticket, async move |tx| report::remind(tx, ticket).await).await?;
    }
    for tickets::Due { space, ticket } in waits {
        fire(brain, space, ticket, async move |tx| placement::tell_of_wait(tx, ticket).await).await?;
    }
    Ok(())
}

/// Only an outage is passed on. A timer that fails by itself holds up no other.
async fn fire(
    brain: &Brain,
    space: SpaceId,
    id: impl std::fmt::Display,
    timer: impl AsyncFnOnce(&mut Tx) -> Result<()>,
) -> Result<()> {
    let fired = async {
        let mut tx = brain.begin(space).await?;
        timer(&mut tx).await?;
        tx.commit().await
    };
    match fired.await {
        Err(error) if error.is_outage() => return Err(error),
        result => warn(&format!("the timer of {id}"), result),
    };
    Ok(())
}
