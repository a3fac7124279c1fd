//! A replica's standing chores. Each waits for its hint, and one sweep raises them all.

mod dispatch;
mod slots;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use dispatch::Dispatcher;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    brain::Brain,
    error::Result,
    gate,
    hints::Hint,
    outbox, schedule, source,
    store::{replicas, schedules, tickets},
    ticket::{placement, report},
};

/// A replica whose heartbeat is this old has lost its leases.
pub const LEASE_S: f64 = 4.0;
const SWEEP: Duration = Duration::from_secs(1);
/// A ticket that waits for a machine should cost nothing, and each new offer raises the hint anyway.
const SWEEPS_PER_PLACEMENT: u64 = 30;

/// None of the tasks ends by itself.
pub fn start(brain: &Arc<Brain>) -> JoinSet<()> {
    let others_are_alive = Arc::new(AtomicBool::new(true));
    let mut tasks = JoinSet::new();
    tasks.spawn(Dispatcher::new(brain.clone()).run());
    tasks.spawn(heartbeat(brain.clone(), others_are_alive.clone()));
    tasks.spawn(hint_others(brain.clone(), others_are_alive));
    tasks.spawn(hear_others(brain.clone()));
    tasks.spawn(sweep(brain.clone()));
    for hint in [Hint::Gate, Hint::Placement, Hint::Outbox] {
        tasks.spawn(chore(brain.clone(), hint));
    }
    tasks.spawn(crate::live::output::run(brain.clone()));
    source::start(brain, &mut tasks);
    tasks
}

fn warn<T>(what: &str, result: Result<T, impl std::fmt::Display>) -> Option<T> {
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

async fn sweep(brain: Arc<Brain>) {
    for round in 0.. {
        let due = Hint::ALL.into_iter().filter(|hint| *hint != Hint::Placement || round % SWEEPS_PER_PLACEMENT == 0);
        due.for_each(|hint| brain.hints.raise_here(hint));
        warn("running timers", timers(&brain).await);
        sleep(SWEEP).await;
    }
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
        let mut tx = brain.begin(space).await?;
        schedule::fire(&mut tx, id).await?;
        tx.commit().await?;
    }
    for due in reminders {
        let mut tx = brain.begin(due.space).await?;
        report::remind(&mut tx, due.ticket).await?;
        tx.commit().await?;
    }
    for due in waits {
        let mut tx = brain.begin(due.space).await?;
        placement::tell_of_wait(&mut tx, due.ticket).await?;
        tx.commit().await?;
    }
    Ok(())
}

async fn heartbeat(brain: Arc<Brain>, others_are_alive: Arc<AtomicBool>) {
    loop {
        if let Some(others) = warn("the heartbeat", replicas::heartbeat(&brain.db, brain.id, LEASE_S).await) {
            others_are_alive.store(others, Ordering::Relaxed);
        }
        sleep(SWEEP).await;
    }
}

/// NOTIFY makes commits queue, so it is sent on its own, after them, and once for any number of hints.
async fn hint_others(brain: Arc<Brain>, others_are_alive: Arc<AtomicBool>) {
    loop {
        brain.hints.for_others.notified().await;
        if others_are_alive.load(Ordering::Relaxed) {
            let sent = async { replicas::notify(&mut *brain.db.conn().await?, &brain.id.to_string()).await };
            warn("telling other replicas", sent.await);
        }
    }
}

async fn hear_others(brain: Arc<Brain>) {
    let me = brain.id.to_string();
    loop {
        if let Some(mut listener) = warn("listening to other replicas", replicas::listen(&brain.db).await) {
            while let Ok(notification) = listener.recv().await {
                if notification.payload() != me {
                    brain.hints.raise_here(Hint::Control);
                    brain.hints.raise_here(Hint::Sessions);
                    brain.sources.wake();
                }
            }
        }
        sleep(SWEEP).await;
    }
}
