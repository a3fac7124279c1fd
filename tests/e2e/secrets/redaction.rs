//! A value that is in the workspace after all does not leave it.

use manyhands_protocol::{
    action::{Action, Outcome},
    limits::PAGE_BYTES,
};
use manyhands_tests::{expect, hand::*};

use super::*;

const MARK: &str = "[redacted:TOKEN]";

#[tokio::test]
async fn output_is_redacted_across_writes_and_before_it_is_cut_or_stored() {
    let (mut rig, ticket, _site) = bound(&[]).await;
    plant(rig.clone_of(&ticket).join("leak"), VALUE);
    assert_eq!(rig.sh(&ticket, "for n in $(seq 40); do tail -c +$n leak | head -c 1; done").await, MARK);
    for encode in ["base64", "(seq 20; cat) | base64", "od -An -tx1 | tr -d ' '"] {
        assert_says(&rig.sh(&ticket, &format!("cat leak | {encode}")).await, MARK);
    }
    let token = format!("echo token=ghp_{}", "x".repeat(36));
    assert_eq!(rig.sh(&ticket, &token).await, "token=[redacted:GitHub token]");
    // What might have become a secret is let go when the shell exits, even if a child still has the pipe.
    assert_eq!(rig.sh(&ticket, "printf canary-7").await, "canary-7");
    assert_eq!(rig.sh(&ticket, "sleep 600 & printf canary-7").await, "canary-7");

    let flood = rig.finish(&ticket, "yes $(cat leak) | head -9999").await;
    let (job, spools) = (ticket.last_op().seq, rig.clone_of(&ticket).with_file_name("output"));
    let page = expect!(rig.run(&ticket, Action::Output { job, offset: 9999 }).await, Outcome::Page(page) => page);
    let spool = std::fs::read(spools.join(format!("{job:020}"))).unwrap();
    for bytes in [&flood.output.head[..], &flood.output.tail, &page.bytes, &spool] {
        let text = String::from_utf8_lossy(bytes);
        assert!(text.contains(MARK) && !text.contains("canary") && !text.contains("registered"));
    }
}

#[tokio::test]
async fn files_and_errors_are_redacted_and_a_mark_cannot_be_written_back() {
    let (mut rig, ticket, _site) = bound(&[]).await;
    let (file, content) = (rig.clone_of(&ticket).join("settings"), format!("port = 1\nkey = {VALUE}\n"));
    plant(&file, &content);
    plant(file.with_file_name("long"), &format!("{}{VALUE}", " ".repeat(PAGE_BYTES - 20)));
    let mut text_of = async |path| expect!(rig.run(&ticket, read(path)).await, Outcome::Lines(lines) => lines.bytes);
    assert_eq!(text_of("settings").await, format!("port = 1\nkey = {MARK}\n"));
    assert!(text_of("long").await.trim_ascii().is_empty());
    assert_says(&rig.refusal(&ticket, edit("settings", "key = canary-7c1f0b2e9d4a6 ", "")).await, MARK);

    let marked = format!("port = 2\nkey = {MARK}\n");
    for action in [write("settings", &marked), edit("settings", "port = 1", &marked), edit("settings", MARK, "")] {
        assert_says(&rig.refusal(&ticket, action).await, "in place of a credential");
    }
    assert_eq!(std::fs::read_to_string(&file).unwrap(), content);
    expect!(rig.run(&ticket, edit("settings", "port = 1", "[redacted:other]")).await, Outcome::Edited { .. } => ());
}
