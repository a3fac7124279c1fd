//! Measures the binaries and, given the peers' `run.sh`, the peers. `tests/bench/run` sets it up and starts it.
//!
//! Each subject gives one JSON object. Ours use the peers' names for the same figures.

mod bulk;
mod commands;
mod coordination;
mod crowd;
mod idle;
mod panel;
mod steps;
mod table;
mod usage;
mod webhooks;
mod workspaces;

use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use manyhands_tests::{World, postgres};
use serde_json::{Value, json};

#[derive(Parser)]
enum Benchmark {
    /// The brain and the hand, beside the peers
    Peers {
        /// By default, all
        parts: Vec<Part>,
        /// The peers' `run.sh`. Without it only Manyhands is measured
        #[arg(long, env = "PEERS_SCRIPT")]
        script: Option<String>,
    },
    /// The panel's pages, with a short history and a long one
    Panel,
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

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Steps,
    Webhooks,
    Commands,
    Bulk,
    Workspaces,
    Crowd,
    Idle,
}

impl Part {
    /// By their names in the peers' `run.sh`.
    fn peers(self) -> &'static [&'static str] {
        match self {
            Self::Steps => &["sql", "dbos"],
            Self::Webhooks => &["floor-pg"],
            Self::Commands => &["floor-exec", "swerex", "ssh-library"],
            Self::Bulk => &["ssh-library"],
            Self::Workspaces | Self::Crowd | Self::Idle => &[],
        }
    }

    async fn measure(self) -> Value {
        match self {
            Self::Steps => steps::measure().await,
            Self::Webhooks => webhooks::measure().await,
            Self::Commands => commands::measure().await,
            Self::Bulk => bulk::measure().await,
            Self::Workspaces => workspaces::measure().await,
            Self::Crowd => crowd::measure(async |_| ()).await,
            Self::Idle => idle::measure().await,
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let rows = match Benchmark::parse() {
        Benchmark::Peers { parts, script } => return beside_peers(&parts, script.as_deref()).await,
        Benchmark::Panel => return panel::measure().await,
        Benchmark::Coordination { real_model, plot } => {
            let is_named = std::env::var_os("BRAIN_MODEL_URL").is_some();
            ensure!(is_named || !real_model, "--real-model needs BRAIN_MODEL_URL, set as docs/models.md says");
            coordination::measure(real_model, plot.as_deref()).await
        }
        Benchmark::Router => coordination::router::measure().await,
    };
    rows.as_array().into_iter().flatten().for_each(|row| println!("{row}"));
    Ok(())
}

async fn beside_peers(parts: &[Part], script: Option<&str>) -> Result<()> {
    let (cores, load) = (std::thread::available_parallelism()?, fs::read_to_string("/proc/loadavg")?);
    let mut figures = json!({"machine": {"cores": cores, "load_before": load.split_whitespace().next()}});
    for part in if parts.is_empty() { Part::value_variants() } else { parts } {
        for (script, peer) in part.peers().iter().filter_map(|peer| Some((script?, *peer))) {
            if figures[peer].is_null() {
                figures[peer] = measure_peer(script, peer)?;
            }
        }
        let name = part.to_possible_value().context("every part has a name")?;
        eprintln!("Measuring {}", name.get_name());
        figures[name.get_name()] = part.measure().await;
        // What a part has written must not be flushed during the next.
        rustix::fs::sync();
    }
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
