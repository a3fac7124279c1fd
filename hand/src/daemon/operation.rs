//! The life of one operation: admit it, journal it, perform it, answer.

use std::{panic::AssertUnwindSafe, rc::Rc};

use anyhow::{Result, bail, ensure};
use futures_util::FutureExt;
use manyhands_protocol::{
    action::{Action, Outcome},
    limits::ACTION_TEXT_BYTES,
    message::{FromHand, OpId},
};
use tokio::task::spawn_local;

use super::Daemon;
use crate::{
    audit,
    delivery::{self, checkpoint},
    guides,
    journal::{Admission, Digest, Entry},
    sandbox::channel::{Reply, Request},
    workspace::{self, Lease, Workspace, jobs},
};

const MOST_IN_FLIGHT: usize = 512;
const MOST_WORKSPACES: usize = 100_000;

pub const INTERRUPTED: &str = "The hand stopped while this was under way, so it may have happened fully, in part or not \
    at all. It no longer runs and was not run again. The workspace's files survived: look at them before you repeat \
    it. A delivery is always safe to repeat.";
const JOURNAL_LOST: &str = "The hand has lost its record of this operation, so it may or may not have happened. It was \
    not run again. Look at the workspace before you repeat it.";
const HALTED: &str = "The ticket was stopped before this started.";

pub fn receive(daemon: &Rc<Daemon>, op: OpId, action: Action, again: bool) {
    let digest = action.has_effects().then(|| Digest::of(&action));
    let refuse = |outcome| daemon.outlet.send(FromHand::Done { op, outcome });
    match digest.map_or(Admission::Start, |digest| admit(daemon, op, digest, again, &action)) {
        Admission::Answer(Outcome::Ahead) => refuse(Outcome::Ahead),
        Admission::Answer(outcome) => {
            daemon.outlet.expect(op);
            daemon.outlet.answer(op, outcome);
            daemon.send_job_end(op);
        }
        Admission::Doubt => refuse(Outcome::Unknown(JOURNAL_LOST.into())),
        Admission::Wait => daemon.outlet.expect(op),
        Admission::Start => match find_workspace(daemon, op, &action) {
            Err(error) => refuse(failed(error)),
            Ok(workspace) => {
                daemon.outlet.expect(op);
                if let Some(digest) = digest {
                    daemon.admitted.borrow_mut().insert(op, digest);
                }
                workspace.begin(op.seq, !matches!(action, Action::Output { .. } | Action::Diff));
                spawn_local(run(daemon.clone(), workspace, op, digest, action));
            }
        },
    }
}

fn admit(daemon: &Daemon, op: OpId, digest: Digest, again: bool, action: &Action) -> Admission {
    match daemon.admitted.borrow().get(&op) {
        Some(seen) if again && *seen == digest => Admission::Wait,
        Some(_) => Admission::Answer(Outcome::Ahead),
        None => match daemon.journal.ledger().admit(op, digest, again) {
            // Opening twice is harmless, and a workspace that is new to the journal has no entries to vouch for it.
            Admission::Doubt if matches!(action, Action::Open(_)) => Admission::Start,
            admission => admission,
        },
    }
}

fn find_workspace(daemon: &Daemon, op: OpId, action: &Action) -> Result<Rc<Workspace>> {
    ensure!(
        daemon.workspaces.in_flight() < MOST_IN_FLIGHT,
        "This machine already has {MOST_IN_FLIGHT} operations under way"
    );
    ensure!(
        text_bytes(action) <= ACTION_TEXT_BYTES,
        "That is over {} MiB of text. Split it up",
        ACTION_TEXT_BYTES >> 20
    );
    if let Action::Open(open) = action {
        workspace::offered(&daemon.policy(), &open.repo)?;
        ensure!(has_room(daemon, op), "This machine has {MOST_WORKSPACES} workspaces. Its owner must remove some");
    }
    daemon.workspaces.get(&daemon.home, op.workspace, matches!(action, Action::Open(_)))
}

fn has_room(daemon: &Daemon, op: OpId) -> bool {
    let ledger = daemon.journal.ledger();
    ledger.knows(op.workspace) || ledger.workspaces().len() < MOST_WORKSPACES
}

fn text_bytes(action: &Action) -> usize {
    match action {
        Action::Bash { command: text, .. } | Action::Input { text, .. } | Action::Write { content: text, .. } => {
            text.len()
        }
        Action::Edit { old, new, .. } => old.len() + new.len(),
        Action::Mcp(call) => [&call.server, &call.tool, &call.arguments].into_iter().flatten().map(String::len).sum(),
        _ => 0,
    }
}

fn failed(error: anyhow::Error) -> Outcome {
    let mut text = format!("{error:#}");
    text.truncate(text.floor_char_boundary(32 << 10));
    Outcome::Failed(text)
}

async fn run(daemon: Rc<Daemon>, workspace: Rc<Workspace>, op: OpId, digest: Option<Digest>, action: Action) {
    let performed = AssertUnwindSafe(perform(&daemon, &workspace, op, digest, action)).catch_unwind().await;
    let outcome = match performed {
        Ok(result) => result.unwrap_or_else(failed),
        Err(_) => Outcome::Unknown("The hand met a fault of its own, so this may or may not have happened.".into()),
    };
    if let Some(digest) = digest {
        daemon.journal.note(Entry::Answered(op, digest, outcome.clone()));
        daemon.admitted.borrow_mut().remove(&op);
        // Once the brain knows of a job it waits for the end, which the hand must then remember to send.
        if matches!(outcome, Outcome::Running(_)) {
            let _ = daemon.journal.sync();
        }
    }
    daemon.outlet.answer(op, outcome);
    if digest.is_some() {
        checkpoint::schedule(&daemon, &workspace);
    }
    workspace.end(&daemon, op.seq);
}

async fn perform(
    daemon: &Rc<Daemon>,
    workspace: &Rc<Workspace>,
    op: OpId,
    digest: Option<Digest>,
    action: Action,
) -> Result<Outcome> {
    ensure!(digest.is_none() || !daemon.journal.ledger().is_halted(op), HALTED);
    daemon.proxy.vault.redactor().refuse_marks(&action)?;
    let deed = audit::deed(&action);
    // Waiting comes before the journal, so that an operation that a crash finds waiting has plainly never started.
    let begin = async || {
        let Some(digest) = digest else { return Ok(()) };

        if !daemon.journal.ledger().is_trusted(op) {
            daemon.journal.note(Entry::Trusted(op));
        }
        daemon.journal.note(Entry::Started(op, digest));
        daemon.journal.sync_together().await?;
        ensure!(!daemon.journal.ledger().is_halted(op), HALTED);
        match deed.as_ref().zip(workspace.record()) {
            Some(((kind, text), record)) => daemon.proxy.log.record(&record.actor(), *kind, text),
            None => Ok(()),
        }
    };
    let enter = async |must_be_open: bool| {
        let entered = async {
            if let Some(why) = &*daemon.sandbox_fault.borrow() {
                bail!("This machine takes no work: {why}");
            }
            let lease = Lease::take(daemon, workspace).await;
            if must_be_open {
                lease.sandbox().await?;
            }
            Ok(lease)
        };
        let Some(lease) = workspace.unless_halted(op.seq, entered).await else { bail!(HALTED) };
        let lease = lease?;
        begin().await?;
        Ok(lease)
    };
    let use_file = async |request| {
        Ok(match enter(true).await?.sandbox().await?.ask(request).await? {
            Some(Reply::Lines(lines)) if digest.is_none() => Outcome::Lines(lines),
            Some(Reply::Content(content)) if digest.is_none() => Outcome::Content(content),
            Some(Reply::Edited(line)) => Outcome::Edited { line },
            Some(Reply::Written(created)) => Outcome::Written { created },
            _ => {
                Outcome::Unknown("The sandbox went away before it answered. Read the file to see how it stands.".into())
            }
        })
    };

    match action {
        Action::Read { path, first_line, max_lines } => use_file(Request::Read { path, first_line, max_lines }).await,
        Action::Edit { path, old, new } => use_file(Request::Edit { path, old, new }).await,
        Action::Write { path, content } => use_file(Request::Write { path, content }).await,
        Action::Bash { command, terminal, patience_ms, timeout_s } => {
            jobs::bash(enter(true).await?, op, jobs::Command { script: command, terminal, patience_ms, timeout_s })
                .await
        }
        Action::ReadDefault { path } => {
            let record = enter(true).await?.record()?;
            Box::pin(guides::read(daemon, &record, &path)).await.map(Outcome::Content)
        }
        Action::Mcp(call) => {
            let lease = enter(true).await?;
            let outcome = workspace.unless_halted(op.seq, Box::pin(workspace::mcp::use_server(&lease, call))).await;
            outcome.unwrap_or(Ok(Outcome::Unknown("The ticket was stopped while the tool ran.".into())))
        }
        Action::Output { job, offset } => jobs::page(daemon, workspace, job, offset),
        Action::Diff => Box::pin(workspace::diff(daemon, workspace)).await.map(Outcome::Content),
        Action::Input { job, text } => {
            begin().await?;
            jobs::input(workspace, job, text).await
        }
        Action::Kill { job } => {
            begin().await?;
            jobs::kill(daemon, workspace, job).await
        }
        Action::Open(open) => {
            let lease = enter(false).await?;
            let opened = workspace.unless_halted(op.seq, Box::pin(workspace::open(&lease, open))).await;
            opened
                .unwrap_or_else(|| bail!("The ticket was stopped while its workspace was being made."))
                .map(Outcome::Opened)
        }
        Action::Deliver { title, body, bounds, trial } => {
            let lease = enter(true).await?;
            let delivery = Box::pin(delivery::deliver(&lease, op.seq, &title, &body, &bounds, &trial));
            match workspace.unless_halted(op.seq, delivery).await {
                Some(outcome) => outcome,
                None => Ok(Outcome::Unknown(
                    "The ticket was stopped during delivery, which may or may not have pushed. It is safe to repeat."
                        .into(),
                )),
            }
        }
    }
}

pub fn halt(daemon: &Rc<Daemon>, op: OpId) {
    if has_room(daemon, op) {
        daemon.journal.note(Entry::Halted(op));
    }
    let workspace = daemon.workspaces.loaded(op.workspace);
    workspace.iter().for_each(|workspace| workspace.mark_halted(op.seq));
    let daemon = daemon.clone();
    spawn_local(async move {
        if let Some(workspace) = workspace {
            workspace.finish_halting(&daemon, op.seq).await;
        }
        if let Err(error) = daemon.journal.sync_together().await {
            tracing::error!("{error:#}");
        }
        if op.seq == OpId::ALL {
            checkpoint::send_last(&daemon, op.workspace).await;
        }
        daemon.outlet.send(FromHand::Halted(op));
    });
}
