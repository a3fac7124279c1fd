use std::fs;

use manyhands_protocol::{
    action::{Action, Exit, Outcome},
    message::{FromHand, ToHand},
};
use manyhands_tests::{expect, hand::*, process::Signal, until};

use super::commands::UNTIL_GO;

const COUNTED: &str = "echo ran >>count; echo counted";

async fn runs(rig: &mut Rig, ticket: &Ticket) -> String {
    rig.sh(ticket, "cat count | wc -l").await
}

#[tokio::test]
async fn a_new_daemon_waits_for_a_lock_that_outlives_the_old_one_by_a_moment() {
    let mut rig = Rig::new().await;
    let path = rig.machine.hand_home().join("daemon.lock");
    let lock = std::fs::File::create(&path).unwrap();
    lock.lock().unwrap();
    rig.spawn();
    let descriptors = format!("/proc/{}/fd", rig.daemon().pid());
    let has_opened_it = async || {
        std::fs::read_dir(&descriptors)
            .unwrap()
            .flatten()
            .any(|fd| std::fs::read_link(fd.path()).is_ok_and(|it| it == path))
    };
    manyhands_tests::until("the daemon to try the lock", has_opened_it).await;
    drop(lock);
    rig.reconnect().await;
    assert!(rig.daemon().is_running());
}

#[tokio::test]
async fn an_outcome_is_kept_until_released_and_its_command_runs_once() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let op = rig.begin(&ticket, bash(COUNTED)).await;
    let outcome = rig.outcome(op).await;
    assert_eq!(rig.ask_again(op, bash(COUNTED)).await, outcome);
    rig.start().await;
    assert_eq!(rig.ask_again(op, bash(COUNTED)).await, outcome);

    assert_eq!(rig.ask_again(op, bash("something else")).await, Outcome::Ahead);
    rig.link().send(ToHand::Run { op, action: bash(COUNTED), again: false }).await;
    assert_eq!(rig.outcome(op).await, Outcome::Ahead);
    rig.link().send(ToHand::Release(op)).await;
    assert_eq!(rig.ask_again(op, bash(COUNTED)).await, Outcome::Ahead);
    rig.start().await;
    assert_eq!(rig.ask_again(op, bash(COUNTED)).await, Outcome::Ahead);
    assert_eq!(runs(&mut rig, &ticket).await, "1");
}

#[tokio::test]
async fn an_operation_that_never_arrived_runs_when_it_is_asked_for_again() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    rig.start().await;
    expect!(rig.ask_again(ticket.next_op(), bash(COUNTED)).await, Outcome::Finished(_) => ());
    assert_eq!(runs(&mut rig, &ticket).await, "1");
}

#[tokio::test]
async fn a_command_outlives_its_connection() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let command = bash(&format!("{COUNTED}; {UNTIL_GO}"));
    let op = rig.begin(&ticket, command.clone()).await;
    rig.wait_for_file(&ticket, "count").await;
    rig.reconnect().await;
    rig.link().send(ToHand::Run { op, action: command, again: true }).await;
    rig.sh(&ticket, "touch go").await;
    expect!(rig.outcome(op).await, Outcome::Finished(end) if printed(&end.output) == "counted\n" => ());
    assert_eq!(runs(&mut rig, &ticket).await, "1");
}

#[tokio::test]
async fn after_sigkill_the_model_is_told_what_is_known_and_the_workspace_survives() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let job = rig.start_job(&ticket, "echo so far; exec 9>lock; flock 9; touch locked; sleep 900").await;
    let output = Action::Output { job: job.seq, offset: 0 };
    until("output", async || matches!(rig.run(&ticket, output.clone()).await, Outcome::Page(it) if it.total > 0)).await;
    rig.wait_for_file(&ticket, "locked").await;
    let command = bash(&format!("{COUNTED}; touch written; sleep 900"));
    let op = rig.begin(&ticket, command.clone()).await;
    // `count` exists before its line does.
    rig.wait_for_file(&ticket, "written").await;

    rig.start().await;
    let end = rig.job_end(job).await;
    assert_eq!(printed(&end.output), "so far\n");
    assert_says(&expect!(end.exit, Exit::Lost(text) => text), "stopped without warning");
    match rig.ask_again(op, command).await {
        Outcome::Unknown(text) => assert_says(&text, "was not run again"),
        other => expect!(other, Outcome::Finished(end) if matches!(end.exit, Exit::Lost(_)) => ()),
    }
    assert_eq!(runs(&mut rig, &ticket).await, "1");
    // The lock is free only if the old sandbox died with its daemon.
    rig.sh(&ticket, "flock lock true").await;
}

#[tokio::test]
async fn a_signal_stops_the_hand_cleanly_and_keeps_what_a_command_printed() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    for (signal, marker) in [(Signal::TERM, "terminated"), (Signal::INT, "interrupted")] {
        let command = bash(&format!("touch {marker}; sleep 900"));
        let op = rig.begin(&ticket, command.clone()).await;
        rig.wait_for_file(&ticket, marker).await;
        rig.daemon().signal(signal);
        rig.daemon().exit().await.ok();
        rig.start().await;
        let end = expect!(rig.ask_again(op, command).await, Outcome::Finished(end) => end);
        assert_says(&expect!(end.exit, Exit::Lost(text) => text), "shut down");
    }
}

#[tokio::test]
async fn a_lost_or_torn_journal_means_unknown_and_new_work_goes_on() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let journal = rig.machine.hand_home().join("journal/entries");
    let remove = || fs::remove_file(&journal).unwrap();
    let tear = || {
        let mut bytes = fs::read(&journal).unwrap();
        let snapshot = 12 + u32::from_le_bytes(*bytes.first_chunk().unwrap()) as usize;
        bytes[snapshot + 9..].fill(0);
        fs::write(&journal, bytes).unwrap();
    };
    for damage in [&remove as &dyn Fn(), &tear] {
        let op = rig.begin(&ticket, bash(COUNTED)).await;
        rig.outcome(op).await;
        rig.kill();
        damage();
        rig.start().await;
        assert_says(
            &expect!(rig.ask_again(op, bash(COUNTED)).await, Outcome::Unknown(text) => text),
            "lost its record",
        );

        let fresh = rig.begin(&ticket, bash("true")).await;
        expect!(rig.outcome(fresh).await, Outcome::Finished(_) => ());
        rig.start().await;
        expect!(rig.ask_again(op, bash(COUNTED)).await, Outcome::Unknown(_) => ());
    }
    assert_eq!(runs(&mut rig, &ticket).await, "2");
}

#[tokio::test]
async fn a_job_that_ends_unheard_of_is_told_after_its_running() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let command = format!("touch began; {UNTIL_GO}");
    let action = Action::Bash { command, terminal: false, patience_ms: 300, timeout_s: 60 };
    let op = rig.begin(&ticket, action.clone()).await;
    rig.wait_for_file(&ticket, "began").await;
    rig.reconnect().await;
    let spool = rig.clone_of(&ticket).with_file_name(format!("output/{:020}", op.seq));
    until("the command to become a job", async || spool.exists()).await;
    plant(rig.clone_of(&ticket).join("go"), "");
    let output = Action::Output { job: op.seq, offset: 0 };
    until("its end", async || matches!(rig.run(&ticket, output.clone()).await, Outcome::Page(it) if it.exit.is_some()))
        .await;

    rig.link().passed_over.retain(|frame| !matches!(frame, FromHand::JobEnded { .. }));
    expect!(rig.ask_again(op, action).await, Outcome::Running(_) => ());
    assert_eq!(rig.job_end(op).await.exit, Exit::Code(0));
}

#[tokio::test]
async fn the_journal_stays_small() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let kept = rig.begin(&ticket, bash(COUNTED)).await;
    let outcome = rig.outcome(kept).await;
    for _ in 0..40 {
        rig.sh(&ticket, "seq 4000").await;
    }
    assert_eq!(fs::metadata(rig.machine.hand_home().join("journal/entries")).unwrap().len(), 256 << 10);
    rig.start().await;
    assert_eq!(rig.ask_again(kept, bash(COUNTED)).await, outcome);
}
