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
mod limits;
mod link;
mod live;
mod local;
mod logs;
mod mandate;
mod mask;
mod memory;
mod metrics;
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
mod retention;
mod schedule;
mod serve;
mod session;
mod settings;
mod source;
mod space;
mod states;
mod store;
mod target;
mod text;
mod texts;
mod ticket;
mod tokens;
mod usage;
mod watchdog;
mod words;
mod worker;

use std::process::ExitCode;

use clap::Parser;
use tokio::runtime::Builder;

fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    net::crypto().install_default().expect("no provider is installed yet");
    let mut runtime = if cli.is_server() { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    let result = logs::start(cli.is_server()).and_then(|flush| {
        let result = runtime.enable_all().build()?.block_on(cli.run());
        flush();
        result
    });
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
