//! The daemon: it holds the key, the policy and the mirrors, and runs nothing that a model or a repository wrote.

pub mod control;
mod operation;
mod outlet;

use std::{cell::RefCell, collections::HashMap, env::consts, rc::Rc, time::Duration};

use anyhow::Result;
use futures_util::future::join_all;
use manyhands_protocol::{
    action::{Finished, Outcome},
    message::{FromHand, Offer, OpId, ToHand, WorkspaceId},
};
use outlet::Outlet;
use tokio::{
    sync::{Mutex, Notify, mpsc::UnboundedReceiver},
    task::spawn_local,
    time::sleep,
};

use crate::{
    delivery::checkpoint::Checkpoints,
    git::{Git, Mirrors},
    home::{self, Home},
    journal::{Digest, Entry, Journal},
    link,
    policy::{Policy, Watch},
    proxy::Proxy,
    sandbox,
    workspace::{Output, Workspaces},
};

/// How often a sandbox that does not work is tried again, so that fixing it needs no restart.
const PROBE_AGAIN: Duration = Duration::from_secs(15);

pub struct Daemon {
    pub home: Home,
    pub journal: Journal,
    pub outlet: Outlet,
    pub mirrors: Mirrors,
    pub workspaces: Workspaces,
    pub checkpoints: Checkpoints,
    pub link: RefCell<link::State>,
    /// It holds the policy that is in force.
    pub proxy: Rc<Proxy>,
    /// Held from reading the policy to adopting it, so that an older one cannot overtake a newer.
    reloading: Mutex<()>,
    sandbox_fault: RefCell<Option<String>>,
    remotes: RefCell<std::collections::BTreeMap<String, String>>,
    /// Operations with effects that were admitted and have no outcome. They may still wait for a slot.
    admitted: RefCell<HashMap<OpId, Digest>>,
    /// Signalled when the policy changes, a slot may be free, or an operation ends.
    pub changed: Notify,
    /// Signalled when a sandbox did not start, which may mean that none can.
    pub suspicion: Notify,
}

impl Daemon {
    pub async fn start(home: Home) -> Result<Rc<Self>> {
        let _ = home::remove_tree(&home.scratch_root());
        let watch = Watch::start(&home)?;
        let proxy = Proxy::new(&home, Rc::new(Policy::load(&home)?));
        let daemon = Rc::new(Self {
            journal: Journal::open(&home)?,
            outlet: Outlet::new(proxy.vault.clone()),
            proxy,
            reloading: Mutex::default(),
            mirrors: Mirrors::new(home.mirrors()),
            workspaces: Workspaces::default(),
            checkpoints: Checkpoints::default(),
            link: link::State::Connecting.into(),
            sandbox_fault: RefCell::default(),
            remotes: RefCell::default(),
            admitted: RefCell::default(),
            changed: Notify::new(),
            suspicion: Notify::new(),
            home,
        });
        daemon.settle_interrupted_work();
        daemon.adopt(daemon.policy(), true).await;
        spawn_local(daemon.clone().follow_policy(watch));
        Ok(daemon)
    }

    /// Whatever ran when the last daemon died has died with it.
    fn settle_interrupted_work(&self) {
        let (unanswered, jobs) = (self.journal.ledger().unanswered(), self.journal.ledger().unended_jobs());
        for (op, digest) in unanswered {
            let outcome = match Output::recover(&self.home, op) {
                Some(output) => Outcome::Finished(output.finished()),
                None => Outcome::Unknown(operation::INTERRUPTED.into()),
            };
            self.journal.note(Entry::Answered(op, digest, outcome));
        }
        let known: Vec<_> = self.journal.ledger().workspaces().collect();
        let removed = known.into_iter().filter(|id| !self.home.workspace(*id).exists());
        for op in jobs {
            let end = Output::recover(&self.home, op).unwrap_or_default().finished();
            self.journal.note(Entry::JobEnded(op, end));
        }
        removed.for_each(|id| self.journal.note(Entry::Forgotten(id)));
    }

    pub fn policy(&self) -> Rc<Policy> {
        self.proxy.policy()
    }

    pub fn git(&self) -> Git {
        Git::new(&self.policy())
    }

    async fn follow_policy(self: Rc<Self>, watch: Watch) {
        loop {
            let is_faulty = self.sandbox_fault.borrow().is_some();
            let is_edited = tokio::select! {
                () = watch.touched() => true,
                () = self.suspicion.notified() => false,
                () = sleep(PROBE_AGAIN), if is_faulty => false,
            };
            if !is_edited {
                let _reloading = self.reloading.lock().await;
                self.adopt(self.policy(), true).await;
                continue;
            }
            watch.settled().await;
            match self.reload().await {
                Ok(()) => tracing::info!("Reloaded the policy"),
                Err(error) => tracing::warn!("Keeping the last good policy, because {error:#}"),
            }
        }
    }

    async fn reload(&self) -> Result<()> {
        let _reloading = self.reloading.lock().await;
        let policy = Policy::load(&self.home)?;
        let must_probe = policy.sandbox != self.policy().sandbox || self.sandbox_fault.borrow().is_some();
        self.adopt(Rc::new(policy), must_probe).await;
        Ok(())
    }

    async fn adopt(&self, policy: Rc<Policy>, must_probe: bool) {
        let remotes = policy.remotes().await;
        let before = self.offer();
        if must_probe {
            let fault = sandbox::probe(&self.home, &policy).await.err().map(|error| format!("{error:#}"));
            match &fault {
                Some(why) if fault != *self.sandbox_fault.borrow() => tracing::error!("Taking no work: {why}"),
                None if !policy.sandbox => tracing::warn!("The sandbox is off: commands run with all your rights"),
                _ => {}
            }
            self.sandbox_fault.replace(fault);
        }
        self.remotes.replace(remotes);
        self.proxy.adopt(policy);
        self.workspaces.enforce(&self.policy());
        self.changed.notify_waiters();
        if self.offer() != before {
            self.outlet.send(FromHand::Offer(self.offer()));
        }
    }

    pub fn offer(&self) -> Offer {
        let policy = self.policy();
        let paused = || policy.paused.then(|| "its owner paused it; `hand resume` ends the pause".into());
        Offer {
            repos: policy.repos.keys().cloned().collect(),
            remotes: self.remotes.borrow().clone(),
            slots: policy.slots,
            confined: policy.sandbox,
            unavailable: self.sandbox_fault.borrow().clone().or_else(paused),
            platform: format!("{} {}", consts::OS, consts::ARCH),
        }
    }

    /// Returns the frames for a new connection, which takes the place of any other.
    pub fn connected(&self) -> UnboundedReceiver<Vec<u8>> {
        let frames = self.outlet.connect();
        self.outlet.send(FromHand::Offer(self.offer()));
        self.journal.ledger().unreleased().for_each(|frame| self.outlet.send(frame));
        self.checkpoints.unreleased().into_iter().for_each(|frame| self.outlet.send(frame));
        frames
    }

    pub fn receive(self: &Rc<Self>, frame: ToHand) {
        let note_if_known = |op: OpId, entry| {
            if self.journal.ledger().knows(op.workspace) {
                self.journal.note(entry);
            }
        };
        match frame {
            ToHand::Run { op, action, again } => operation::receive(self, op, action, again),
            ToHand::RunShared { op, action, again } => {
                if !self.journal.ledger().is_shared(op.workspace) {
                    note_if_known(op, Entry::Shared(op.workspace));
                }
                operation::receive(self, op, action, again);
            }
            ToHand::Release(op) if self.journal.ledger().holds(op) => self.journal.note(Entry::Released(op)),
            ToHand::Release(_) => {}
            ToHand::ReleaseJob(op) => note_if_known(op, Entry::JobReleased(op)),
            ToHand::ReleaseNotice(op) => note_if_known(op, Entry::NoticeReleased(op)),
            ToHand::Rest(id) => self.workspaces.rest(self, id),
            ToHand::Halt(op) => operation::halt(self, op),
            ToHand::Expect { last, jobs } => self.compare(last, jobs),
            ToHand::ReleaseBelow(op) => {
                let held = self.journal.ledger().held_below(op);
                held.into_iter().for_each(|op| self.journal.note(Entry::Released(op)));
            }
            ToHand::ReleaseCheckpoint(op) => self.checkpoints.release(op),
        }
    }

    /// Either side may have lost its records: the brain to a restore, or this machine with its journal.
    fn compare(&self, last: OpId, jobs: Vec<u64>) {
        let ledger = self.journal.ledger();
        if let Some(seq) = ledger.last_seen(last.workspace).filter(|seq| *seq > last.seq) {
            return self.outlet.send(FromHand::Ahead(OpId { seq, ..last }));
        }
        for op in jobs.into_iter().map(|seq| OpId { seq, ..last }).filter(|op| !ledger.has_job(*op)) {
            let end = Output::recover(&self.home, op).unwrap_or_default().finished();
            self.outlet.send(FromHand::JobEnded { op, end });
        }
    }

    /// Tells the brain of a job's end, unless the job was killed or halted.
    pub fn job_ended(&self, op: OpId, end: Finished) {
        self.journal.note(Entry::JobEnded(op, end));
        self.send_job_end(op);
    }

    fn send_job_end(&self, op: OpId) {
        if let Some(end) = self.journal.ledger().job_end(op).cloned() {
            self.outlet.send(FromHand::JobEnded { op, end });
        }
    }

    /// Tells a workspace's Worker something, now or on the next connection.
    pub fn notice(&self, workspace: WorkspaceId, text: String) {
        let op = self.journal.ledger().next_notice(workspace);
        self.journal.note(Entry::Noticed(op, text.clone()));
        // A number that was sent and then forgotten would be used again, and the brain would drop that notice.
        let _ = self.journal.sync();
        self.outlet.send(FromHand::Notice { op, text });
    }

    /// Waits until `found` gives something. It is asked again whenever [`Self::changed`] is signalled.
    pub async fn until<T>(&self, mut found: impl FnMut() -> Option<T>) -> T {
        loop {
            if let Some(value) = found() {
                return value;
            }
            self.changed.notified().await;
        }
    }

    /// Commands end as lost, and the brain hears so from the next daemon.
    pub async fn shut_down(&self) {
        self.outlet.disconnect();
        self.workspaces.close();
        let seated = self.workspaces.seated();
        join_all(seated.iter().map(|workspace| workspace.stop_sandbox("the hand was shut down"))).await;
        self.until(|| seated.iter().all(|workspace| !workspace.has_running_job()).then_some(())).await;
        let _ = self.journal.sync();
        tracing::info!("Stopped");
    }
}
