//! Measures the binaries and, given the peers' `run.sh`, the peers. `tests/bench/run` sets it up and starts it.
//!
//! Each subject gives one JSON object. Ours use the peers' names for the same figures.

mod commands;
mod panel;
mod steps;
mod table;

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use manyhands_tests::postgres;
use serde_json::{Value, json};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let peers = std::env::args().nth(1);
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
