use manyhands_protocol::action::{Exit, Finished, Outcome};
use manyhands_tests::{expect, hand::*, until};

async fn capped(limits: &str) -> (Rig, Ticket) {
    let rig = Rig::new().await;
    rig.extend_policy(&format!("limits = {{ {limits} }}"), "");
    rig.started_with_ticket().await
}

#[track_caller]
fn assert_ended_for(end: Finished, words: &str) {
    assert_eq!(end.exit, Exit::Signal(9), "{}", printed(&end.output));
    assert_says(&printed(&end.output), words);
}

#[tokio::test]
async fn the_tree_that_passes_the_memory_cap_is_ended_and_told_why() {
    let (mut rig, ticket) = capped("memory_mb = 64").await;
    let modest = rig.start_job(&ticket, "mkfifo gate; cat gate").await;
    rig.wait_for_file(&ticket, "gate").await;
    // Each holds its block while it waits to write, and only together do they pass the cap.
    let greedy = "for _ in 1 2 3; do dd if=/dev/zero bs=30M count=1 | sleep 900 & done; wait";
    assert_ended_for(rig.finish(&ticket, greedy).await, "cap of 64 MiB of memory");
    rig.sh(&ticket, "echo alive >gate").await;
    assert_eq!(printed(&rig.job_end(modest).await.output), "alive\n");
}

#[tokio::test]
async fn too_many_processes_are_ended_even_if_they_shed_their_mark() {
    let (mut rig, ticket) = capped("processes = 20").await;
    let many = "for _ in $(seq 30); do sleep 900 & done; wait";
    assert_ended_for(rig.finish(&ticket, many).await, "cap of 20 processes");
    assert_eq!(rig.finish(&ticket, &format!("ulimit -x 1; {many}")).await.exit, Exit::Signal(9));
}

#[tokio::test]
async fn a_workspace_over_its_disk_cap_cannot_grow_and_can_be_cleared() {
    let (mut rig, ticket) = capped("disk_mb = 4").await;
    // In the workspace this file would pass the cap on the total, for which the guard may end the command.
    let one_file = "cd /tmp; head -c 5M /dev/zero 2>/dev/null >one; stat -c %s one; rm one";
    assert_eq!(rig.sh(&ticket, one_file).await.lines().last(), Some("4194304"));
    let filling = "for n in $(seq 600); do head -c 300K /dev/urandom >big$n; sleep 0.1; done";
    assert_ended_for(rig.finish(&ticket, filling).await, "cap of 4 MiB of disk");
    assert_says(&rig.refusal(&ticket, write("more", "more")).await, "Delete some files");
    rig.sh(&ticket, "rm big*").await;
    until("room", async || matches!(rig.run(&ticket, write("more", "more")).await, Outcome::Written { .. })).await;
}

#[tokio::test]
async fn commands_yield_the_processor_and_are_the_first_to_go_when_memory_runs_out() {
    let (mut rig, ticket) = capped("nice = 19").await;
    assert_eq!(rig.sh(&ticket, "nice; cat /proc/self/oom_score_adj").await, "19\n500");
}

#[tokio::test]
async fn a_paused_hand_finishes_what_runs_and_starts_nothing() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let job = rig.start_job(&ticket, super::commands::UNTIL_GO).await;
    rig.machine.cli(&["pause"]).await.ok();
    assert_says(&rig.link().next_offer().await.unavailable.unwrap(), "paused");
    let waiting = rig.begin(&ticket, bash("touch ran")).await;
    plant(rig.clone_of(&ticket).join("go"), "");
    assert_eq!(rig.job_end(job).await.exit, Exit::Code(0));

    rig.start().await;
    assert!(rig.link().offer.unavailable.is_some() && !rig.clone_of(&ticket).join("ran").exists());
    rig.machine.cli(&["resume"]).await.ok();
    assert_eq!(rig.link().next_offer().await.unavailable, None);
    expect!(rig.ask_again(waiting, bash("touch ran")).await, Outcome::Finished(end) if end.exit == Exit::Code(0) => ());
}
