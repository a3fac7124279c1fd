//! The command line: one file for each command.

mod join;
mod repo;
mod run;
mod status;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::home::Home;

/// Lets a Manyhands brain work on this machine, within a policy that only you can change.
#[derive(Parser)]
#[command(name = "hand", version, after_help = "Begin with `hand join URL`, `hand repo add PATH` and `hand run`.")]
pub struct Cli {
    /// The state folder [default: manyhands/hand in the platform's data folder]
    #[arg(long, env = "HAND_HOME", global = true, value_name = "DIR", hide_env_values = true)]
    home: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make this machine's key, register it with a brain and print its fingerprint
    Join(join::Args),
    /// Run the daemon, until Ctrl-C or SIGTERM
    Run,
    /// Choose the repositories that the brain may work on
    #[command(subcommand)]
    Repo(repo::Command),
    /// Show the link, the sandbox, the repositories and the workspaces
    Status(status::Args),
    /// The process inside a sandbox
    #[command(hide = true)]
    Runner,
}

impl Cli {
    pub fn run(self) -> Result<()> {
        let home = || Home::open(self.home);
        match self.command {
            Command::Join(args) => block_on(join::run(home()?, args)),
            Command::Run => block_on(run::run(home()?)),
            Command::Repo(command) => block_on(repo::run(home()?, command)),
            Command::Status(args) => block_on(status::run(home()?, args)),
            Command::Runner => {
                crate::runner::isolate()?;
                block_on(crate::runner::serve())
            }
        }
    }
}

/// One thread: it is the least memory, and no step of a command waits for another thread to wake.
fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let tasks = tokio::task::LocalSet::new();
    let result = tasks.block_on(&runtime, work);
    let entered = runtime.enter();
    drop(tasks);
    drop(entered);
    runtime.shutdown_background();
    result
}
