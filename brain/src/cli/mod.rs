//! The command line.

mod admin;
mod ask;
mod client;
mod connect;
mod direct;
mod doctor;
mod eval;
mod keeping;
mod layout;
mod operations;
mod people;
mod policy;
mod up;
mod work;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};
use client::Options;

use crate::{
    ids::{ObjectId, TicketId},
    states::Disposition,
};

/// Manyhands, an always-online AI teammate: the server, and the commands that talk to it.
#[derive(Parser)]
#[command(
    name = "brain",
    version,
    after_help = "Client commands use BRAIN_URL and BRAIN_TOKEN, or find a local `brain up`.\n\
                  Exit codes: 0 success, 1 an error, 2 wrong usage; `brain ask --help` has two more."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run everything on this machine: a private Postgres, a replica, the Watchdog and an approved hand
    Up(up::Up),
    /// Run one replica on the database at DATABASE_URL
    Serve(direct::Serve),
    /// Watch the database at DATABASE_URL for work that hangs, loops or drifts, and alert an operator
    Watchdog {
        /// The brain.toml to read [env: BRAIN_CONFIG]
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Ask for work, or answer a question
    Ask(ask::Ask),
    /// List tickets, newest first
    Tickets {
        /// Only those that have not ended
        #[arg(long)]
        open: bool,
        #[command(flatten)]
        page: work::Page,
    },
    /// Show a ticket, trigger, thread, session, machine, memory or schedule
    Show {
        /// Such as tkt_12 or thr_7
        id: ObjectId,
        #[command(flatten)]
        page: work::Page,
    },
    /// Stop a ticket for good, with its commands. Its files stay on the machine
    Stop {
        /// Such as tkt_12
        id: TicketId,
        #[command(flatten)]
        options: Options,
    },
    /// Continue a ticket on another machine, from its last pushed commit or its checkpoint
    Move {
        /// Such as tkt_12
        id: TicketId,
        /// An id such as mch_2, or a name
        machine: String,
        #[command(flatten)]
        options: Options,
    },
    /// Explain why a ticket, trigger, thread, session or machine stands as it does, with the evidence
    Why {
        /// Such as tkt_12 or trg_41
        id: ObjectId,
        #[command(flatten)]
        options: Options,
    },
    /// List what the Watchdog has found and done, newest first
    Incidents {
        /// Only those that last
        #[arg(long)]
        open: bool,
        #[command(flatten)]
        page: work::Page,
    },
    /// List, approve and revoke machines
    Machines {
        #[command(subcommand)]
        action: Option<admin::Machines>,
        #[command(flatten)]
        options: Options,
    },
    /// Show, check, try and apply the Policy
    Policy {
        #[command(subcommand)]
        action: policy::Policy,
        #[command(flatten)]
        options: Options,
    },
    /// List what became of each trigger, mark decisions, and see each rule's precision
    Decisions {
        #[command(subcommand)]
        action: Option<policy::Decisions>,
        /// Only those with this outcome, such as would_accept
        #[arg(long, value_parser = Disposition::typed)]
        outcome: Option<Disposition>,
        #[command(flatten)]
        page: work::Page,
    },
    /// List, add, edit and delete what the agent remembers
    Memory {
        #[command(subcommand)]
        action: Option<keeping::Memory>,
        #[command(flatten)]
        options: Options,
    },
    /// List and cancel schedules
    Schedules {
        #[command(subcommand)]
        action: Option<keeping::Schedules>,
        #[command(flatten)]
        options: Options,
    },
    /// List, add and remove people, link their accounts, and print sign-in links for the panel
    People {
        #[command(subcommand)]
        action: Option<people::People>,
        #[command(flatten)]
        options: Options,
    },
    /// Show or replace the team's own instructions for the Router or for Workers
    Prompt(people::Prompt),
    /// Show what got done and what it cost, by day, person and repository
    Usage {
        #[arg(long, default_value_t = 7, value_name = "NUMBER")]
        days: u16,
        #[command(flatten)]
        options: Options,
    },
    /// List who changed or approved what, newest first
    Audit(work::Page),
    /// List and create spaces
    Spaces {
        #[command(subcommand)]
        action: Option<admin::Spaces>,
        #[command(flatten)]
        options: Options,
    },
    /// Measure the configured models and prompts on routing and work cases
    Eval(eval::Eval),
    /// Stop all model calls, in every space, until `brain resume`
    Pause(Options),
    /// Go on after `brain pause`
    Resume(Options),
    /// Create, list and revoke tokens, in the database at DATABASE_URL or of a local `brain up`
    #[command(subcommand)]
    Token(direct::Token),
    /// Try the model, the database and each source, and say how to mend what fails
    Doctor(doctor::Doctor),
    /// Set up a source
    #[command(subcommand)]
    Connect(connect::Connect),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    /// A client command has no use for more than one thread.
    pub fn is_server(&self) -> bool {
        matches!(self.command, Command::Serve(_) | Command::Up(_) | Command::Watchdog { .. })
    }

    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Ask(ask) => return ask::run(ask).await,
            Command::Up(up) => return up::run(up).await,
            Command::Eval(eval) => return eval::run(eval).await,
            Command::Doctor(doctor) => return doctor::run(doctor).await,
            Command::Connect(source) => connect::run(source).await,
            Command::Serve(serve) => direct::serve(serve).await,
            Command::Tickets { open, page } => work::tickets(open, page).await,
            Command::Show { id, page } => work::show(id, page).await,
            Command::Stop { id, options } => work::stop(id, options).await,
            Command::Watchdog { config } => operations::watchdog(config).await,
            Command::Move { id, machine, options } => operations::move_ticket(id, machine, options).await,
            Command::Why { id, options } => operations::why(id, options).await,
            Command::Incidents { open, page } => operations::incidents(open, page).await,
            Command::Machines { action, options } => admin::machines(action, options).await,
            Command::Policy { action, options } => policy::policy(action, options).await,
            Command::Decisions { action, outcome, page } => policy::decisions(action, outcome, page).await,
            Command::Memory { action, options } => keeping::memory(action, options).await,
            Command::Schedules { action, options } => keeping::schedules(action, options).await,
            Command::People { action, options } => people::people(action, options).await,
            Command::Prompt(prompt) => people::prompt(prompt).await,
            Command::Usage { days, options } => people::usage(days, options).await,
            Command::Audit(page) => people::audit(page).await,
            Command::Spaces { action, options } => admin::spaces(action, options).await,
            Command::Pause(options) => admin::pause(true, options).await,
            Command::Resume(options) => admin::pause(false, options).await,
            Command::Token(action) => direct::token(action).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "brain", &mut script);
                client::print(&String::from_utf8(script)?);
                Ok(())
            }
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

fn read_file(file: &Path) -> anyhow::Result<String> {
    std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}
