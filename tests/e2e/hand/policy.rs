use std::fs;

use manyhands_protocol::action::Exit;
use manyhands_tests::{SampleRepo, expect, hand::*, repo::git, run};

#[tokio::test]
async fn repositories_are_added_once_listed_and_removed() {
    let rig = Rig::new().await;
    let policy = fs::read_to_string(rig.policy_file()).unwrap();
    let add = |more: &[&str]| rig.machine.command(&[&["repo", "add"], more].concat());
    fs::create_dir(rig.repo.checkout.join("below")).unwrap();
    run(add(&["."]).current_dir(rig.repo.checkout.join("below"))).await.ok();
    assert_eq!(fs::read_to_string(rig.policy_file()).unwrap(), policy);

    let namesake = SampleRepo::create();
    run(add(&[]).arg(&namesake.origin)).await.fails_with("--name");
    run(add(&["--name", "../up"]).arg(&namesake.origin)).await.fails_with("a name has");
    run(add(&["--name", "other"]).arg(&namesake.origin)).await.ok();
    run(&mut add(&["absent"])).await.fails_with("there is no folder absent");
    run(&mut add(&["."])).await.fails_with("not a git repository");
    rig.machine.cli(&["repo", "remove", "calc"]).await.ok();
    rig.machine.cli(&["repo", "remove", "calc"]).await.fails_with("not on offer");
    assert_eq!(rig.machine.cli(&["repo", "list"]).await.ok(), format!("other\t{}", namesake.origin.display()));
    assert_says(&fs::read_to_string(rig.policy_file()).unwrap(), "# How many tickets");
}

#[tokio::test]
async fn an_edit_takes_effect_and_a_broken_one_keeps_the_last_good_policy() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    rig.extend_policy("slots = 5", "");
    assert_eq!(rig.link().next_offer().await.slots, 5);

    let good = fs::read_to_string(rig.policy_file()).unwrap();
    rig.extend_policy("slotz = 9", "");
    assert_says(&rig.daemon().says("Keeping the last good policy").await, "line 1: unknown field `slotz`");
    let status = rig.status().await;
    assert_says(status["policy_error"].as_str().unwrap(), "slotz");
    assert_eq!(status["repos"][0], "calc");
    rig.sh(&ticket, "true").await;
    rig.machine.cli(&["repo", "remove", "calc"]).await.fails_with("slotz");

    fs::write(rig.policy_file(), format!("\u{feff}{}", good.replace("= 5", "= 2").replace('\n', "\r\n"))).unwrap();
    assert_eq!(rig.link().next_offer().await.slots, 2);
    rig.machine.offer(&SampleRepo::named("second")).await;
    assert_eq!(rig.link().next_offer().await.repos, ["calc", "second"]);
}

#[tokio::test]
async fn a_repository_that_is_withdrawn_is_out_of_reach_at_once() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    rig.sh(&ticket, "echo work >file").await;
    let job = rig.start_job(&ticket, "sleep 900").await;
    rig.machine.cli(&["repo", "remove", "calc"]).await.ok();
    assert_says(&expect!(rig.job_end(job).await.exit, Exit::Lost(text) => text), "changed its policy");
    rig.link().next_offer().await;

    let namesake = SampleRepo::create();
    rig.machine.offer(&namesake).await;
    rig.link().next_offer().await;
    for action in [read("file"), bash("true"), delivery()] {
        assert_says(&rig.refusal(&ticket, action).await, "no longer offers");
    }
    assert!(rig.clone_of(&ticket).join("file").exists());
}

#[tokio::test]
async fn a_service_finds_programs_by_the_path_that_set_up_recorded() {
    let mut rig = Rig::new().await;
    rig.env.push(("PATH", "/nonexistent".into()));
    let (mut rig, ticket) = rig.started_with_ticket().await;
    let expected = git(&rig.repo.checkout, &["--version"]);
    assert_eq!(rig.sh(&ticket, "git --version").await, expected);
    assert_says(&fs::read_to_string(rig.policy_file()).unwrap(), &std::env::var("PATH").unwrap());
}
