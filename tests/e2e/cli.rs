//! The `brain` command line, as a person or a script uses it.

use manyhands_tests::{
    Process, World, binary, clean_command, fix_and_deliver,
    model::{Answer, Gate, Request, Role, steps, with_worker},
    process::{Signal, descendants, is_alive},
    run, text, until,
};
use serde_json::json;

use crate::held::{self, HeldCommand};

const BRANCH: &str = "manyhands/tkt-1-fix-the-failing-test";

fn answers_directly(words: &'static str) -> impl Fn(&Request) -> Answer {
    move |request| Answer::call("reply", json!({"to": request.cards()[0].id, "text": words}))
}

#[track_caller]
fn assert_has(printed: &str, words: &[&str]) {
    for word in words {
        assert!(printed.contains(word), "`{word}` should be in:\n{printed}");
    }
}

#[tokio::test]
async fn ask_wait_ends_with_the_reply_and_the_branch_and_the_other_commands_show_the_work() {
    let world = World::builder().steps(fix_and_deliver()).with_hand().start().await;
    assert_has(&world.cli(&["tickets"]).await.ok(), &["No tickets", "brain ask"]);

    let asked = world.cli(&["ask", "--wait", "Fix the failing test"]).await;
    assert_has(&asked.ok(), &["the test passes", "tkt_1"]);
    assert!(asked.ok().ends_with(BRANCH), "{asked:#?}");
    assert!(!format!("{}{}", asked.stdout, asked.stderr).contains(['\x1b', '\r']), "a pipe gets plain lines");

    assert_has(&world.cli(&["tickets"]).await.ok(), &["tkt_1", "done", "Fix the failing test", BRANCH]);
    assert_eq!(world.cli(&["tickets", "--json"]).await.json()["tickets"][0]["id"], "tkt_1");
    assert_eq!(world.cli(&["tickets", "--open", "--json"]).await.json()["tickets"], json!([]));
    assert_has(&world.cli(&["machines"]).await.ok(), &["online", "calc", &world.hands[0].fingerprint]);

    let ticket = world.cli(&["show", "tkt_1", "--json"]).await.json();
    assert_eq!(ticket, world.object("tkt_1").await);
    assert_has(&world.cli(&["show", " TKT_1 "]).await.ok(), &["stage: done", BRANCH]);
    for (neighbour, words) in
        [("trigger", "Fix the failing test"), ("thread", "the test passes"), ("session", "PASS"), ("machine", "calc")]
    {
        assert_has(&world.cli(&["show", &text(&ticket[neighbour])]).await.ok(), &[words]);
    }
}

#[tokio::test]
async fn ask_wait_shows_live_progress_on_a_terminal() {
    let mut world = HeldCommand::world().start().await;
    let ask = world.cli_command(&[]);
    let mut terminal = clean_command("script", ask.get_current_dir().unwrap());
    terminal.envs(ask.get_envs().filter_map(|(name, value)| Some((name, value?))));
    terminal.env("TERM", "xterm").env("BRAIN", ask.get_program());
    let line = r#"stty cols 100 rows 30; "$BRAIN" ask --wait "Count the runs""#;
    let mut terminal = Process::spawn(terminal.args(["--quiet", "--return", "--command", line, "/dev/null"]));

    until("the command to be shown", async || terminal.stdout().contains("tkt_1: bash echo ran")).await;
    std::fs::write(world.hand().workspace_file("runs").await.with_file_name("go"), "").unwrap();

    let screen = terminal.exit().await.ok();
    let (_, after_the_spinner) = screen.rsplit_once("\x1b[2K").expect("the spinner's line is cleared");
    assert_has(after_the_spinner, &["The runs are counted.", "manyhands/tkt-1-count-the-runs"]);
}

#[tokio::test]
async fn the_exit_code_of_ask_wait_says_how_it_ended() {
    let world = World::builder().with_hand().start().await;
    for (state, code) in [("done", 0), ("question", 3), ("blocked", 4), ("dropped", 4)] {
        world.model.set_script(with_worker(steps([Answer::report(state, "This is how it stands.")])));
        let asked = world.cli(&["ask", "--wait", "--json", "Look into it"]).await;
        assert_eq!(asked.code, Some(code), "{state}: {asked:#?}");
        let ending: serde_json::Value = serde_json::from_str(&asked.stdout).unwrap();
        assert_eq!(ending["replies"][0]["text"], "This is how it stands.");
    }

    world.model.set_script(answers_directly("Four."));
    assert_eq!(world.cli(&["ask", "--wait", "What is two and two?"]).await.ok(), "Four.");
}

#[tokio::test]
async fn a_question_is_answered_on_the_same_thread() {
    let answers = [Answer::report("question", "Tabs or spaces?"), Answer::report("done", "Spaces it is.")];
    let world = World::builder().steps(answers).with_hand().start().await;

    let first = world.cli(&["ask", "--wait", "--thread", "ada's style", "Reformat it"]).await;
    assert_has(&first.stdout, &["Tabs or spaces?"]);
    assert_has(&first.stderr, &[r"brain ask --thread 'ada'\''s style'"]);

    let second = world.cli(&["ask", "--wait", "--thread", "ada's style", "Spaces"]).await.ok();
    assert!(second.contains("Spaces it is.") && !second.contains("Tabs or"), "{second}");
    assert_eq!(world.tickets().await.len(), 1);
}

#[tokio::test]
async fn ask_wait_outlasts_a_replica() {
    let gate = Gate::new();
    let mut world = World::builder().steps([Answer::report("done", "Done.").held(&gate)]).with_hand().start().await;
    let mut ask = Process::spawn(&mut world.cli_command(&["ask", "--wait", "Look into it"]));
    world.model.wait_for(|request| request.role == Role::Worker).await;

    world.restart_brain().await;
    gate.open();

    assert_has(&ask.exit().await.ok(), &["Done."]);
}

#[tokio::test]
async fn ctrl_c_ends_the_wait_and_not_the_work() {
    let gate = Gate::new();
    let world = World::builder().steps([Answer::report("done", "Done.").held(&gate)]).with_hand().start().await;
    let mut ask = Process::spawn(&mut world.cli_command(&["ask", "--wait", "Look into it"]));
    world.model.wait_for(|request| request.role == Role::Worker).await;

    ask.signal(Signal::INT);
    assert_ne!(ask.exit().await.code, Some(0));
    gate.open();

    world.stage("tkt_1", "done").await;
}

#[tokio::test]
async fn stop_ends_the_command_and_the_wait_and_keeps_the_files() {
    let mut world = World::builder().worker(held::worker).with_hand().start().await;
    let mut ask = Process::spawn(&mut world.cli_command(&["ask", "--wait", "Count the runs"]));
    let runs = world.hand().workspace_file("runs").await;
    let mut shells = descendants(world.hand().daemon().pid());
    shells
        .retain(|pid| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains("echo ran")));
    assert!(!shells.is_empty());

    assert_has(&world.cli(&["stop", "tkt_1"]).await.ok(), &["Stopped tkt_1"]);

    assert_eq!(ask.exit().await.code, Some(4));
    until("the command to end", async || !shells.iter().copied().any(is_alive)).await;
    assert!(runs.exists());
    assert_eq!(world.cli(&["stop", "tkt_1", "--json"]).await.json()["stage"], "stopped");
}

#[tokio::test]
async fn ask_without_wait_returns_ids_and_reads_standard_input() {
    let world = World::builder().start().await;
    let words = "Fix «this»:\n\n  $(rm -rf) 'it' \"all\"";
    let mut ask = Process::spawn_with_input(&mut world.cli_command(&["ask", "--json", "-"]), words.as_bytes());

    let receipt = ask.exit().await.json();
    let trigger = world.object(&text(&receipt["trigger_id"])).await;
    assert_eq!((&trigger["text"], &trigger["thread"]), (&json!(words), &receipt["thread_id"]));
}

#[tokio::test]
async fn text_from_people_and_models_cannot_steer_the_terminal() {
    const STEERING: &str = "Look \x1b]0;title\x07 \x1b[2J \u{9b}2J here";
    let world = World::builder().script(answers_directly(STEERING)).start().await;

    for args in [&["ask", "--wait", STEERING][..], &["show", "thr_1"], &["show", "trg_1", "--json"]] {
        let printed = world.cli(args).await.ok();
        assert!(printed.contains("Look") && !printed.contains(['\x1b', '\x07', '\u{9b}']), "{args:?}: {printed:?}");
    }
}

#[tokio::test]
async fn a_token_is_printed_alone_stored_hashed_and_can_be_revoked() {
    let world = World::builder().start().await;
    let token_command = async |args: &[&str]| run(world.server_command(&["token"]).args(args)).await;

    let created = token_command(&["create", "bob", "--role", "member"]).await;
    let token = created.ok();
    assert_eq!(created.stdout, format!("{token}\n"));
    assert!(!world.db.dump().contains(token.rsplit('_').next().unwrap()));
    let tickets = async || run(world.cli_command(&["tickets"]).env("BRAIN_TOKEN", format!(" {token}\r\n"))).await;
    tickets().await.ok();

    assert_has(&token_command(&["list"]).await.ok(), &["bob", "member"]);
    token_command(&["revoke", "bob"]).await.ok();
    tickets().await.fails_with("revoked");
    token_command(&["revoke", "bob"]).await.fails_with("no token");
    token_command(&["create", "bob smith", "--role", "member"]).await.fails_with("not a name");
    world.cli(&["token", "create", "bob", "--role", "member"]).await.fails_with("DATABASE_URL");
}

#[tokio::test]
async fn errors_exit_with_1_and_say_what_to_do() {
    let world = World::builder().start().await;
    let fails = async |command: &mut std::process::Command, words: &str| {
        let output = run(command).await;
        output.fails_with(words);
        assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""));
    };

    fails(&mut world.cli_command(&["show", "tkt_99"]), "tkt_99 was not found").await;
    fails(&mut world.cli_command(&["stop", "tkt_99"]), "tkt_99 was not found").await;
    fails(&mut world.cli_command(&["ask", "  "]), "empty").await;
    fails(world.cli_command(&["tickets"]).env_remove("BRAIN_URL"), "brain up").await;
    fails(world.cli_command(&["tickets"]).env_remove("BRAIN_TOKEN"), "BRAIN_TOKEN").await;
    fails(world.cli_command(&["tickets"]).env("BRAIN_URL", "127.0.0.1:7700"), "http://").await;
    fails(world.server_command(&["serve"]).env_remove("DATABASE_URL"), "DATABASE_URL").await;
    fails(&mut world.server_command(&["serve", "--listen", &world.brain.address.to_string()]), "--listen").await;
    fails(&mut world.server_command(&["serve", "--config", "absent.toml"]), "absent.toml").await;
    world.relay.unplug();
    fails(&mut world.cli_command(&["ask", "--wait", "Hello"]), "cannot reach the brain").await;
}

#[tokio::test]
async fn every_command_has_help_and_wrong_usage_exits_with_2() {
    let home = tempfile::tempdir().unwrap();
    let brain = async |args: &[&str]| run(clean_command(binary("brain"), home.path()).args(args)).await;

    let overview = brain(&["--help"]).await.ok();
    for (command, words) in [
        ("up", "--repo <PATH>"),
        ("serve", "--listen <ADDR>"),
        ("ask", "exit code"),
        ("tickets", "--json"),
        ("show", "--json"),
        ("stop", "--json"),
        ("machines", "approve"),
        ("token", "create"),
    ] {
        assert_has(&overview, &[&format!("\n  {command} ")]);
        assert_has(&brain(&[command, "--help"]).await.ok(), &[words]);
    }

    let fingerprint = format!("SHA256:{}", "A".repeat(43));
    for (args, words) in [
        (&["ask"][..], "<TEXT>"),
        (&["stop", "thr_1"], "tkt_"),
        (&["token", "create", "bob", "--role", "boss"], "operator"),
        (&["machines", "approve", &fingerprint], "--shared"),
        (&["machines", "approve", &fingerprint, "--shared", "--owner", "bob"], "cannot be used with"),
    ] {
        let output = brain(args).await;
        output.fails_with(words);
        assert_eq!(output.code, Some(2));
    }
}
