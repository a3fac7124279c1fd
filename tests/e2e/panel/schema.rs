//! The API against its own OpenAPI document, and the commands against their completions.

use std::process::Command;

use manyhands_tests::{World, binary, clean_command, fix_and_deliver, model::steps, run};
use serde_json::json;

use super::{RULE, assert_has, remark, roles};

/// Beside its random ids it tries those that exist, so that real answers are held against the document too.
const SETTINGS: &str = r#"
[dictionaries.ids]
values = ["tkt_1", "trg_1", "trg_3", "thr_1", "ses_2", "mch_1", "mem_1", "sch_1"]
[parameters]
"path.id" = { dictionary = "ids", probability = 0.8 }
"query.space" = "default"
"#;

#[tokio::test]
async fn schemathesis_finds_no_server_error_and_no_answer_that_differs_from_the_document() {
    let world = World::builder().script(roles(steps(fix_and_deliver()))).with_hand().start().await;
    world.apply_policy(RULE).await;
    world.stage(&world.open_ticket("Fix the failing test").await, "done").await;
    world.replies(&world.ask("Every year, tidy up").await, 1).await;
    remark(&world, "A bug", "would_accept").await;
    world.post("/api/memories", json!({"text": "Use tabs."})).await.expect(200);
    world.cli(&["pause"]).await.ok();

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("schemathesis.toml"), SETTINGS).unwrap();
    let program = binary("brain").ancestors().nth(2).unwrap().join("schemathesis/bin/schemathesis");
    assert!(program.is_file(), "{} is missing: `tests/run` installs it", program.display());
    let examples = std::env::var("SCHEMATHESIS_EXAMPLES").unwrap_or("8".into());
    let mut command = clean_command(program, folder.path());
    command
        .args(["run", &format!("{}/api/openapi.json", world.brain.url), "--seed=7", "--no-color", "--phases=fuzzing"])
        .args(["--checks=not_a_server_error,response_schema_conformance,content_type_conformance"])
        .args(["--header", &format!("Authorization: Bearer {}", world.token), "--max-examples", &examples])
        // The one never ends, and the other would start the work that the random messages ask for.
        .args(["--exclude-path=/api/events", "--exclude-path=/api/pause"])
        .args(["--suppress-health-check=all", "--request-timeout=60"]);
    let output = tokio::task::spawn_blocking(move || command.output().unwrap()).await.unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

#[tokio::test]
async fn both_programs_complete_their_commands_in_bash() {
    for (program, typed, whole) in [("brain", "peo", "people"), ("hand", "jo", "join")] {
        let script = format!(
            r#"source <("$0" completions bash); COMP_WORDS=({program} {typed}); COMP_CWORD=1
               _{program} {program} {typed} {program}; echo "${{COMPREPLY[@]}}""#
        );
        assert_eq!(run(Command::new("bash").args(["-c", &script]).arg(binary(program))).await.ok(), whole);
        assert_has(run(Command::new(binary(program)).args(["completions", "zsh"])).await.ok(), "#compdef");
    }
}
