//! Slots. The brain keeps to the number on offer, and the hand does not rely on that.

use std::{rc::Rc, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::time::{Instant, timeout};

use super::{NOT_OPEN, Record, Workspace, still_offered};
use crate::{
    daemon::Daemon,
    git::Remote,
    home,
    policy::Policy,
    sandbox::{self, Plan, Sandbox, Site},
};

/// For the hand's own git scripts in a sandbox.
pub const SCRIPT_DEADLINE: Duration = Duration::from_secs(30 * 60);
/// How long a waking workspace waits for news of its remote, which it can do without.
const REFRESH_DEADLINE: Duration = Duration::from_secs(5);

/// While one is held, the workspace keeps its slot and its sandbox.
pub struct Lease {
    pub daemon: Rc<Daemon>,
    pub workspace: Rc<Workspace>,
}

impl Lease {
    /// Waits while the machine is paused, or while every slot is in use.
    pub async fn take(daemon: &Rc<Daemon>, workspace: &Rc<Workspace>) -> Self {
        daemon.until(|| (!daemon.policy().paused).then(|| Self::try_take(daemon, workspace))?).await
    }

    pub fn try_take(daemon: &Rc<Daemon>, workspace: &Rc<Workspace>) -> Option<Self> {
        if daemon.workspaces.is_closed.get() {
            return None;
        }
        if workspace.seat.get().is_none() {
            let mut seated = daemon.workspaces.seated();
            let excess = seated.len().saturating_sub(daemon.policy().slots as usize);
            seated.retain(|other| other.leases.get() == 0);
            seated.sort_by_key(|other| other.seat.get());
            seated.get(..excess)?.iter().for_each(|other| other.vacate());
            workspace.seat.set(Some(Instant::now()));
        }
        workspace.leases.update(|count| count + 1);
        Some(Self { daemon: daemon.clone(), workspace: workspace.clone() })
    }

    pub fn record(&self) -> Result<Rc<Record>> {
        self.workspace.record().context(NOT_OPEN)
    }

    /// The running sandbox of an open workspace, started now if there is none.
    pub async fn sandbox(&self) -> Result<Rc<Sandbox>> {
        ensure!(self.record()?.is_open, NOT_OPEN);
        self.sandbox_even_if_unopened().await
    }

    pub(super) async fn sandbox_even_if_unopened(&self) -> Result<Rc<Sandbox>> {
        let _starting = self.workspace.starting.lock().await;
        let (policy, record) = (self.daemon.policy(), self.record()?);
        still_offered(&policy, &record)?;
        if let Some((sandbox, started_under)) = &mut *self.workspace.sandbox.borrow_mut()
            && sandbox.is_alive()
        {
            if Rc::ptr_eq(started_under, &policy) || self.workspace.leases.get() > 1 {
                return Ok(sandbox.clone());
            }
            if self.plan(&policy, &record)? == sandbox.plan {
                *started_under = policy;
                return Ok(sandbox.clone());
            }
        }
        Box::pin(self.start(policy, &record)).await
    }

    fn plan(&self, policy: &Policy, record: &Record) -> Result<Plan> {
        let mirror = self.daemon.mirrors.of(&record.source);
        let site = Site { folder: &self.workspace.folder, repo_name: &record.repo, mirror: mirror.path() };
        Plan::prepare(&self.daemon.home, policy, &site)
    }

    async fn start(&self, policy: Rc<Policy>, record: &Record) -> Result<Rc<Sandbox>> {
        let workspace = &self.workspace;
        workspace.stop_sandbox("the machine's owner changed its policy").await;
        ensure!(!self.daemon.workspaces.is_closed.get(), "The hand is shutting down, and this did not start");
        if record.is_open {
            let _ = timeout(REFRESH_DEADLINE, self.fetch()).await;
        }
        if !record.has_clone {
            home::remove_tree(&workspace.folder.join("clone"))?;
        }
        let sandbox = sandbox::start(&policy, self.plan(&policy, record)?).await?;
        workspace.sandbox.replace(Some((sandbox.clone(), policy)));
        // Half set up, it must not serve the next operation.
        let mut unfinished = StopOnDrop(Some(sandbox.clone()));

        let mirror = sandbox.plan.mirror.to_string_lossy();
        if !record.has_clone {
            let start = record.pushed.as_ref().unwrap_or(&record.base_commit);
            let arguments = [&mirror, record.branch.as_str(), start, &record.credit];
            sandbox
                .script(include_str!("scripts/clone.sh"), &arguments, None, SCRIPT_DEADLINE)
                .await
                .context("Cloning failed")?;
            workspace.update(|record| record.has_clone = true)?;
        }
        // The model may have broken its clone, and needs a sandbox to mend it in.
        let _ = sandbox.script(include_str!("scripts/start.sh"), &[&mirror], None, SCRIPT_DEADLINE).await;
        unfinished.0 = None;
        Ok(sandbox)
    }

    /// Brings the mirror up to date.
    pub async fn fetch(&self) -> Result<Remote> {
        let (git, source) = (self.daemon.git(), self.record()?.source.clone());
        let remote = Remote::of(&git, &source).await?;
        self.daemon.mirrors.of(&source).fetch(&git, &remote).await?;
        Ok(remote)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.workspace.leases.update(|count| count - 1);
        self.workspace.seat.set(Some(Instant::now()));
        self.workspace.settle(&self.daemon);
    }
}

struct StopOnDrop(Option<Rc<Sandbox>>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.take().inspect(|sandbox| sandbox.begin_to_stop("its sandbox could not be set up"));
    }
}
