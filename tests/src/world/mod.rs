//! A whole deployment for one test: a database, a replica behind a relay, the scripted model and any hands.
//!
//! ```text
//! let world = World::builder().steps(fix_and_deliver()).with_hand().start().await;
//! let ticket = world.open_ticket("Fix the failing test").await;
//! let done = world.stage(&ticket, "done").await;
//! ```

mod builder;
mod client;
mod control;
mod machine;
mod raw_hand;
mod replica;

use std::{ops::Deref, process::Command, sync::OnceLock};

pub use builder::Builder;
pub use client::{Asked, Client, Response, text};
pub use machine::{Machine, find_file};
pub use raw_hand::RawHand;
pub use replica::Replica;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    Database, Output, Relay, SampleRepo, TestCa, binary, clean_command,
    model::{Answer, ScriptedModel},
    run,
};

/// The name of the operator whose token a world's client holds.
pub const OPERATOR: &str = "ada";

/// It dereferences to the operator's [`Client`]. Its test fails if the model had to refuse a request.
pub struct World {
    /// The newest replica, to which the relay and the client point.
    pub brain: Replica,
    pub hands: Vec<Machine>,
    pub model: ScriptedModel,
    /// Its address is the public URL, which hands and the command line use.
    pub relay: Relay,
    pub db: Database,
    /// The environment of the replicas to come. A later entry overrides an earlier one.
    pub env: Vec<(String, String)>,
    pub ca: Option<TestCa>,
    client: Client,
    public_url: String,
    repo: OnceLock<SampleRepo>,
    allow_refusals: bool,
    home: TempDir,
}

impl World {
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub fn public_url(&self) -> &str {
        &self.public_url
    }

    /// The repository that this world's hands offer.
    pub fn repo(&self) -> &SampleRepo {
        self.repo.get_or_init(SampleRepo::create)
    }

    /// The first hand.
    pub fn hand(&mut self) -> &mut Machine {
        self.hands.first_mut().expect("this world was built without a hand")
    }

    pub fn set_env(&mut self, name: &str, value: impl Into<String>) {
        self.env.push((name.into(), value.into()));
    }

    /// One more replica on the same database. Nothing points to it yet.
    pub async fn start_replica(&self) -> Replica {
        Replica::start(self.server_command(&[])).await
    }

    /// `brain watchdog`, once it has the database.
    pub async fn start_watchdog(&self) -> crate::Process {
        let mut watchdog = crate::Process::spawn(&mut self.server_command(&["watchdog"]));
        watchdog.says("watching").await;
        watchdog
    }

    /// Sends new connections to this replica, and returns the one that had them.
    pub fn switch_to(&mut self, replica: Replica) -> Replica {
        self.relay.point_to(replica.address);
        self.client = self.client.at(&replica.url);
        std::mem::replace(&mut self.brain, replica)
    }

    /// SIGKILL, unless it has ended already, and then a new replica in its place.
    pub async fn restart_brain(&mut self) {
        self.brain.process.kill();
        let replica = self.start_replica().await;
        self.switch_to(replica);
    }

    /// A client with a new token.
    pub async fn client_for(&self, name: &str, role: &str) -> Client {
        self.client.with_token(&create_token(self.server_command(&[]), name, role).await)
    }

    /// `brain` with the environment of a replica.
    pub fn server_command(&self, args: &[&str]) -> Command {
        let mut command = brain_command(&self.home, &self.env);
        command.args(args);
        command
    }

    /// `brain` as the operator runs it on another machine: with a URL and a token, and no database.
    pub fn cli_command(&self, args: &[&str]) -> Command {
        let mut command = brain_command(&self.home, &[]);
        command.args(args).env("BRAIN_URL", &self.public_url).env("BRAIN_TOKEN", &self.client.token);
        command.envs(self.ca.as_ref().map(|ca| ("BRAIN_CA_FILE", &ca.ca_file)));
        command
    }

    pub async fn cli(&self, args: &[&str]) -> Output {
        run(&mut self.cli_command(args)).await
    }

    /// A hand that has joined and offers these repositories. It is neither approved nor running.
    pub async fn join_hand(&self, repos: &[&SampleRepo]) -> Machine {
        let machine = Machine::join(&self.public_url, self.ca.as_ref()).await;
        for repo in repos {
            machine.offer(repo).await;
        }
        machine
    }

    /// Approves a hand as its owner's, or else as shared, and runs it. It is online when this returns.
    pub async fn enroll(&mut self, mut machine: Machine, owner: Option<&str>) -> &mut Machine {
        let whose = owner.map_or(vec!["--shared"], |owner| vec!["--owner", owner]);
        self.cli(&[&["machines", "approve", &machine.fingerprint], &whose[..]].concat()).await.ok();
        machine.start();
        self.online(&machine).await;
        self.hands.push(machine);
        self.hands.last_mut().expect("one was just added")
    }

    /// A shared hand that offers the sample repository.
    pub async fn add_hand(&mut self) -> &mut Machine {
        let machine = self.join_hand(&[self.repo()]).await;
        self.enroll(machine, None).await
    }

    pub async fn add_personal_hand(&mut self, owner: &str) -> &mut Machine {
        let machine = self.join_hand(&[self.repo()]).await;
        self.enroll(machine, Some(owner)).await
    }
}

impl Deref for World {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let requests: Vec<_> = self.model.requests().iter().rev().take(20).rev().map(|r| r.to_string()).collect();
            eprintln!("---- the model's last requests ----\n{}", requests.join("\n"));
            eprintln!("---- the model's refusals ----\n{}", self.model.refusals().join("\n"));
        } else if !self.allow_refusals {
            self.model.assert_refused_nothing();
        }
    }
}

/// A Worker's steps for the main job on the sample repository.
pub fn fix_and_deliver() -> Vec<Answer> {
    let path = SampleRepo::FAULTY_FILE;
    vec![
        Answer::bash(SampleRepo::TEST),
        Answer::call("read", json!({"path": path})),
        Answer::call("edit", json!({"path": path, "old": SampleRepo::FAULT, "new": SampleRepo::FIX})),
        Answer::bash(SampleRepo::TEST),
        Answer::deliver("Make add add", "It subtracted its second argument."),
        Answer::report("done", "`add` subtracted its second argument. It adds now, and the test passes."),
    ]
}

fn brain_command(home: &TempDir, env: &[(String, String)]) -> Command {
    let mut command = clean_command(binary("brain"), home.path());
    command.envs(env.iter().cloned());
    command
}

async fn create_token(mut brain: Command, name: &str, role: &str) -> String {
    run(brain.args(["token", "create", name, "--role", role])).await.ok()
}
