//! The hand alone: commands through its protocol, journalled and in the sandbox.

use std::time::{Duration, Instant};

use manyhands_protocol::{
    action::{Exit, Finished, Outcome},
    message::{FromHand, ToHand},
};
use manyhands_tests::{
    SampleRepo, binary,
    hand::{Rig, Ticket, bash},
    process::descendants,
};
use serde_json::{Value, json};

use crate::{percentile, usage};

const WARM_UPS: usize = 10;
const RUNS: usize = 300;
const LANES: usize = 16;
const RUNS_PER_LANE: usize = 40;

pub async fn measure() -> Value {
    let mut rig = Rig::new().await;
    rig.start().await;
    assert!(rig.link().offer.confined, "the sandbox must be on");
    let (ticket, _) = rig.open(SampleRepo::NAME).await;
    run(&mut rig, &ticket, 1, 1).await;
    let working_rss_mib = settled_memory(&mut rig).await;
    rig.rest(&ticket).await;
    let idle_rss_mib = settled_memory(&mut rig).await;
    let idle_cpu_percent = usage::cpu_percent(rig.daemon().pid(), Duration::from_secs(3)).await;

    let mut times = Vec::new();
    for _ in 0..WARM_UPS + RUNS {
        times.push(run(&mut rig, &ticket, 1, 1).await * 1e3);
    }
    let times = times.split_off(WARM_UPS);
    run(&mut rig, &ticket, LANES, LANES).await;
    let total = LANES * RUNS_PER_LANE;
    json!({
        "p50_ms": percentile(times.clone(), 50),
        "p99_ms": percentile(times, 99),
        "per_s_16": total as f64 / run(&mut rig, &ticket, LANES, total).await,
        "idle_rss_mib": idle_rss_mib,
        "working_rss_mib": working_rss_mib,
        "idle_cpu_percent": idle_cpu_percent,
        "binary_mb": binary("hand").metadata().expect("it was just run").len() as f64 / 1e6,
    })
}

/// The seconds that `total` commands take with `at_once` of them in flight.
async fn run(rig: &mut Rig, ticket: &Ticket, at_once: usize, total: usize) -> f64 {
    let started = Instant::now();
    for _ in 0..at_once {
        rig.begin(ticket, bash("true")).await;
    }
    for done in 0..total {
        let outcome = rig.link().expect("an outcome", |frame| match frame {
            FromHand::Done { op, outcome } => Some((*op, outcome.clone())),
            _ => None,
        });
        let (op, outcome) = outcome.await;
        assert!(matches!(outcome, Outcome::Finished(Finished { exit: Exit::Code(0), .. })), "{outcome:?}");
        rig.link().send(ToHand::Release(op)).await;
        if done + at_once < total {
            rig.begin(ticket, bash("true")).await;
        }
    }
    started.elapsed().as_secs_f64()
}

/// Resident memory of the daemon and everything below it, after a second's quiet, as the peers' is taken.
async fn settled_memory(rig: &mut Rig) -> f64 {
    tokio::time::sleep(Duration::from_secs(1)).await;
    let daemon = rig.daemon().pid();
    descendants(daemon).into_iter().chain([daemon]).map(|pid| usage::mebibytes(pid, "VmRSS")).sum()
}
