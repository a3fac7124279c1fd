use std::fs;

use manyhands_protocol::handshake::Verdict;
use manyhands_tests::{SampleRepo, hand::*};

#[tokio::test]
async fn a_healthy_hand_passes_and_is_not_disturbed() {
    let rig = Rig::new().await;
    rig.repo.push_files("Describe it", &[(".manyhands.toml", "prepare = 'true'\nservices.db.run = 'sleep 900'")]);
    let (mut rig, ticket) = rig.started_with_ticket().await;
    let report = rig.machine.cli(&["doctor"]).await.ok();
    for check in ["link", "clock", "daemon", "policy", "sandbox", "calc: git access", "calc: prepare", "calc: services"]
    {
        assert_says(&report, &format!("ok    {check}"));
    }
    assert!(rig.repo.pushed_branches().is_empty());
    rig.sh(&ticket, "true").await;
}

#[tokio::test]
async fn each_fault_is_named_with_its_fix() {
    let rig = Rig::new().await;
    let (programs, gone) = (rig.owner_home().join("bin"), SampleRepo::named("gone"));
    rig.machine.offer(&gone).await;
    fs::remove_dir_all(&gone.origin).unwrap();
    rig.repo.push_files("Need more", &[(".manyhands.toml", "prepare = 'echo broken; false'"), ("pnpm-lock.yaml", "")]);
    rig.brain.door(|door| door.date = "Thu, 01 Jan 2015 00:00:00 GMT".into());
    // Only what the hand itself needs, from folders that a sandbox shows, and a tool from one that it does not.
    plant(programs.join("pnpm"), "#!/bin/sh\n");
    rig.extend_policy(&format!("path = '{}'\nmounts = ['~/absent']", programs.display()), "");
    let doctor = async |words: &[&str]| {
        let report = manyhands_tests::run(rig.machine.command(&["doctor"]).env("PATH", "/nonexistent")).await;
        report.fails_with("checks failed");
        words.iter().for_each(|words| assert_says(&report.stdout, words));
    };
    doctor(&[
        "FAIL  clock: it differs from the brain's",
        "FAIL  daemon: it is not running. Start it with `hand run`",
        "pnpm is outside the sandbox. Add its installation to `mounts`",
        "FAIL  calc: prepare: fix the command in .manyhands.toml",
        "absent is in `mounts` and does not exist",
        "FAIL  gone: git access: cannot reach",
    ])
    .await;

    fs::remove_file(programs.join("pnpm")).unwrap();
    rig.brain.door(|door| door.verdict = Verdict::Pending);
    doctor(&["pnpm-lock.yaml calls for it", "FAIL  link: An operator must approve"]).await;
    plant(programs.join("bwrap"), "#!/bin/sh\nexit 1\n");
    doctor(&["FAIL  sandbox"]).await;
}
