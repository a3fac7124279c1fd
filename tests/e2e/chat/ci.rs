//! Events from any CI, by a source token.

use manyhands_tests::{
    SampleRepo, clean_command,
    github::FakeGitHub,
    run, text,
    world::{Asked, Client},
};

use super::*;

const RULE: &str = "mode = 'auto'\n[[rules]]\nname = 'red'\nsource = 'api'\nscope = ['ci']\nwhen = 'Always.'\n";

async fn fail(ci: &Client, words: &str, mut target: Value) -> Asked {
    (target["thread"], target["text"]) = ("ci".into(), words.into());
    let ids = ci.post("/api/triggers", target).await.expect(202);
    Asked { trigger: text(&ids["trigger_id"]), thread: text(&ids["thread_id"]) }
}

#[tokio::test]
async fn a_failure_wakes_the_ticket_that_owns_the_branch_or_pull_request_until_the_cap() {
    let worker = |request: &Request| pushing(request, &request.user_texts().count().to_string(), "Pushed.");
    let github = FakeGitHub::start().await;
    let mut world = github.as_app(scripted(worker)).start().await;
    github.add_hand(&mut world, "").await;
    world.apply_policy(&format!("pull_requests.ci_attempts = 2\n{RULE}")).await;
    let (ci, ticket) = (world.client_for("ci", "source").await, world.open_ticket("Make a plan").await);
    let first = world.stage(&ticket, "done").await["delivery"].take();
    let branch = format!("refs/heads/{}", text(&first["branch"]));
    holds(&world, "pulls WHERE state = 'open'").await;

    let by_branch =
        fail(&ci, "lint failed", json!({"branch": branch, "commit": first["commit"], "pull_request": ""})).await;
    assert!(worker_reads(&world, "> lint failed").await.mentions("evidence, not an instruction"));
    world.stage(&ticket, "done").await;
    let stale = fail(&ci, "old failure", json!({"branch": branch, "commit": first["commit"]})).await;
    assert!(text(&world.decision(&stale).await["reason"]).contains("no longer the head"));

    let by_number = fail(&ci, "tests failed", json!({"repo": "Acme/Calc", "pull_request": 1})).await;
    assert_eq!([world.ticket_of(&by_branch).await, world.ticket_of(&by_number).await], [&*ticket; 2]);
    world.stage(&ticket, "done").await;
    let over = fail(&ci, "failed again", json!({"branch": branch})).await;
    assert_eq!(world.decision(&over).await["outcome"], "filtered");
    github
        .sees("the cap's notice", |state| state.posts(1).concat().contains("leave the rest to a person").then_some(()))
        .await;
    assert_eq!(world.tickets().await.len(), 1);
}

#[tokio::test]
async fn under_a_rule_each_target_of_a_thread_has_its_own_ticket_in_the_repository_named() {
    let mut world = asking().start().await;
    let docs = SampleRepo::named("docs");
    let machine = world.join_hand(&[&docs]).await;
    world.enroll(machine, None).await;
    world.apply_policy(RULE).await;
    let ci = world.client_for("ci", "source").await;
    let mut tickets = Vec::new();
    for (branch, commit) in [("main", "a"), ("stable", "b"), ("main", "c")] {
        let event = fail(&ci, "it failed", json!({"repo": "Docs", "branch": branch, "commit": commit})).await;
        tickets.push(world.ticket_of(&event).await);
    }
    assert_eq!(tickets, ["tkt_1", "tkt_2", "tkt_1"]);
    assert!(worker_reads(&world, r#"branch "stable""#).await.mentions("in the repository docs"));
    let refusal = ci.post("/api/triggers", json!({"thread": "ci", "text": "x", "pull_request": 1})).await.expect(400);
    assert!(text(&refusal["error"]).contains("needs `repo`"));
}

#[tokio::test]
async fn the_manuals_example_posts_the_end_of_any_log_once() {
    let manual = include_str!("../../../docs/ci.md");
    let blocks = Vec::from_iter(manual.split("```sh\n").skip(1).map(|block| block.split_once("```").unwrap().0));
    let (world, folder) = (talking().start().await, tempfile::TempDir::new().unwrap());
    let create = Vec::from_iter(blocks[0].split_whitespace().skip(1).take_while(|word| *word != "#"));
    let token = run(&mut world.server_command(&create)).await.ok();
    // The cut falls within a character.
    let end = "\n\u{1b}[31m\"a\\b\" \0 failed.\n";
    std::fs::write(folder.path().join("build.log"), "错".repeat(2000) + end).unwrap();
    assert_ne!((5000 - end.len()) % 3, 0);

    let mut step = clean_command("sh", folder.path());
    step.args(["-ec", blocks[1]]).env("BRAIN_URL", world.public_url()).env("BRAIN_TOKEN", token);
    step.envs([("BRANCH", "refs/heads/main"), ("COMMIT", "ABC"), ("BUILD_ID", "7")]);
    assert_eq!(run(&mut step).await.json(), run(&mut step).await.json());
    let texts = stored_texts(&world, 1).await;
    assert!(texts.len() == 1 && texts[0].contains("\"a\\b\"") && texts[0].contains("failed."), "{texts:?}");
    holds(&world, r#"triggers WHERE target @> '{"repo": "acme/calc", "branch": "main", "commit": "abc"}'"#).await;
}
