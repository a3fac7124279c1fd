//! The real hand, with a scratch home and a sample repository, driven over the real protocol by a fake brain.

mod brain;
mod remotes;

use std::{
    cell::Cell,
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

pub use brain::{Door, FakeBrain, Link};
use manyhands_protocol::{
    action::{Action, Bounds, Delivered, Excerpt, Exit, Finished, Open, Opened, Outcome, Requester},
    message::{FromHand, OpId, ToHand, WorkspaceId},
};
pub use remotes::{HttpsServer, SshServer};
use serde_json::Value;

use crate::{Process, SampleRepo, TestCa, until, world::Machine};

/// Matches an outcome against a pattern, and gives what follows `=>`.
#[macro_export]
macro_rules! expect {
    ($value:expr, $pattern:pat $(if $guard:expr)? => $taken:expr) => {
        match $value {
            $pattern $(if $guard)? => $taken,
            other => panic!("expected {}, not {other:?}", stringify!($pattern)),
        }
    };
}

pub struct Rig {
    // Declared first, so that it is killed before its folders go.
    daemon: Option<Process>,
    link: Option<Link>,
    pub brain: FakeBrain,
    pub machine: Machine,
    pub repo: SampleRepo,
    /// More environment for `hand run`.
    pub env: Vec<(&'static str, OsString)>,
    tickets: u64,
}

/// A workspace, and the brain's count of its operations.
pub struct Ticket {
    pub id: WorkspaceId,
    pub number: u64,
    last_seq: Cell<u64>,
}

impl Ticket {
    /// Numbers rise with gaps, as a brain's do.
    pub fn next_op(&self) -> OpId {
        self.last_seq.update(|seq| seq + 2);
        self.last_op()
    }

    pub fn last_op(&self) -> OpId {
        OpId { workspace: self.id, seq: self.last_seq.get() }
    }

    pub fn branch(&self) -> String {
        format!("manyhands/tkt-{}-fix-the-sum", self.number)
    }

    pub fn opening(&self, repo: &str) -> Action {
        let requester = Some(Requester { name: "Grace".into(), email: Some("grace@example.com".into()) });
        Action::Open(Open {
            repo: repo.into(),
            ticket: self.number,
            title: "Fix the sum!".into(),
            requester,
            take_over: None,
            handover: None,
        })
    }
}

impl Rig {
    /// A running hand that offers the sample repository, and one open workspace.
    pub async fn with_ticket() -> (Self, Ticket) {
        Self::new().await.started_with_ticket().await
    }

    /// A hand that has joined and offers the sample repository, and does not run yet.
    pub async fn new() -> Self {
        Self::joining(FakeBrain::start().await, None).await
    }

    pub async fn joining(brain: FakeBrain, ca: Option<&TestCa>) -> Self {
        let (machine, repo) = (Machine::join(&brain.url, ca).await, SampleRepo::create());
        machine.offer(&repo).await;
        Self { daemon: None, link: None, brain, machine, repo, env: Vec::new(), tickets: 0 }
    }

    pub async fn started_with_ticket(mut self) -> (Self, Ticket) {
        self.start().await;
        let (ticket, _) = self.open(SampleRepo::NAME).await;
        (self, ticket)
    }

    /// Starts `hand run`, after a SIGKILL for one that still runs, and waits for its connection.
    pub async fn start(&mut self) {
        self.spawn();
        self.reconnect().await;
    }

    pub fn spawn(&mut self) {
        self.kill();
        self.daemon = Some(Process::spawn(self.machine.command(&["run"]).envs(self.env.iter().cloned())));
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        self.daemon = None;
        self.link = None;
    }

    /// Hangs up, and waits for the hand's next connection.
    pub async fn reconnect(&mut self) {
        self.link = None;
        self.link = Some(self.brain.link().await);
    }

    pub fn daemon(&mut self) -> &mut Process {
        self.daemon.as_mut().expect("the hand runs")
    }

    pub fn link(&mut self) -> &mut Link {
        self.link.as_mut().expect("the hand is connected")
    }

    pub fn owner_home(&self) -> PathBuf {
        self.machine.hand_home().parent().expect("the state folder is in the home").into()
    }

    /// The owner's home is a scratch one, so the hand must be told where this machine's are.
    pub fn use_real_toolchains(&mut self) {
        let home = env::home_dir().expect("a home folder");
        for (name, usual) in
            [("RUSTUP_HOME", ".rustup"), ("CARGO_HOME", ".cargo"), ("PYENV_ROOT", ".pyenv"), ("NVM_DIR", ".nvm")]
        {
            self.env.push((name, env::var_os(name).unwrap_or_else(|| home.join(usual).into())));
        }
    }

    pub fn policy_file(&self) -> PathBuf {
        self.machine.hand_home().join("policy.toml")
    }

    pub fn extend_policy(&self, top: &str, bottom: &str) {
        self.machine.extend_policy(top, bottom);
    }

    pub async fn status(&self) -> Value {
        self.machine.cli(&["status", "--json"]).await.json()
    }

    pub async fn has_sandbox(&self, ticket: &Ticket) -> bool {
        let status = self.status().await;
        let mut workspaces = status["workspaces"].as_array().expect("a list").iter();
        workspaces.any(|workspace| workspace["id"] == ticket.id.to_string() && workspace["active"] == true)
    }

    /// The clone, as the owner sees it.
    pub fn clone_of(&self, ticket: &Ticket) -> PathBuf {
        self.machine.hand_home().join(format!("workspaces/{}/clone", ticket.id))
    }

    pub async fn wait_for_file(&self, ticket: &Ticket, name: &str) {
        until(&format!("a command to make `{name}`"), async || self.clone_of(ticket).join(name).exists()).await;
    }

    pub fn new_ticket(&mut self) -> Ticket {
        self.tickets += 1;
        Ticket { id: WorkspaceId::random(), number: self.tickets, last_seq: Cell::new(0) }
    }

    pub async fn open(&mut self, repo: &str) -> (Ticket, Opened) {
        let ticket = self.new_ticket();
        let opened = expect!(self.run(&ticket, ticket.opening(repo)).await, Outcome::Opened(opened) => opened);
        (ticket, opened)
    }

    pub async fn begin(&mut self, ticket: &Ticket, action: Action) -> OpId {
        let op = ticket.next_op();
        self.link().send(ToHand::Run { op, action, again: false }).await;
        op
    }

    pub async fn outcome(&mut self, wanted: OpId) -> Outcome {
        let pick = |frame: &FromHand| match frame {
            FromHand::Done { op, outcome } if *op == wanted => Some(outcome.clone()),
            _ => None,
        };
        self.link().expect("an outcome", pick).await
    }

    /// Runs an action to its outcome, and releases that.
    pub async fn run(&mut self, ticket: &Ticket, action: Action) -> Outcome {
        let op = self.begin(ticket, action).await;
        let outcome = self.outcome(op).await;
        self.link().send(ToHand::Release(op)).await;
        outcome
    }

    /// What a brain does after a reconnect or a failover.
    pub async fn ask_again(&mut self, op: OpId, action: Action) -> Outcome {
        self.link().send(ToHand::Run { op, action, again: true }).await;
        self.outcome(op).await
    }

    /// The text of an action's failure.
    pub async fn refusal(&mut self, ticket: &Ticket, action: Action) -> String {
        expect!(self.run(ticket, action).await, Outcome::Failed(text) => text)
    }

    pub async fn finish(&mut self, ticket: &Ticket, command: &str) -> Finished {
        expect!(self.run(ticket, bash(command)).await, Outcome::Finished(finished) => finished)
    }

    /// The trimmed output of a command that must succeed.
    pub async fn sh(&mut self, ticket: &Ticket, command: &str) -> String {
        let Finished { exit, output } = self.finish(ticket, command).await;
        assert_eq!(exit, Exit::Code(0), "`{command}` printed: {}", printed(&output));
        printed(&output).trim().into()
    }

    /// Starts a command that becomes a job at once.
    pub async fn start_job(&mut self, ticket: &Ticket, command: &str) -> OpId {
        expect!(self.run(ticket, impatient(command)).await, Outcome::Running(_) => ticket.last_op())
    }

    pub async fn job_end(&mut self, wanted: OpId) -> Finished {
        let pick = |frame: &FromHand| match frame {
            FromHand::JobEnded { op, end } if *op == wanted => Some(end.clone()),
            _ => None,
        };
        self.link().expect("a job's end", pick).await
    }

    pub async fn notice(&mut self, ticket: &Ticket) -> (OpId, String) {
        let pick = |frame: &FromHand| match frame {
            FromHand::Notice { op, text } if op.workspace == ticket.id => Some((*op, text.clone())),
            _ => None,
        };
        self.link().expect("a notice", pick).await
    }

    pub async fn halt(&mut self, op: OpId) {
        self.link().send(ToHand::Halt(op)).await;
        self.link().expect("the halt", |frame| (*frame == FromHand::Halted(op)).then_some(())).await;
    }

    /// Returns once the ticket's sandbox has gone.
    pub async fn rest(&mut self, ticket: &Ticket) {
        self.link().send(ToHand::Rest(ticket.id)).await;
        until("the sandbox to exit", async || !self.has_sandbox(ticket).await).await;
    }

    pub async fn deliver(&mut self, ticket: &Ticket) -> Delivered {
        expect!(self.run(ticket, delivery()).await, Outcome::Delivered(delivered) => delivered)
    }
}

/// A command that is waited for.
pub fn bash(command: &str) -> Action {
    Action::Bash { command: command.into(), terminal: false, patience_ms: 600_000, timeout_s: 600 }
}

pub fn impatient(command: &str) -> Action {
    Action::Bash { command: command.into(), terminal: false, patience_ms: 0, timeout_s: 600 }
}

pub fn read(path: &str) -> Action {
    Action::Read { path: path.into(), first_line: 1, max_lines: 2000 }
}

pub fn write(path: &str, content: &str) -> Action {
    Action::Write { path: path.into(), content: content.into() }
}

pub fn edit(path: &str, old: &str, new: &str) -> Action {
    Action::Edit { path: path.into(), old: old.into(), new: new.into() }
}

pub fn delivery() -> Action {
    delivery_within(Bounds::default())
}

pub fn delivery_within(bounds: Bounds) -> Action {
    Action::Deliver { title: "Fix the sum".into(), body: "It subtracted.".into(), bounds, trial: Default::default() }
}

pub fn printed(output: &Excerpt) -> String {
    String::from_utf8_lossy(&[&output.head[..], &output.tail].concat()).into()
}

/// Makes a file and its folders. One that begins with `#!` is executable.
pub fn plant(path: impl AsRef<Path>, content: &str) {
    use std::os::unix::fs::PermissionsExt;
    let path = path.as_ref();
    fs::create_dir_all(path.parent().expect("a file is in a folder")).expect("a writable folder");
    fs::write(path, content).expect("a writable folder");
    let mode = if content.starts_with("#!") { 0o755 } else { 0o600 };
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).expect("our own file");
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "this should say `{words}`:\n{text}");
}
