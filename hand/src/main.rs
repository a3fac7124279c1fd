//! The hand: a daemon that holds repositories and runs a brain's commands in sandboxes on its owner's machine.

mod audit;
mod cli;
mod daemon;
mod delivery;
mod git;
mod guides;
mod home;
mod journal;
mod link;
mod policy;
mod project;
mod proof;
mod proxy;
mod redact;
mod runner;
mod sandbox;
mod secret;
#[cfg(test)]
mod testing;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match cli::Cli::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("hand: {}", cli::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
