use std::fs;

use manyhands_protocol::{
    action::{Action, Lines, Outcome},
    limits::{ACTION_TEXT_BYTES, PAGE_BYTES},
};
use manyhands_tests::{expect, hand::*};

async fn lines(rig: &mut Rig, ticket: &Ticket, path: &str, first_line: u64, max_lines: u32) -> Lines {
    expect!(rig.run(ticket, Action::Read { path: path.into(), first_line, max_lines }).await, Outcome::Lines(it) => it)
}

#[tokio::test]
async fn a_file_is_read_in_pages_of_whole_lines() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    rig.sh(&ticket, "seq 30000 >long; : >empty; { head -c 99999 /dev/zero; printf '\\nend'; } >wide").await;
    let some = lines(&mut rig, &ticket, "/workspace/calc/long", 9, 2).await;
    assert_eq!((&some.bytes[..], some.first_line, some.next_line), (&b"9\n10\n"[..], 9, Some(11)));

    let (mut whole, mut next) = (Vec::new(), Some(1));
    while let Some(line) = next {
        let page = lines(&mut rig, &ticket, "long", line, u32::MAX).await;
        assert!(page.bytes.len() <= PAGE_BYTES && page.bytes.ends_with(b"\n"));
        whole.extend(page.bytes);
        next = page.next_line;
    }
    assert_eq!(whole, fs::read(rig.clone_of(&ticket).join("long")).unwrap());

    let wide = lines(&mut rig, &ticket, "wide", 1, 10).await;
    assert_eq!((wide.bytes.len(), wide.cut, wide.next_line, wide.file_bytes), (PAGE_BYTES, true, Some(2), 100_003));
    assert_eq!(lines(&mut rig, &ticket, "wide", 2, 10).await.bytes, "end");
    assert_eq!(lines(&mut rig, &ticket, "empty", 1, 10).await.bytes, "");
    let beyond = Action::Read { path: "wide".into(), first_line: 3, max_lines: 1 };
    assert_says(&rig.refusal(&ticket, beyond).await, "has 2 lines");
}

#[tokio::test]
async fn what_is_not_a_file_is_refused_and_hangs_nothing() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    rig.sh(&ticket, "mkfifo pipe; ln -s loop loop; mkdir folder").await;
    let cases = [
        ("pipe", "not a regular"),
        ("/dev/zero", "not a regular"),
        ("loop", "circle"),
        ("folder", "folder"),
        ("", "empty"),
    ];
    for (path, words) in cases {
        for action in [read(path), write(path, "x"), edit(path, "a", "b")] {
            assert_says(&rig.refusal(&ticket, action).await, words);
        }
    }
    assert_says(&rig.refusal(&ticket, read("absent")).await, "No such file");
    assert_says(&rig.refusal(&ticket, write("/usr/x", "x")).await, "read-only");
    assert_says(&rig.refusal(&ticket, write("big", &"x".repeat(ACTION_TEXT_BYTES + 1))).await, "over 4 MiB");
}

#[tokio::test]
async fn an_edit_keeps_line_ends_the_byte_order_mark_the_mode_and_foreign_bytes() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    rig.sh(&ticket, r"printf '\357\273\277one\r\ntwo\r\nthree\r\ncaf\351\n' >f; chmod 751 f; ln -s f link").await;
    assert_eq!(rig.run(&ticket, edit("link", "two\nthree", "2\n2½\n3")).await, Outcome::Edited { line: 2 });
    let expected = ["\u{feff}one\r\n2\r\n2½\r\n3\r\ncaf".as_bytes(), b"\xe9\n"].concat();
    assert_eq!(fs::read(rig.clone_of(&ticket).join("f")).unwrap(), expected);
    assert_eq!(rig.sh(&ticket, "stat -c %a f; readlink link; git status --short").await, "751\nf\n?? f\n?? link");
}

#[tokio::test]
async fn an_edit_needs_exactly_one_match_and_shows_a_near_miss() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let missed = rig.refusal(&ticket, edit("calc.sh", "add() {\n\techo $(($1 - $2))", "x")).await;
    assert_says(&missed, "3\tadd() {\n4\t    echo $(($1 - $2))");
    assert_says(&rig.refusal(&ticket, edit("test.sh", "echo", "x")).await, "lines 7, 10");
    assert_eq!(rig.sh(&ticket, "git status --short").await, "");
}

#[tokio::test]
async fn a_write_makes_folders_and_keeps_a_mode() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    assert_eq!(rig.run(&ticket, write("a/b c/né.sh", "one")).await, Outcome::Written { created: true });
    rig.sh(&ticket, "chmod 755 a/*/*").await;
    assert_eq!(rig.run(&ticket, write("a/b c/né.sh", "echo two")).await, Outcome::Written { created: false });
    rig.run(&ticket, write("~/note", "three")).await;
    assert_eq!(rig.sh(&ticket, "'a/b c/né.sh'; cat ~/note").await, "two\nthree");
}
