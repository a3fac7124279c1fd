//! Slots. The brain keeps to the number on offer, and the hand does not rely on that.

use std::{rc::Rc, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::time::Instant;

use super::{NOT_OPEN, Record, Workspace, still_offered};
use crate::{
    daemon::Daemon,
    policy::Policy,
    sandbox::{Plan, Sandbox, Site},
};

/// For the hand's own git scripts in a sandbox.
pub const SCRIPT_DEADLINE: Duration = Duration::from_secs(30 * 60);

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
            seated.get(..excess)?.iter().for_each(|other| other.vacate(daemon));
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
        Box::pin(self.wake(policy, &record)).await.inspect_err(|_| self.daemon.suspicion.notify_one())
    }

    fn plan(&self, policy: &Policy, record: &Record) -> Result<Plan> {
        let mirror = self.daemon.mirrors.of(&record.source);
        let site = Site { folder: &self.workspace.folder, repo_name: &record.repo, mirror: mirror.path() };
        Plan::prepare(&self.daemon.home, policy, &site)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.workspace.leases.update(|count| count - 1);
        self.workspace.seat.set(Some(Instant::now()));
        self.workspace.settle(&self.daemon);
    }
}
