//! The command line: one file for each command.

/// `println!` panics once its reader, such as `head`, has gone.
macro_rules! say {
    ($($line:tt)*) => {
        $crate::cli::print_line(format_args!($($line)*))
    };
}

mod allow;
mod approve;
mod attach;
mod doctor;
mod join;
mod log;
mod pause;
mod repo;
mod run;
mod secret;
mod service;
mod status;
mod wanted_hosts;
mod workspaces;

use std::{
    io::{self, Write},
    net::SocketAddr,
    path::PathBuf,
};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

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
    /// Choose the hosts that commands may reach
    Allow(allow::Args),
    /// Let commands use a credential that they never see
    #[command(subcommand)]
    Secret(secret::Command),
    /// Show what was run, reached, refused, used and pushed on this machine
    Log(log::Args),
    /// Show the link, the sandbox, the repositories and the workspaces
    Status(status::Args),
    /// Try the link, the clock, the sandbox and each repository, and say how to fix what fails
    Doctor,
    /// Open a terminal in a ticket's sandbox
    Attach(attach::Args),
    /// See or approve a ticket's change to CI configuration
    Approve(approve::Args),
    /// List workspaces and their unpushed work
    Workspaces(workspaces::Args),
    /// Start nothing new, until `hand resume`
    Pause,
    /// End a pause
    Resume,
    /// Run the daemon under systemd or launchd
    #[command(subcommand)]
    Service(service::Command),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// The process inside a sandbox
    #[command(hide = true)]
    Runner { limits: String, ports: Vec<SocketAddr> },
}

impl Cli {
    pub fn run(self) -> Result<()> {
        let home = || Home::open(self.home);
        match self.command {
            Command::Join(args) => block_on(join::run(home()?, args)),
            Command::Run => block_on(run::run(home()?)),
            Command::Repo(command) => block_on(repo::run(home()?, command)),
            Command::Allow(args) => block_on(allow::run(home()?, args)),
            Command::Secret(command) => block_on(secret::run(home()?, command)),
            Command::Log(args) => log::run(home()?, args),
            Command::Status(args) => block_on(status::run(home()?, args)),
            Command::Doctor => block_on(doctor::run(home()?)),
            Command::Attach(args) => block_on(attach::run(home()?, args)),
            Command::Approve(args) => block_on(approve::run(home()?, args)),
            Command::Workspaces(args) => block_on(workspaces::run(home()?, args)),
            Command::Pause => pause::run(home()?, true),
            Command::Resume => pause::run(home()?, false),
            Command::Service(command) => service::run(home()?, command),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "hand", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
            Command::Runner { limits, ports } => {
                let limits = serde_json::from_str(&limits)?;
                crate::runner::isolate(&limits)?;
                crate::proxy::door::open_inside(&ports)?;
                block_on(crate::runner::serve(limits))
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

fn print_line(line: std::fmt::Arguments) {
    let _ = writeln!(io::stdout(), "{line}");
}

fn shows_as_it_is(letter: char) -> bool {
    matches!(letter, '\n' | '\t' | '\\' | '\'' | '"') || letter.escape_debug().len() == 1
}

/// Text from a sandbox, with nothing left in it that could steer a terminal or reorder what a person reads.
pub fn printable(text: &str) -> String {
    let show =
        |letter: char| if shows_as_it_is(letter) { letter.to_string() } else { letter.escape_debug().to_string() };
    text.chars().map(show).collect()
}

/// The same for JSON. Only a string can hold such letters, and there the escape means the same.
fn printable_json(json: &str) -> String {
    let mut shown = String::new();
    for letter in json.chars() {
        if shows_as_it_is(letter) {
            shown.push(letter);
        } else {
            shown.extend(letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    #[test]
    fn printable_json_means_the_same_and_steers_nothing() {
        let value = json!({"file": "é \"a\\b\"\n\u{1b}\u{7f}\u{9b}\u{202e}\u{e0041}\u{fe0f}"});
        let shown = super::printable_json(&format!("{value:#}"));
        assert!(shown.chars().all(|letter| matches!(letter, ' '..='~' | '\n' | 'é')), "{shown:?}");
        assert_eq!(serde_json::from_str::<Value>(&shown).unwrap(), value);
    }
}
