//! The Router's tools for what outlasts a conversation: memory and schedules.

use super::asker;
use crate::{
    desk::batch::Batch,
    error::{Result, refuse},
    ids::{MemoryId, ObjectId, TriggerId},
    memory::{self, Editor},
    outbox,
    schedule::{self, When},
    session::tools::given,
    space::Tx,
    states::{Disposition, Sender},
    store::memories::NewMemory,
    text::Text,
};

pub async fn remember(
    tx: &mut Tx,
    batch: &mut Batch,
    trigger: TriggerId,
    text: &str,
    team: bool,
    repo: &Option<Text>,
    replaces: Option<MemoryId>,
) -> Result<String> {
    let (trigger, _) = batch.cite(trigger)?;
    let author = &asker(tx, &trigger)?;
    if let Some(old) = replaces {
        memory::change(tx, old, None, Editor { person: author, is_operator: trigger.sender == Sender::Operator })
            .await?;
    }
    let person = (!team).then_some(author.as_str());
    let id = memory::add(tx, NewMemory { person, repo: given(repo), text, author, trigger: Some(trigger.id) }).await?;
    batch.dispose(tx, &trigger, Disposition::Remembered, &format!("kept as {id}")).await?;
    Ok(format!("Kept as {id}."))
}

pub async fn schedule(
    tx: &mut Tx,
    batch: &mut Batch,
    trigger: TriggerId,
    at: &Option<Text>,
    cron: &Option<Text>,
    zone: &Option<Text>,
) -> Result<String> {
    let (trigger, _) = batch.cite(trigger)?;
    let when = match (given(at), given(cron)) {
        (Some(time), None) => When::At(time),
        (None, Some(pattern)) => When::Cron(pattern),
        _ => refuse!("give exactly one of `at` and `cron`"),
    };
    let repeats = given(cron).map(|pattern| format!(", and then by `{pattern}`")).unwrap_or_default();
    let person = asker(tx, &trigger)?;
    let (id, first) = schedule::create(tx, &trigger, &person, when, given(zone)).await?;
    let text = format!("Scheduled as {id}. It runs on {first}{repeats}.");
    outbox::notice(tx, trigger.thread, Some(trigger.id), &id.to_string(), &text).await?;
    batch.dispose(tx, &trigger, Disposition::Scheduled, &format!("scheduled as {id}")).await?;
    Ok(format!("{text} The sender has been told."))
}

pub async fn forget(tx: &mut Tx, batch: &mut Batch, trigger: TriggerId, what: ObjectId) -> Result<String> {
    let (trigger, _) = batch.cite(trigger)?;
    let editor = Editor { person: &asker(tx, &trigger)?, is_operator: trigger.sender == Sender::Operator };
    let outcome = match what {
        ObjectId::Memory(id) => memory::change(tx, id, None, editor).await.map(|()| Disposition::Remembered)?,
        ObjectId::Schedule(id) => schedule::cancel(tx, id, editor).await.map(|()| Disposition::Scheduled)?,
        other => refuse!("{other} is neither a memory nor a schedule"),
    };
    batch.dispose(tx, &trigger, outcome, &format!("removed {what}")).await?;
    Ok(format!("Removed {what}."))
}
