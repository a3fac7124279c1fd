//! A further ticket's workspace on a large repository, beside `git worktree add` with the same parallel checkout.

use std::time::Instant;

use manyhands_tests::{SampleRepo, hand::Rig, repo::git};
use serde_json::{Value, json};

use crate::percentile;

const FILES: usize = 20_000;
const LINES_PER_FILE: usize = 150;
const RUNS: usize = 3;

pub async fn measure() -> Value {
    let (mut rig, mut rng) = (Rig::new().await, fastrand::Rng::with_seed(0));
    let names = Vec::from_iter((0..FILES).map(|number| format!("part_{}/file_{number}.rs", number / 40)));
    let mut source = || String::from_iter((0..LINES_PER_FILE).map(|_| format!("    let x = {};\n", rng.u64(..))));
    rig.repo.push_files("Grow", &Vec::from_iter(names.iter().map(|name| (name.as_str(), source()))));
    // Both sides then read from a pack, as they would in a clone.
    git(&rig.repo.checkout, &["repack", "-a", "-d", "--quiet", "--window=0"]);
    rig.start().await;
    rig.open(SampleRepo::NAME).await;

    let (mut ours, mut gits) = (Vec::new(), Vec::new());
    for run in 0..RUNS {
        rustix::fs::sync();
        let started = Instant::now();
        let (ticket, _) = rig.open(SampleRepo::NAME).await;
        ours.push(started.elapsed().as_secs_f64());
        assert_eq!(rig.sh(&ticket, "find part_* -type f | wc -l").await, FILES.to_string());
        rig.rest(&ticket).await;

        rustix::fs::sync();
        let started = Instant::now();
        git(
            &rig.repo.checkout,
            &["-c", "checkout.workers=0", "worktree", "add", "--quiet", &format!("../worktree_{run}")],
        );
        gits.push(started.elapsed().as_secs_f64());
    }
    json!({"open_s": percentile(ours, 50), "worktree_s": percentile(gits, 50)})
}
