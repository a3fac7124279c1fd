//! Measures the binaries and, given the peers' `run.sh`, the peers. `tests/bench/run` sets it up and starts it.
//!
//! Each subject gives one JSON object. Ours use the peers' names for the same figures.

mod commands;
mod coordination;
mod panel;
mod steps;
mod table;

use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use manyhands_tests::{World, postgres};
use serde_json::{Value, json};

#[derive(Parser)]
enum Benchmark {
    /// Steps and commands, beside the peers if their `run.sh` is given
    Peers { script: Option<String> },
    /// A flood of messages with simulated work
    Coordination {
        /// Use the model that BRAIN_MODEL_URL and its fellows name, in real time
        #[arg(long)]
        real_model: bool,
        /// Write an SVG of the first seed's arrivals and completions
        #[arg(long, value_name = "FILE")]
        plot: Option<PathBuf>,
    },
    /// The Router alone, at rising rates
    Router,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let rows = match Benchmark::parse() {
        Benchmark::Peers { script } => return beside_peers(script).await,
        Benchmark::Coordination { real_model, plot } => coordination::measure(real_model, plot.as_deref()).await,
        Benchmark::Router => coordination::router::measure().await,
    };
    rows.as_array().into_iter().flatten().for_each(|row| println!("{row}"));
    Ok(())
}

async fn beside_peers(peers: Option<String>) -> Result<()> {
    if peers.as_deref() == Some("--panel") {
        return panel::measure().await;
    }
    let peer = |name| peers.as_deref().map_or(Ok(Value::Null), |script| measure_peer(script, name));
    let load = std::fs::read_to_string("/proc/loadavg")?;

    let dbos = peer("dbos")?;
    eprintln!("Measuring the brain");
    let brain = steps::measure().await;
    let ssh = peer("ssh-library")?;
    eprintln!("Measuring the hand");
    let hand = commands::measure().await;

    let cores = std::thread::available_parallelism()?;
    let machine = json!({"cores": cores, "load_before": load.split_whitespace().next()});
    let figures = json!({"machine": machine, "brain": brain, "dbos": dbos, "hand": hand, "ssh": ssh});
    println!("{}\n{figures}", table::render(&figures));
    Ok(())
}

fn measure_peer(script: &str, name: &str) -> Result<Value> {
    eprintln!("Measuring {name}");
    let mut command = Command::new(script);
    // The same Postgres programs as ours.
    command.envs(postgres::tool("initdb").parent().filter(|bin| bin.is_absolute()).map(|bin| ("PG_BIN", bin)));
    let output = command.arg(name).stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {script}"))?;
    ensure!(output.status.success(), "the peer {name} failed");
    serde_json::from_slice(&output.stdout).with_context(|| format!("the peer {name} printed no JSON"))
}

/// The nearest rank, as the peers' scripts take it.
fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent).div_ceil(100) - 1]
}

async fn hand_with_slots(world: &mut World, slots: usize) {
    let hand = world.join_hand(&[world.repo()]).await;
    let policy = hand.hand_home().join("policy.toml");
    let usual = fs::read_to_string(&policy).expect("a policy");
    fs::write(&policy, usual.replace("\nslots = 3\n", &format!("\nslots = {slots}\n"))).expect("a writable policy");
    world.enroll(hand, None).await;
    let machine = world.online(&world.hands[0]).await;
    assert!(machine["confined"] == true && machine["slots"] == slots, "{machine}");
}
