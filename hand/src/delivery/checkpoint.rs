//! Copies of unpushed work for the brain to keep, so that a ticket can move while this machine sleeps. They leave as a
//! delivery does, through a staging repository and the scan for secrets, and only where the policy allows them.

use std::{cell::RefCell, collections::HashMap, rc::Rc, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use manyhands_protocol::{
    action::Checkpoint,
    limits::CHECKPOINT_BYTES,
    message::{FromHand, OpId, WorkspaceId},
};
use tokio::{
    io::AsyncReadExt,
    task::spawn_local,
    time::{sleep, timeout},
};

use super::{commit_named, inspect::Candidate, lfs, scan, staging::Staging};
use crate::{
    daemon::Daemon,
    sandbox::{Sandbox, channel::Request},
    workspace::{Lease, SCRIPT_DEADLINE, Workspace, still_offered},
};

/// Changes that come this close together go into one checkpoint.
const GATHER: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(60);
/// Before compression.
const LARGEST_CHANGES_KB: usize = 8 * (CHECKPOINT_BYTES >> 10);
/// No halt reaches this number, so a checkpoint can follow one.
const UNHALTED: u64 = u64::MAX;

type Taken = Result<Checkpoint, String>;

#[derive(Default)]
pub struct Checkpoints(RefCell<HashMap<WorkspaceId, State>>);

#[derive(Default)]
struct State {
    is_gathering: bool,
    is_final: bool,
    /// The snapshot that was last looked at, whether it could go or not.
    examined: Option<String>,
    number: u64,
    unreleased: Option<Taken>,
}

impl Checkpoints {
    fn with<T>(&self, id: WorkspaceId, change: impl FnOnce(&mut State) -> T) -> T {
        change(self.0.borrow_mut().entry(id).or_default())
    }

    pub fn unreleased(&self) -> Vec<FromHand> {
        let frame = |(&workspace, state): (&WorkspaceId, &State)| {
            Some(FromHand::Checkpoint { op: OpId { workspace, seq: state.number }, taken: state.unreleased.clone()? })
        };
        self.0.borrow().iter().filter_map(frame).collect()
    }

    pub fn release(&self, op: OpId) {
        if let Some(state) = self.0.borrow_mut().get_mut(&op.workspace).filter(|state| state.number == op.seq) {
            state.unreleased = None;
        }
    }
}

fn is_allowed(daemon: &Daemon, workspace: &Workspace) -> bool {
    let record = workspace.record().filter(|record| record.is_open && record.has_clone);
    record.is_some_and(|record| still_offered(&daemon.policy(), &record).is_ok_and(|repo| repo.checkpoints))
}

/// The workspace's files may have changed.
pub fn schedule(daemon: &Rc<Daemon>, workspace: &Rc<Workspace>) {
    if !is_allowed(daemon, workspace) || daemon.checkpoints.with(workspace.id, |state| state.is_gathering) {
        return;
    }
    let Some(lease) = Lease::try_take(daemon, workspace) else { return };
    daemon.checkpoints.with(workspace.id, |state| state.is_gathering = true);
    spawn_local(async move {
        sleep(GATHER).await;
        lease.daemon.until(|| (!lease.workspace.has_operation()).then_some(())).await;
        let _exclusive = lease.workspace.exclusive.lock().await;
        lease.daemon.checkpoints.with(lease.workspace.id, |state| state.is_gathering = false);
        send(&lease).await;
    });
}

/// For a ticket that has moved away.
pub async fn send_last(daemon: &Rc<Daemon>, id: WorkspaceId) {
    let Some(workspace) = daemon.workspaces.visit(daemon, id).ok().filter(|it| is_allowed(daemon, it)) else { return };
    let _exclusive = workspace.exclusive.lock().await;
    if !daemon.checkpoints.with(id, |state| std::mem::replace(&mut state.is_final, true))
        && let Ok(lease) = timeout(DEADLINE / 2, Lease::take(daemon, &workspace)).await
    {
        send(&lease).await;
    }
    daemon.workspaces.rest(daemon, id);
}

async fn send(lease: &Lease) {
    let (daemon, workspace) = (&lease.daemon, lease.workspace.id);
    if !is_allowed(daemon, &lease.workspace) {
        return;
    }
    let taken = timeout(DEADLINE, Box::pin(take(lease))).await.context("Taking a checkpoint was too slow").flatten();
    let Some(taken) = taken.map_err(|error| format!("{error:#}")).transpose() else { return };
    let seq = daemon.checkpoints.with(workspace, |state| {
        (state.number, state.unreleased) = (state.number + 1, Some(taken.clone()));
        state.number
    });
    daemon.outlet.send(FromHand::Checkpoint { op: OpId { workspace, seq }, taken });
}

/// None if nothing has changed since the last one, or if it must be tried again.
async fn take(lease: &Lease) -> Result<Option<Checkpoint>> {
    let (daemon, workspace) = (&lease.daemon, &lease.workspace);
    let last_operation = || daemon.journal.ledger().last_seen(workspace.id);
    let (was_busy, last) = (workspace.has_operation(), last_operation());
    let (record, sandbox) = (lease.record()?, lease.sandbox().await?);
    let before = daemon.checkpoints.with(workspace.id, |state| state.examined.take());
    let said = sandbox.script(include_str!("snapshot.sh"), &[&LARGEST_CHANGES_KB.to_string()], None, DEADLINE).await;
    // Files that an operation was in the middle of changing never stood like that between two steps.
    if was_busy || last != last_operation() {
        schedule(daemon, workspace);
        return Ok(None);
    }
    let said = said?;
    let head = commit_named(&said)?;
    let note_examined = || daemon.checkpoints.with(lease.workspace.id, |state| state.examined = Some(head.into()));
    if before.as_deref() == Some(head) {
        note_examined();
        return Ok(None);
    }

    let upstream = lease.upstream().await?;
    let mirror = &upstream.recipe.mirror;
    let known = Vec::from_iter([upstream.recipe.base.as_str()].into_iter().chain(upstream.tip.as_deref()));
    let staging = Staging::new(&daemon.home, &daemon.git(), mirror).await?;
    staging.import(&sandbox, UNHALTED, head, &known).await?;
    let large_files = lfs::import(&staging, mirror, &sandbox, UNHALTED, head, &known).await?;
    note_examined();
    ensure!(large_files.is_empty(), "A checkpoint cannot hold new Git LFS files");
    let (policy, vault) = (daemon.policy(), &daemon.proxy.vault);
    vault.learn(&policy, &record.repo).await;
    let candidate = Candidate { git: &staging.git, head, known: &known, changes: &[], large_files: &[] };
    let scanned = scan::refuse_secrets(&candidate, &vault.detector(&policy, &record.repo)).await;
    ensure!(scanned.is_ok(), "The unpushed work holds a secret, or could not be scanned for one");
    Ok(Some(Checkpoint { commit: head.into(), pack: pack(&staging, head, &known).await?.into() }))
}

/// Made by the daemon, so that it holds only what was scanned.
async fn pack(staging: &Staging, head: &str, known: &[&str]) -> Result<Vec<u8>> {
    let revisions = staging.folder.path().join("revisions");
    std::fs::write(&revisions, format!("{head}\n^{}\n", known.join("\n^")))?;
    let mut command = staging.git.command(&["pack-objects", "--quiet", "--revs", "--stdout"]);
    let mut child = command.stdin(std::fs::File::open(revisions)?).kill_on_drop(true).spawn()?;
    let mut pack = Vec::new();
    child.stdout.take().expect("it is piped").take(CHECKPOINT_BYTES as u64 + 1).read_to_end(&mut pack).await?;
    ensure!(pack.len() <= CHECKPOINT_BYTES, "The unpushed work is over {} MiB, compressed", CHECKPOINT_BYTES >> 20);
    ensure!(child.wait().await?.success(), "The unpushed work could not be packed");
    Ok(pack)
}

/// Only git in the sandbox reads what another machine has made.
pub async fn restore(sandbox: &Rc<Sandbox>, checkpoint: &Checkpoint) -> Result<()> {
    const FILE: &str = ".git/checkpoint.base64";
    ensure!(checkpoint.is_sound(), "It is malformed");
    sandbox.ask(Request::Write { path: FILE.into(), content: BASE64_STANDARD.encode(&checkpoint.pack) }).await?;
    sandbox.script(include_str!("restore.sh"), &[FILE, &checkpoint.commit], None, SCRIPT_DEADLINE).await.map(drop)
}
