//! The Manyhands brain. docs/architecture.md maps the modules.

mod brain;
mod budget;
mod cli;
mod config;
mod desk;
mod enrollment;
mod error;
mod eval;
mod gate;
mod hints;
mod http;
mod ids;
mod intake;
mod link;
mod live;
mod local;
mod mandate;
mod mask;
mod memory;
mod model;
mod money;
mod net;
mod outbox;
mod overview;
mod panel;
mod people;
mod policy;
mod recall;
mod replica;
mod schedule;
mod serve;
mod session;
mod settings;
mod source;
mod space;
mod states;
mod store;
mod text;
mod texts;
mod ticket;
mod tokens;
mod usage;
mod words;
mod worker;

use std::process::ExitCode;

use clap::Parser;
use tokio::runtime::Builder;

fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    let level = config::env("BRAIN_LOG").and_then(|level| level.parse().ok()).unwrap_or(tracing::Level::INFO);
    tracing_subscriber::fmt().with_max_level(level).with_target(false).with_writer(std::io::stderr).init();
    net::crypto().install_default().expect("no provider is installed yet");
    let mut runtime = if cli.is_server() { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    let result = runtime.enable_all().build().map_err(Into::into).and_then(|runtime| runtime.block_on(cli.run()));
    result.unwrap_or_else(|error| {
        eprintln!("error: {}", text::inert(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
