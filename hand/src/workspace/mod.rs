//! A ticket's place on this machine: a private clone and home, and a sandbox while there is work.

pub mod attach;
pub mod cleanup;
mod diff;
pub mod jobs;
mod lease;
pub mod mcp;
mod open;
mod output;
mod recipe;
mod record;
pub mod take_over;
mod wake;
mod warm;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    rc::Rc,
};

use anyhow::{Context, Result, ensure};
pub use diff::diff;
pub use lease::{Lease, SCRIPT_DEADLINE};
use manyhands_protocol::message::WorkspaceId;
pub use open::open;
pub use output::Output;
pub use recipe::Recipe;
pub use record::Record;
use tokio::{
    sync::{Mutex, Notify, watch},
    time::Instant,
};
pub use wake::Upstream;

use crate::{
    daemon::Daemon,
    home::Home,
    policy::{Policy, Repo},
    sandbox::{Backend, Sandbox},
};

const NOT_OPEN: &str = "This machine has no such workspace. It was never opened here, or its owner removed it";

/// The workspaces that are in use. The others are only folders.
#[derive(Default)]
pub struct Workspaces {
    loaded: RefCell<HashMap<WorkspaceId, Rc<Workspace>>>,
    is_closed: Cell<bool>,
    warm: warm::Warm,
    vacated: Notify,
}

pub struct Workspace {
    pub id: WorkspaceId,
    pub folder: PathBuf,
    record: RefCell<Option<Rc<Record>>>,
    /// The numbers of operations that have no outcome yet.
    in_flight: RefCell<Vec<u64>>,
    jobs: RefCell<BTreeMap<u64, Rc<jobs::Job>>>,
    halted: watch::Sender<Option<u64>>,
    /// With the policy that it was started under.
    sandbox: RefCell<Option<(Rc<Sandbox>, Rc<Policy>)>>,
    /// Held while the clone or the sandbox is made.
    starting: Mutex<()>,
    /// Held by an `Open`, a `Deliver` or a checkpoint.
    pub exclusive: Mutex<()>,
    /// Since when it has held its slot unused, or when it took the slot.
    seat: Cell<Option<Instant>>,
    leases: Cell<usize>,
    visits: Cell<usize>,
    wants_rest: Cell<bool>,
}

/// Keeps a workspace loaded, so that there is never a second copy of its state.
pub struct Visit {
    daemon: Rc<Daemon>,
    workspace: Rc<Workspace>,
}

impl std::ops::Deref for Visit {
    type Target = Rc<Workspace>;

    fn deref(&self) -> &Rc<Workspace> {
        &self.workspace
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.workspace.visits.update(|count| count - 1);
        self.workspace.settle(&self.daemon);
    }
}

pub fn offered<'a>(policy: &'a Policy, name: &str) -> Result<&'a Repo> {
    let shown = || name[..name.floor_char_boundary(200)].escape_debug();
    policy.repos.get(name).with_context(|| format!("This machine does not offer a repository named `{}`", shown()))
}

/// The policy's entry for a workspace's repository.
pub fn still_offered<'a>(policy: &'a Policy, record: &Record) -> Result<&'a Repo> {
    let repo = policy.repos.get(&record.repo).filter(|repo| repo.source == record.source);
    repo.with_context(|| {
        format!("The owner of this machine no longer offers `{}`. The workspace's files are kept", record.repo)
    })
}

impl Workspaces {
    pub fn loaded(&self, id: WorkspaceId) -> Option<Rc<Workspace>> {
        self.loaded.borrow().get(&id).cloned()
    }

    pub fn get(&self, home: &Home, id: WorkspaceId, may_be_new: bool) -> Result<Rc<Workspace>> {
        if let Some(workspace) = self.loaded(id) {
            return Ok(workspace);
        }
        let folder = home.workspace(id);
        let record = Record::load(&folder)?;
        ensure!(may_be_new || record.is_some(), NOT_OPEN);
        let workspace = Rc::new(Workspace {
            id,
            folder,
            record: record.map(Rc::new).into(),
            in_flight: RefCell::default(),
            jobs: RefCell::default(),
            halted: watch::Sender::new(None),
            sandbox: RefCell::default(),
            starting: Mutex::default(),
            exclusive: Mutex::default(),
            seat: Cell::default(),
            leases: Cell::default(),
            visits: Cell::default(),
            wants_rest: Cell::default(),
        });
        self.loaded.borrow_mut().insert(id, workspace.clone());
        Ok(workspace)
    }

    /// For the hand's own business with a workspace.
    pub fn visit(&self, daemon: &Rc<Daemon>, id: WorkspaceId) -> Result<Visit> {
        let workspace = self.get(&daemon.home, id, false)?;
        workspace.visits.update(|count| count + 1);
        Ok(Visit { daemon: daemon.clone(), workspace })
    }

    pub fn in_flight(&self) -> usize {
        self.loaded.borrow().values().map(|workspace| workspace.in_flight.borrow().len()).sum()
    }

    /// Those that hold a slot.
    pub fn seated(&self) -> Vec<Rc<Workspace>> {
        self.loaded.borrow().values().filter(|workspace| workspace.seat.get().is_some()).cloned().collect()
    }

    pub fn rest(&self, daemon: &Daemon, id: WorkspaceId) {
        if let Some(workspace) = self.loaded(id) {
            workspace.wants_rest.set(true);
            workspace.settle(daemon);
        }
    }

    /// No workspace gets a slot or a sandbox after this.
    pub fn close(&self) {
        self.is_closed.set(true);
    }

    /// Stops at once what a new policy forbids. Other changes wait until a sandbox is between commands.
    pub fn enforce(&self, policy: &Policy) {
        for workspace in self.seated() {
            let is_offered = workspace.record().is_none_or(|record| still_offered(policy, &record).is_ok());
            if let Some(sandbox) = workspace.live_sandbox()
                && (!is_offered || (policy.sandbox && sandbox.plan.backend == Backend::Unconfined))
            {
                sandbox.begin_to_stop("the machine's owner changed its policy");
            }
        }
    }
}

impl Workspace {
    pub fn record(&self) -> Option<Rc<Record>> {
        self.record.borrow().clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut Record)) -> Result<Rc<Record>> {
        let mut record = self.record().as_deref().cloned().unwrap_or_default();
        change(&mut record);
        record.save(&self.folder)?;
        Ok(self.record.borrow_mut().insert(Rc::new(record)).clone())
    }

    /// Somebody who only watches a command's output does not keep a sandbox from its rest.
    pub fn begin(&self, seq: u64, is_work: bool) {
        self.wants_rest.update(|wants| wants && !is_work);
        self.in_flight.borrow_mut().push(seq);
    }

    pub fn end(&self, daemon: &Daemon, seq: u64) {
        let position = self.in_flight.borrow().iter().position(|other| *other == seq);
        position.map(|position| self.in_flight.borrow_mut().swap_remove(position));
        self.settle(daemon);
    }

    /// Gives up what an idle workspace does not need.
    fn settle(&self, daemon: &Daemon) {
        if self.is_idle() && self.wants_rest.get() {
            self.vacate(daemon);
        }
        // One stays loaded while its sandbox exits, so that the next sandbox waits for that.
        daemon.workspaces.loaded.borrow_mut().retain(|_, other| {
            other.seat.get().is_some()
                || !other.is_idle()
                || other.visits.get() > 0
                || other.sandbox.borrow().as_ref().is_some_and(|(it, _)| !it.is_gone())
        });
        daemon.changed.notify_waiters();
    }

    pub fn has_operation(&self) -> bool {
        !self.in_flight.borrow().is_empty()
    }

    fn is_idle(&self) -> bool {
        self.leases.get() == 0 && self.in_flight.borrow().is_empty()
    }

    fn vacate(&self, daemon: &Daemon) {
        self.live_sandbox().inspect(|sandbox| sandbox.begin_to_stop("its sandbox went to rest"));
        if self.seat.take().is_some() {
            self.note_use();
            daemon.workspaces.vacated.notify_one();
        }
        self.jobs.take();
    }

    pub fn live_sandbox(&self) -> Option<Rc<Sandbox>> {
        self.sandbox.borrow().as_ref().map(|(sandbox, _)| sandbox.clone()).filter(|sandbox| sandbox.is_alive())
    }

    pub async fn stop_sandbox(&self, why: &str) {
        let sandbox = self.sandbox.borrow().clone();
        if let Some((sandbox, _)) = sandbox {
            sandbox.stop(why).await;
        }
    }

    pub fn has_running_job(&self) -> bool {
        self.jobs.borrow().values().any(|job| job.is_running())
    }

    pub fn mark_halted(&self, seq: u64) {
        self.wants_rest.set(
            self.wants_rest.get()
                || self.in_flight.borrow().iter().all(|other| *other <= seq)
                    && self.jobs.borrow().keys().all(|other| *other <= seq),
        );
        self.halted.send_modify(|last| *last = (*last).max(Some(seq)));
    }

    async fn halted(&self, seq: u64) {
        let _ = self.halted.subscribe().wait_for(|last| Some(seq) <= *last).await;
    }

    /// Drops the work if its operation is halted.
    pub async fn unless_halted<T>(&self, seq: u64, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.halted(seq) => None,
            done = work => Some(done),
        }
    }

    /// Returns when nothing of the operations up to `last` is left.
    pub async fn finish_halting(&self, daemon: &Daemon, last: u64) {
        let is_quiet = || {
            self.in_flight.borrow().iter().all(|seq| *seq > last)
                && self.jobs.borrow().range(..=last).all(|(_, job)| !job.is_running())
        };
        daemon.until(|| is_quiet().then_some(())).await;
        if self.leases.get() == 0 {
            self.vacate(daemon);
            self.stop_sandbox("the ticket was stopped").await;
            self.settle(daemon);
        } else if let Some(sandbox) = self.live_sandbox() {
            sandbox.end_operations(0..=last).await;
        }
    }
}
