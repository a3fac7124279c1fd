//! Prunes old transcripts and payloads, if brain.toml asks for it. One replica does it, once an hour.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use tokio::time::sleep;

use crate::{
    brain::Brain,
    error::Result,
    settings::optional_duration,
    states::Stage,
    store::{
        self, Time,
        inbox::Mail,
        retention::{self, Aged},
        spaces,
    },
};

const EVERY: Duration = Duration::from_secs(3600);
const LOOK_EVERY: Duration = Duration::from_secs(60);
const BATCH: i64 = 200;
/// Between batches, so that work always finds the space's lock free soon.
const BREATH: Duration = Duration::from_millis(10);

const PRUNED: &str = "[pruned: this was older than the brain keeps messages]";
/// In a patch, a backslash begins a note.
const PRUNED_PATCH: &str = "\\ This was pruned for its age. The commits are in git.";

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "optional_duration")]
    transcripts: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    payloads: Option<Duration>,
}

pub async fn keep_pruning(brain: Arc<Brain>) {
    if brain.retention.transcripts.or(brain.retention.payloads).is_none() {
        return std::future::pending().await;
    }
    loop {
        crate::replica::warn("pruning", pass(&brain).await);
        sleep(LOOK_EVERY).await;
    }
}

async fn pass(brain: &Brain) -> Result<()> {
    let mut conn = brain.db.conn().await?;
    if !retention::take_turn(&mut conn, EVERY.as_secs_f64()).await? {
        return Ok(());
    }
    let now = store::now(&mut conn).await?;
    drop(conn);
    if let Some(age) = brain.retention.transcripts {
        transcripts(brain, now - age).await?;
    }
    if let Some(age) = brain.retention.payloads {
        payloads(brain, now - age).await?;
    }
    tracing::info!("pruned what is past its retention");
    Ok(())
}

async fn transcripts(brain: &Brain, cutoff: Time) -> Result<()> {
    let mut after = 0;
    loop {
        let sessions = retention::aged_sessions(&mut *brain.db.conn().await?, after, cutoff, BATCH).await?;
        let Some(last) = sessions.last() else { break };
        after = last.id.0;
        for session in &sessions {
            while prune_some(brain, session, cutoff).await? {
                sleep(BREATH).await;
            }
        }
    }
    while retention::delete_incidents(&mut *brain.db.conn().await?, cutoff, BATCH).await? > 0 {}
    Ok(())
}

/// Under the space's lock, so that no ticket resumes meanwhile. Returns whether there may be more.
async fn prune_some(brain: &Brain, session: &Aged, cutoff: Time) -> Result<bool> {
    let mut tx = brain.begin(session.space).await?;
    let ticket = match session.ticket {
        Some(id) => Some(tx.ticket(id).await?),
        None => None,
    };
    if ticket.as_ref().is_some_and(|ticket| !ticket.stage.has_ended()) {
        return Ok(false);
    }
    if retention::close_context(&mut tx, session.id, cutoff).await?
        && let Some(ticket) = ticket
    {
        retention::delete_leftovers(&mut tx, session.id, ticket.id).await?;
        if ticket.stage != Stage::Stopped {
            let text = format!(
                "Your earlier transcript was pruned for its age. `recall` {} for what you reported.",
                ticket.id
            );
            tx.send(session.id, Mail { text: &text, ..Mail::default() }).await?;
        }
    }
    let deleted = retention::delete_entries(&mut tx, session.id, cutoff, BATCH).await?;
    tx.commit().await.map(|()| deleted > 0)
}

async fn payloads(brain: &Brain, cutoff: Time) -> Result<()> {
    let spaces = spaces::list(&mut *brain.db.conn().await?).await?;
    for space in spaces {
        let mut next = Some(0);
        while let Some(after) = next {
            let mut tx = brain.begin(space.id).await?;
            next = retention::prune_triggers(&mut tx, space.id, after, cutoff, BATCH, PRUNED).await?;
            tx.commit().await?;
            sleep(BREATH).await;
        }
        loop {
            let mut tx = brain.begin(space.id).await?;
            let copies = retention::delete_checkpoints(&mut tx, space.id, cutoff, BATCH / 10).await?
                + retention::prune_diffs(&mut tx, space.id, cutoff, BATCH, PRUNED_PATCH).await?;
            tx.commit().await?;
            if copies == 0 {
                break;
            }
            sleep(BREATH).await;
        }
    }
    Ok(())
}
