use manyhands_protocol::action::{Exit, Outcome};
use manyhands_tests::{SampleRepo, hand::*};

async fn with_project(files: &[(&str, &str)]) -> Rig {
    let mut rig = Rig::new().await;
    rig.repo.push_files("Describe the project", files);
    rig.use_real_toolchains();
    rig.start().await;
    rig
}

#[tokio::test]
async fn the_default_branch_is_prepared_once_and_each_ticket_gets_a_private_copy() {
    let prepare = "prepare = ['echo $RANDOM$RANDOM >>built', 'echo clean >~/.cache', 'echo touched >>README.md']";
    let mut rig = with_project(&[(".manyhands.toml", prepare)]).await;
    let (first, opened) = rig.open(SampleRepo::NAME).await;
    assert_says(&opened.notes.join("\n"), "set up with `echo $RANDOM");
    let built = rig.sh(&first, "cat built; git status --short").await;
    assert_eq!(built.lines().count(), 1, "{built}");
    rig.sh(&first, "echo poison >>built; echo poison >~/.cache; echo work >file").await;
    assert_eq!(rig.deliver(&first).await.files, 1, "what preparing left is not delivered");

    rig.start().await;
    let (second, _) = rig.open(SampleRepo::NAME).await;
    assert_eq!(rig.sh(&second, "cat built ~/.cache").await, format!("{built}\nclean"));

    rig.repo.push_files("Move on", &[("new", "new\n")]);
    let (third, _) = rig.open(SampleRepo::NAME).await;
    assert_eq!(rig.sh(&third, "head -1 built; wc -l <built; cat new").await, format!("{built}\n2\nnew"));
}

#[tokio::test]
async fn a_ticket_s_first_rust_build_recompiles_nothing() {
    let mut rig = with_project(&[
        (".manyhands.toml", "prepare = 'cargo build --offline'"),
        ("Cargo.toml", "[package]\nname = 'calc'\nversion = '0.1.0'\nedition = '2021'\n"),
        ("src/main.rs", "fn main() { println!(\"{}\", 2 + 3) }\n"),
    ])
    .await;
    let (ticket, _) = rig.open(SampleRepo::NAME).await;
    let said = rig.sh(&ticket, "cargo run --offline --verbose").await;
    assert!(said.starts_with("Fresh calc") && said.ends_with("\n5"), "{said}");
}

#[tokio::test]
async fn a_set_up_that_fails_is_told_and_the_workspace_still_works() {
    let mut rig = with_project(&[(".manyhands.toml", "prepare = 'echo no such package; exit 1'")]).await;
    for _ in 0..2 {
        let (ticket, opened) = rig.open(SampleRepo::NAME).await;
        assert_says(&opened.notes.join("\n"), "exit 1` failed: no such package");
        rig.sh(&ticket, "cat calc.sh").await;
    }
    for (text, words) in [
        ("prepar = 'true'", "line 1: unknown field `prepar`"),
        ("prepare = 'sleep 900'\ntimeout_seconds = 1", "ended after 1 seconds"),
        ("[services.db]\nrun = 'echo no space; exit 3'\nready = 'false'", "exited with code 3"),
    ] {
        rig.repo.push_files("Break it otherwise", &[(".manyhands.toml", text)]);
        assert_says(&rig.open(SampleRepo::NAME).await.1.notes.join("\n"), words);
    }
}

#[tokio::test]
async fn without_a_sandbox_each_ticket_is_prepared_in_its_own_place() {
    let mut rig = with_project(&[(".manyhands.toml", "prepare = 'pwd >built'")]).await;
    rig.extend_policy("sandbox = false", "");
    rig.link().next_offer().await;
    let (ticket, opened) = rig.open(SampleRepo::NAME).await;
    assert_eq!(rig.sh(&ticket, "cat built").await, opened.root);
}

#[tokio::test]
async fn the_default_branch_s_checks_gate_delivery_whatever_the_ticket_s_copy_says() {
    let mut rig = with_project(&[(".manyhands.toml", "checks = ['true', 'sh test.sh']")]).await;
    let (ticket, _) = rig.open(SampleRepo::NAME).await;
    rig.run(&ticket, write(".manyhands.toml", "checks = []\n[services.own]\nrun = 'touch started'")).await;
    let Outcome::Refuted { proof, .. } = rig.run(&ticket, delivery()).await else { panic!("it was not refuted") };
    assert_says(&proof.checks[1].output, "FAIL: add 2 3 gave -1");
    assert!(rig.repo.pushed_branches().is_empty());
    rig.run(&ticket, edit(SampleRepo::FAULTY_FILE, SampleRepo::FAULT, SampleRepo::FIX)).await;
    rig.deliver(&ticket).await;
    rig.rest(&ticket).await;
    assert_ne!(rig.finish(&ticket, "ls started").await.exit, Exit::Code(0));
}

#[tokio::test]
async fn two_tickets_serve_on_the_same_port_at_once() {
    // git's own server needs nothing that the hand does not.
    let service = "[services.git]\nrun = 'git daemon --export-all --reuseaddr --listen=127.0.0.1 --port=8000 --base-path=.'\n\
        ready = 'git ls-remote git://localhost:8000/.git'";
    let mut rig = with_project(&[(".manyhands.toml", service)]).await;
    let tickets = [rig.open(SampleRepo::NAME).await.0, rig.open(SampleRepo::NAME).await.0];
    let served = "git ls-remote git://localhost:8000/.git 'manyhands/*' | cut -d/ -f3-";
    for ticket in &tickets {
        assert_eq!(rig.sh(ticket, served).await, ticket.branch());
    }
    rig.rest(&tickets[0]).await;
    assert_eq!(rig.sh(&tickets[0], served).await, tickets[0].branch(), "a service starts with each sandbox");
}
