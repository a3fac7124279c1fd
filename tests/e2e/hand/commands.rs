use std::fs;

use manyhands_protocol::{
    action::{Action, Exit, Outcome, Page},
    limits::{EXCERPT_HEAD_BYTES, EXCERPT_TAIL_BYTES, PAGE_BYTES},
    message::{FromHand, ToHand},
};
use manyhands_tests::{SampleRepo, eventually, expect, hand::*, until};

/// One child stays, one leaves its session, and one also loses its parent and its environment.
const FAMILY: &str = "sleep 901 & setsid sleep 902 & (env -i setsid sleep 903 &); \
    until [ $(grep -lx sleep /proc/[0-9]*/comm | wc -l) -ge 3 ]; do :; done; touch born; wait";
const SLEEPERS: &str = "cat /proc/[0-9]*/comm 2>/dev/null | grep -cx sleep || true";
pub const UNTIL_GO: &str = "until [ -e go ]; do sleep 0.05; done";

async fn page(rig: &mut Rig, ticket: &Ticket, job: u64, offset: u64) -> Page {
    expect!(rig.run(ticket, Action::Output { job, offset }).await, Outcome::Page(page) => page)
}

async fn no_sleeper_is_left(rig: &mut Rig, ticket: &Ticket) {
    until("the tree to die", async || rig.sh(ticket, SLEEPERS).await == "0").await;
}

#[tokio::test]
async fn a_command_gives_its_exit_and_both_streams_in_order() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let finished = rig.finish(&ticket, r"pwd; echo err >&2; printf 'a\0\377'; exit 7").await;
    assert_eq!(finished.exit, Exit::Code(7));
    assert_eq!(finished.output.head, b"/workspace/calc\nerr\na\0\xff"[..]);
    assert_eq!(rig.finish(&ticket, "kill -9 $$").await.exit, Exit::Signal(9));
    assert_eq!(rig.sh(&ticket, "yes | head -1").await, "y", "SIGPIPE has its default action");
    assert_eq!(rig.sh(&ticket, &format!("wc -c <<<{}", "x".repeat(300_000))).await, "300001");
    assert_says(&rig.refusal(&ticket, bash("echo \0")).await, "NUL");
}

#[tokio::test]
async fn no_pager_editor_or_prompt_hangs_a_command() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    assert_eq!(rig.sh(&ticket, "cat; read -r line || echo empty; [ -t 1 ] || echo plain").await, "empty\nplain");
    assert_ne!(rig.finish(&ticket, "read -rs password </dev/tty").await.exit, Exit::Code(0));
    rig.sh(&ticket, "git commit --amend && git rebase --interactive --root").await;
    assert_says(
        &printed(&rig.finish(&ticket, "git credential fill <<<url=https://localhost").await.output),
        "disabled",
    );
    let paged = Action::Bash { command: "git log -p".into(), terminal: true, patience_ms: 60_000, timeout_s: 60 };
    expect!(rig.run(&ticket, paged).await, Outcome::Finished(end) if end.exit == Exit::Code(0) => ());
}

#[tokio::test]
async fn a_background_child_neither_holds_the_call_nor_dies_of_printing() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    assert_eq!(rig.sh(&ticket, &format!("({UNTIL_GO}; echo late; sleep 900) & echo early")).await, "early");
    let job = ticket.last_op().seq;
    rig.sh(&ticket, "touch go").await;
    until("the child's output", async || page(&mut rig, &ticket, job, 0).await.bytes == "early\nlate\n").await;
    assert_eq!(rig.finish(&ticket, "yes & echo started").await.exit, Exit::Code(0));

    rig.run(&ticket, Action::Kill { job }).await;
    no_sleeper_is_left(&mut rig, &ticket).await;
}

#[tokio::test]
async fn a_timeout_ends_the_whole_tree() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let action = Action::Bash { command: FAMILY.into(), terminal: false, patience_ms: 60_000, timeout_s: 1 };
    expect!(rig.run(&ticket, action).await, Outcome::Finished(end) if end.exit == Exit::TimedOut => ());
    no_sleeper_is_left(&mut rig, &ticket).await;
}

#[tokio::test]
async fn kill_ends_one_whole_tree_and_no_other() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let doomed = rig.start_job(&ticket, FAMILY).await;
    rig.wait_for_file(&ticket, "born").await;
    let spared = rig.start_job(&ticket, "mkfifo gate; read -r word <gate; echo $word").await;
    let killed = rig.run(&ticket, Action::Kill { job: doomed.seq }).await;
    expect!(killed, Outcome::Finished(end) if end.exit == Exit::Stopped => ());
    no_sleeper_is_left(&mut rig, &ticket).await;

    rig.wait_for_file(&ticket, "gate").await;
    rig.sh(&ticket, "echo alive >gate").await;
    assert_eq!(printed(&rig.job_end(spared).await.output), "alive\n");
    assert_eq!(rig.link().passed_over, [], "a killed job sends no end");
    assert_says(&rig.refusal(&ticket, Action::Kill { job: 999 }).await, "no job 999");
}

#[tokio::test]
async fn endless_output_is_cut_to_its_ends_and_can_be_paged() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let whole: Vec<u8> = (1..=2_000_000).flat_map(|n| format!("{n}\n").into_bytes()).collect();
    let output = rig.finish(&ticket, "seq 2000000").await.output;
    let job = ticket.last_op().seq;
    assert_eq!(output.head, whole[..EXCERPT_HEAD_BYTES]);
    assert_eq!(output.tail, whole[whole.len() - EXCERPT_TAIL_BYTES..]);
    assert_eq!(output.skipped as usize, whole.len() - EXCERPT_HEAD_BYTES - EXCERPT_TAIL_BYTES);

    rig.start().await;
    for asked in [0, 1_000_000, 6_000_000, (12 << 20) - 100] {
        let page = page(&mut rig, &ticket, job, asked).await;
        assert_eq!(page.offset > asked, asked == 6_000_000, "only the middle is gone");
        assert_eq!(page.bytes, whole[page.offset as usize..][..PAGE_BYTES]);
        assert_eq!((page.total, page.exit), (whole.len() as u64, Some(Exit::Code(0))));
    }
    let spools = fs::read_dir(rig.clone_of(&ticket).with_file_name("output")).unwrap();
    assert!(spools.map(|spool| spool.unwrap().metadata().unwrap().len()).sum::<u64>() < 9 << 20);
}

#[tokio::test]
async fn a_slow_command_becomes_a_job_whose_end_is_told_until_released() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let job = rig.start_job(&ticket, &format!("echo one; {UNTIL_GO}; echo two; exit 3")).await;
    let so_far =
        eventually("output", async || Some(page(&mut rig, &ticket, job.seq, 0).await).filter(|it| it.total > 0)).await;
    assert_eq!((&so_far.bytes[..], so_far.exit), (&b"one\n"[..], None));
    assert_says(&rig.refusal(&ticket, Action::Input { job: job.seq, text: "y".into() }).await, "no terminal");

    rig.sh(&ticket, "touch go").await;
    let end = rig.job_end(job).await;
    assert_eq!((&end.exit, printed(&end.output).as_str()), (&Exit::Code(3), "one\ntwo\n"));
    rig.start().await;
    assert_eq!(rig.job_end(job).await, end);
    rig.link().send(ToHand::ReleaseJob(job)).await;
    rig.sh(&ticket, "true").await;
    rig.reconnect().await;
    rig.sh(&ticket, "true").await;
    assert_eq!(rig.link().passed_over, []);
}

#[tokio::test]
async fn a_terminal_can_be_typed_into() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let command = "[ -t 0 ] && read -r name </dev/tty && echo \"hello $name\"".into();
    let action = Action::Bash { command, terminal: true, patience_ms: 0, timeout_s: 60 };
    let job = expect!(rig.run(&ticket, action).await, Outcome::Running(_) => ticket.last_op());
    expect!(rig.run(&ticket, Action::Input { job: job.seq, text: "Ada\n".into() }).await, Outcome::Page(_) => ());
    let end = rig.job_end(job).await;
    assert_eq!((end.exit, printed(&end.output).as_str()), (Exit::Code(0), "Ada\r\nhello Ada\r\n"));
}

#[tokio::test]
async fn halt_ends_earlier_operations_and_spares_later_ones() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    rig.start_job(&ticket, "sleep 900").await;
    let waited_for = rig.begin(&ticket, bash(FAMILY)).await;
    rig.wait_for_file(&ticket, "born").await;
    let (never_sent, last) = (ticket.next_op(), ticket.next_op());
    let later = rig.begin(&ticket, bash("mkfifo gate; cat gate")).await;
    rig.wait_for_file(&ticket, "gate").await;

    rig.halt(last).await;
    expect!(rig.outcome(waited_for).await, Outcome::Finished(end) if end.exit == Exit::Stopped => ());
    let late = rig.ask_again(never_sent, bash("touch ran")).await;
    assert_says(&expect!(late, Outcome::Failed(text) => text), "stopped before");
    no_sleeper_is_left(&mut rig, &ticket).await;
    rig.sh(&ticket, "[ ! -e ran ] && echo alive >gate").await;
    expect!(rig.outcome(later).await, Outcome::Finished(end) if printed(&end.output) == "alive\n" => ());
    assert_eq!(rig.link().passed_over, [], "a halted job sends no end");

    rig.halt(ticket.last_op()).await;
    assert!(!rig.has_sandbox(&ticket).await);
    rig.sh(&ticket, "[ -e born ]").await;
}

#[tokio::test]
async fn a_resting_sandbox_exits_once_its_job_has_ended() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let job = rig.start_job(&ticket, &format!("touch /tmp/gone ~/kept; sleep 900 & {UNTIL_GO}")).await;
    rig.link().send(ToHand::Rest(ticket.id)).await;
    assert!(rig.has_sandbox(&ticket).await);
    plant(rig.clone_of(&ticket).join("go"), "");
    assert_eq!(rig.job_end(job).await.exit, Exit::Code(0));
    until("the sandbox to exit", async || !rig.has_sandbox(&ticket).await).await;
    assert_eq!(rig.sh(&ticket, &format!("[ -e ~/kept ] && [ ! -e /tmp/gone ] && {SLEEPERS}")).await, "0");
}

#[tokio::test]
async fn beyond_its_slots_and_one_more_the_hand_evicts_the_idle_or_waits() {
    let rig = Rig::new().await;
    rig.extend_policy("slots = 1", "");
    let (mut rig, first) = rig.started_with_ticket().await;
    let (second, _) = rig.open(SampleRepo::NAME).await;
    let (third, _) = rig.open(SampleRepo::NAME).await;
    assert!(!rig.has_sandbox(&first).await && rig.has_sandbox(&second).await);

    let job = rig.start_job(&second, UNTIL_GO).await;
    rig.start_job(&third, UNTIL_GO).await;
    let waiting = rig.begin(&first, bash("touch ran")).await;
    rig.sh(&second, "true").await;
    assert!(!rig.has_sandbox(&first).await);

    rig.sh(&second, "touch go").await;
    expect!(rig.outcome(waiting).await, Outcome::Finished(_) => ());
    assert!(matches!(rig.link().passed_over.pop_front(), Some(FromHand::JobEnded { op, .. }) if op == job));
}

#[tokio::test]
async fn a_shell_that_was_started_ahead_runs_a_command_as_a_new_one_does() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    rig.sh(&ticket, "true").await;
    // Too long for the waiting shell.
    let padding = format!("\n#{}", "x".repeat(5000));
    for command in [
        "nope\necho $LINENO $0 $# $?",
        "cat; ls /proc/self/fd; pwd; env | sort | grep -v '^_=\\|^SHLVL='; true",
        "printf '%s|' '修复' ' a\\b ' \"$IFS\"; cat <<END\n\t$-\nEND",
        "set -e; false && true; echo on; false; echo off",
        "trap 'echo bye' EXIT; exit 3",
    ] {
        let (ahead, anew) =
            (rig.finish(&ticket, command).await, rig.finish(&ticket, &(command.to_owned() + &padding)).await);
        assert_eq!((ahead.exit, printed(&ahead.output)), (anew.exit, printed(&anew.output)));
    }

    let waiting = "grep -l 'BASH_EXECUTION_[S]TRING' /proc/[0-9]*/cmdline | cut -d/ -f3 | grep -vx $$";
    let kill = format!("until pid=$({waiting}); do :; done; kill -9 $pid; while [ -e /proc/$pid ]; do :; done");
    rig.sh(&ticket, &(kill + &padding)).await;
    assert_eq!(rig.sh(&ticket, "echo still here").await, "still here");
}
