//! Commands. One that outlasts its caller's patience goes on as a job.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use manyhands_protocol::{
    action::{Exit, Outcome},
    message::OpId,
};
use tokio::{
    sync::Notify,
    task::spawn_local,
    time::{sleep, timeout},
};

use super::{Lease, Output, Workspace};
use crate::{
    daemon::Daemon,
    journal::Entry,
    sandbox::{
        Process, Sandbox,
        channel::{Launch, TerminalSize},
    },
};

const MOST_RUNNING: usize = 64;
/// How many ended commands of a workspace keep their output in memory, and their spools open.
const MOST_REMEMBERED: usize = 16;
const TERMINAL: TerminalSize = TerminalSize { rows: 40, columns: 160 };
/// How long a program has to react to input.
const MOMENT: Duration = Duration::from_millis(500);
/// A command that has run for this long spools its output, so that a crash of the hand does not lose it.
const LONG_LIVED: Duration = Duration::from_millis(500);

pub struct Command {
    pub script: String,
    pub terminal: bool,
    pub patience_ms: u32,
    pub timeout_s: u32,
}

pub struct Job {
    output: Rc<RefCell<Output>>,
    terminal: Option<(Rc<Sandbox>, u64)>,
    refusals: Box<dyn Fn() -> String>,
    doomed: Notify,
    ended: Notify,
    is_killed: Cell<bool>,
}

impl Job {
    pub fn is_running(&self) -> bool {
        !self.output.borrow().has_ended()
    }

    fn explain_refusals(&self) {
        let lines = (self.refusals)();
        if !lines.is_empty() {
            self.output.borrow_mut().push(format!("{lines}\n").as_bytes());
        }
    }

    async fn wait(&self) {
        if self.is_running() {
            self.ended.notified().await;
        }
    }
}

pub async fn bash(lease: Lease, op: OpId, command: Command) -> Result<Outcome> {
    let (daemon, workspace) = (lease.daemon.clone(), lease.workspace.clone());
    let sandbox = lease.sandbox().await?;
    let running = workspace.jobs.borrow().values().filter(|job| job.is_running()).count();
    ensure!(running < MOST_RUNNING, "{MOST_RUNNING} commands already run in this workspace. End some first");

    let output = Rc::new(RefCell::new(Output::new(&daemon.home, op)));
    let filled = output.clone();
    let sink = daemon.outlet.screen_output(Box::new(move |bytes| filled.borrow_mut().push(bytes)));
    let terminal = command.terminal.then_some(TERMINAL);
    let process =
        sandbox.launch(Launch { script: command.script, arguments: Vec::new(), terminal, seq: Some(op.seq) }, sink)?;
    let job = Rc::new(Job {
        output,
        refusals: Box::new(sandbox.watch_network()),
        terminal: command.terminal.then_some((sandbox, process.id)),
        doomed: Notify::new(),
        ended: Notify::new(),
        is_killed: Cell::new(false),
    });
    remember(&workspace, op.seq, job.clone());

    let limit = Duration::from_secs(command.timeout_s.into());
    let mut running = Box::pin(see_out(lease, op.seq, job.clone(), process, limit));
    if let Ok(ended) = timeout(Duration::from_millis(command.patience_ms.into()), &mut running).await {
        return ended.map(|()| Outcome::Finished(job.output.borrow().finished()));
    }
    job.explain_refusals();
    job.output.borrow_mut().start_spool();
    let so_far = job.output.borrow().excerpt();
    // The caller journals this outcome before it next waits, and so before this task can report the end.
    spawn_local(async move {
        let _ = running.await;
        if job.is_killed.get() {
            daemon.journal.note(Entry::JobReleased(op));
        } else {
            daemon.job_ended(op, job.output.borrow().finished());
        }
    });
    Ok(Outcome::Running(so_far))
}

fn remember(workspace: &Workspace, seq: u64, job: Rc<Job>) {
    let mut jobs = workspace.jobs.borrow_mut();
    jobs.insert(seq, job);
    let ended = jobs.iter().rev().filter(|(_, job)| !job.is_running());
    for old in ended.skip(MOST_REMEMBERED).map(|(seq, _)| *seq).collect::<Vec<_>>() {
        jobs.remove(&old);
    }
}

/// Holds the workspace's slot until the command has ended. An error means that it never started.
async fn see_out(lease: Lease, seq: u64, job: Rc<Job>, mut process: Process, limit: Duration) -> Result<()> {
    let deadline = async {
        sleep(LONG_LIVED.min(limit)).await;
        job.output.borrow_mut().start_spool();
        sleep(limit.saturating_sub(LONG_LIVED)).await;
    };
    let exit = tokio::select! {
        biased;
        () = lease.workspace.halted(seq) => Ok(process.kill(Exit::Stopped).await),
        exit = process.wait() => exit,
        () = job.doomed.notified() => Ok(process.kill(Exit::Stopped).await),
        () = deadline => Ok(process.kill(Exit::TimedOut).await),
    };
    let stored = exit.as_ref().map_or_else(|error| Exit::Lost(format!("{error:#}")), Exit::clone);
    job.explain_refusals();
    job.output.borrow_mut().end(stored);
    job.ended.notify_waiters();
    crate::delivery::checkpoint::schedule(&lease.daemon, &lease.workspace);
    exit.map(drop)
}

fn output_of(daemon: &Daemon, workspace: &Workspace, seq: u64) -> Result<Rc<RefCell<Output>>> {
    let remembered = workspace.jobs.borrow().get(&seq).map(|job| job.output.clone());
    let spooled = || Output::recover(&daemon.home, OpId { workspace: workspace.id, seq }).map(|it| Rc::new(it.into()));
    remembered
        .or_else(spooled)
        .with_context(|| format!("There is no job {seq}, or it has ended and its output is no longer kept"))
}

pub fn page(daemon: &Daemon, workspace: &Workspace, seq: u64, offset: u64) -> Result<Outcome> {
    Ok(Outcome::Page(output_of(daemon, workspace, seq)?.borrow().page(offset)?))
}

pub async fn input(workspace: &Workspace, seq: u64, text: String) -> Result<Outcome> {
    let job = workspace.jobs.borrow().get(&seq).filter(|job| job.is_running()).cloned();
    let job = job.with_context(|| format!("Job {seq} is not running, so nothing was typed"))?;
    let Some((sandbox, process)) = &job.terminal else {
        bail!("Job {seq} has no terminal and so takes no input. Run the command again with a terminal")
    };
    let offset = job.output.borrow().total();
    sandbox.type_into(*process, text.into())?;
    let _ = timeout(MOMENT, job.wait()).await;
    Ok(Outcome::Page(job.output.borrow().page(offset)?))
}

/// For a command that has ended, this ends what it left behind.
pub async fn kill(daemon: &Daemon, workspace: &Workspace, seq: u64) -> Result<Outcome> {
    let output = output_of(daemon, workspace, seq)?;
    let job = workspace.jobs.borrow().get(&seq).cloned();
    if let Some(job) = job {
        job.is_killed.set(true);
        job.doomed.notify_one();
        job.wait().await;
    }
    if let Some(sandbox) = workspace.live_sandbox() {
        sandbox.end_operations(seq..=seq).await;
    }
    daemon.journal.note(Entry::JobReleased(OpId { workspace: workspace.id, seq }));
    Ok(Outcome::Finished(output.borrow().finished()))
}
