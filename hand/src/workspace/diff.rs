//! Work in progress, for somebody who looks at its ticket.

use std::{rc::Rc, time::Duration};

use anyhow::{Context, Result, ensure};
use manyhands_protocol::{
    action::{Content, Exit},
    limits::PATCH_BYTES,
};

use super::{Lease, Record, Workspace, still_offered};
use crate::{daemon::Daemon, sandbox::Sandbox};

const DEADLINE: Duration = Duration::from_secs(20);

pub async fn diff(daemon: &Rc<Daemon>, workspace: &Rc<Workspace>) -> Result<Content> {
    let (policy, was_resting) = (daemon.policy(), workspace.seat.get().is_none());
    ensure!(!policy.paused, "This machine is paused");
    let lease = Lease::try_take(daemon, workspace).context("Every slot is in use")?;
    if was_resting {
        daemon.workspaces.rest(daemon, workspace.id);
    }
    let starting = workspace.starting.lock().await;
    let record = lease.record()?;
    still_offered(&policy, &record)?;
    if !(record.is_open && record.has_clone) {
        return Ok(Content::default());
    }
    if let Some(sandbox) = workspace.live_sandbox() {
        drop(starting);
        return compare(&sandbox, &record).await;
    }
    // Waking the workspace would fetch and start its services, and a look must set nothing off.
    workspace.stop_sandbox("its sandbox went to rest").await;
    let sandbox = lease.upstream().await?.recipe.start_sandbox(&daemon.home, &policy, &workspace.folder).await?;
    let compared = compare(&sandbox, &record).await;
    sandbox.stop("its diff was taken").await;
    compared
}

async fn compare(sandbox: &Rc<Sandbox>, record: &Record) -> Result<Content> {
    let pushed = record.pushed.as_deref().unwrap_or_default();
    let arguments = [&record.base_branch, &record.base_commit, pushed, &PATCH_BYTES.to_string()];
    let script = include_str!("scripts/diff.sh");
    let (exit, text) = sandbox.run_keeping(2 * PATCH_BYTES, script, &arguments, None, DEADLINE).await?;
    ensure!(exit == Exit::Code(0), "git could not compare the files");
    Ok(Content { text, images: Vec::new() })
}
