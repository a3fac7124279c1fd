//! Only the replica with a machine's socket can ask it anything, so that one copies the output of watched tickets'
//! running commands, and their diffs, into the database, from which any replica shows them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream};
use manyhands_protocol::{
    action::{Action, Outcome, Page},
    limits::PATCH_BYTES,
    message::OpId,
};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::{
    brain::Brain,
    error::Result,
    ids::{JobId, SessionId},
    mask::mask,
    session::log::Entry,
    store::{
        Conn, jobs, sessions,
        watches::{self, Tail, Watched},
    },
    text::{Text, clip},
    worker,
};

const TAIL_BYTES: u64 = 8 << 10;
const MOST_COMMANDS: usize = 4;
const TICKETS_AT_ONCE: usize = 4;
const WHILE_WATCHED: Duration = Duration::from_millis(400);
const OTHERWISE: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(3);
const DIFF_PATIENCE: Duration = Duration::from_secs(25);
const BETWEEN_DIFFS_S: f64 = 2.0;

pub async fn run(brain: Arc<Brain>) {
    loop {
        let watched = async { watches::on(&mut *brain.db.conn().await?, brain.id).await };
        let watched = if brain.links.is_empty() { Vec::new() } else { watched.await.unwrap_or_default() };
        let pause = if watched.is_empty() { OTHERWISE } else { WHILE_WATCHED };
        let brain = &brain;
        let copying = stream::iter(watched).for_each_concurrent(TICKETS_AT_ONCE, async |ticket| {
            if let Err(error) = copy(brain, &ticket).await {
                tracing::debug!("the output of {} cannot be shown for now: {error}", ticket.ticket);
            }
        });
        copying.await;
        sleep(pause).await;
    }
}

async fn copy(brain: &Arc<Brain>, watched: &Watched) -> Result<()> {
    let mut conn = brain.db.conn().await?;
    let jobs = jobs::running(&mut conn, watched.ticket).await?;
    let mut commands = Vec::from_iter(jobs.into_iter().map(|job| (job.id, job.command)));
    for &session in &watched.sessions {
        commands.extend(open_command(&mut conn, session).await?);
    }
    drop(conn);
    commands.sort();
    commands.dedup_by_key(|(job, _)| *job);
    let mut tails = Vec::new();
    for (job, command) in commands.into_iter().rev().take(MOST_COMMANDS).rev() {
        let Some(end) = page(brain, watched, job, u64::MAX).await.filter(|end| end.exit.is_none()) else { continue };
        let last = page(brain, watched, job, end.total.saturating_sub(TAIL_BYTES)).await.unwrap_or(end);
        let text = worker::plain(&last.bytes[last.bytes.len().saturating_sub(TAIL_BYTES as usize)..]);
        let command = Text::from(clip(&command, 1000).into_owned()).into();
        tails.push(Tail { job, command, text, bytes: last.total });
    }
    let mut conn = brain.db.conn().await?;
    watches::set_output(&mut conn, watched.ticket, &tails).await?;
    if let Some(step) = watched.diff_step {
        // A large repository takes its time, which must hold up no output and pile up no requests.
        watches::set_diff(&mut conn, watched.ticket, None, DIFF_PATIENCE.as_secs_f64()).await?;
        tokio::spawn(copy_diff(brain.clone(), watched.clone(), step));
    }
    Ok(())
}

async fn copy_diff(brain: Arc<Brain>, watched: Watched, step: i64) -> Result<()> {
    let diff = match ask(&brain, &watched, Action::Diff, DIFF_PATIENCE).await {
        Some(Outcome::Content(diff)) => Some(Text::from(mask(&clip(&diff.text, 2 * PATCH_BYTES)).into_owned())),
        _ => None,
    };
    let taken = diff.as_deref().map(|diff| (diff, step));
    Ok(watches::set_diff(&mut *brain.db.conn().await?, watched.ticket, taken, BETWEEN_DIFFS_S).await?)
}

/// The command whose result a session is waiting for.
async fn open_command(conn: &mut Conn, session: SessionId) -> Result<Option<(JobId, String)>> {
    for (answered, row) in sessions::entries(conn, session, i64::MAX, 8).await?.iter().enumerate() {
        match Entry::decode(&row.body)? {
            Entry::Result(_) => {}
            Entry::Input(_) => break,
            Entry::Reply { reply, first_op } => {
                let call = reply.calls.get(answered).filter(|call| call.name == "bash");
                let arguments = call.and_then(|call| serde_json::from_str::<Value>(&call.arguments).ok());
                let command = arguments.as_ref().and_then(|arguments| arguments["command"].as_str());
                return Ok(command.map(|command| (JobId(first_op + answered as i64), command.into())));
            }
        }
    }
    Ok(None)
}

async fn page(brain: &Brain, watched: &Watched, job: JobId, offset: u64) -> Option<Page> {
    match ask(brain, watched, Action::Output { job: job.0 as u64, offset }, PATIENCE).await? {
        Outcome::Page(page) => Some(page),
        _ => None,
    }
}

async fn ask(brain: &Brain, watched: &Watched, action: Action, patience: Duration) -> Option<Outcome> {
    // A read is not journalled, so its number only has to differ from those of the ticket's own operations.
    static NUMBERS: AtomicU64 = AtomicU64::new(1 << 62);
    let op = OpId { workspace: watched.workspace, seq: NUMBERS.fetch_add(1, Ordering::Relaxed) };
    let link = brain.links.get(watched.machine)?;
    timeout(patience, link.run(op, action, false, false)).await.ok()?
}
