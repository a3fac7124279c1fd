use std::{
    io::{Write, pipe},
    process::Command,
};

use manyhands_protocol::message::ToHand;
use manyhands_tests::{Process, binary, clean_command, hand::*, until};

/// Returns the process and its keyboard.
fn typing_into(command: &mut Command) -> (Process, impl Write + use<>) {
    let (input, keyboard) = pipe().unwrap();
    (Process::spawn(command.stdin(input)), keyboard)
}

#[tokio::test]
async fn a_person_works_in_the_ticket_s_sandbox_and_the_worker_is_told_until_it_has_heard() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    rig.sh(&ticket, "echo shared >/tmp/note; echo 'built' >.gitignore; echo earlier >earlier").await;
    let (mut person, mut keyboard) = typing_into(&mut rig.machine.command(&["attach", "tkt_1"]));
    writeln!(keyboard, "[ -t 0 ] && echo seen: $(cat /tmp/note) $((6 * 7))").unwrap();
    person.says("seen: shared 42").await;

    writeln!(keyboard, "touch built; echo fixed >calc.sh").unwrap();
    let (first, text) = rig.notice(&ticket).await;
    assert!(text.ends_with("before you edit them.\nM\tcalc.sh"), "{text}");
    rig.link().send(ToHand::ReleaseNotice(first)).await;

    writeln!(keyboard, "git rm --quiet README.md && git commit --quiet -m 'Drop it'; exit").unwrap();
    person.exit().await.ok();
    let (second, text) = rig.notice(&ticket).await;
    assert_says(&text, "D\tREADME.md");
    assert!(second.seq > first.seq && !text.contains("calc.sh"));
    rig.start().await;
    assert_eq!(rig.notice(&ticket).await, (second, text));
}

#[tokio::test]
async fn attaching_from_a_real_terminal_wakes_a_paused_ticket_and_passes_ctrl_c_on() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    rig.rest(&ticket).await;
    rig.machine.cli(&["pause"]).await.ok();
    rig.link().next_offer().await;

    let mut script = clean_command("script", &rig.owner_home());
    let session =
        "stty rows 31 cols 101; was=$(stty -g); \"$HAND\" attach 1; [ $was = $(stty -g) ] && echo terminal restored";
    script
        .args(["--quiet", "--command", session, "/dev/null"])
        .env("HAND", binary("hand"))
        .env("HAND_HOME", rig.machine.hand_home());
    let (mut person, mut keyboard) = typing_into(&mut script);
    until("the prompt", async || person.stdout().contains("[tkt_1]")).await;
    writeln!(keyboard, "sh -c 'stty size; exec sleep 900'").unwrap();
    person.says("31 101").await;
    write!(keyboard, "\x03").unwrap();
    until("the next prompt", async || person.stdout().matches("[tkt_1]").count() > 1).await;
    writeln!(keyboard, "exit").unwrap();
    person.says("terminal restored").await;
    until("the sandbox to rest again", async || !rig.has_sandbox(&ticket).await).await;

    rig.kill();
    rig.machine.cli(&["attach", "tkt_1"]).await.fails_with("not running");
}
