//! CI, on a ticket's pull request and on the default branch.

use manyhands_tests::{
    github::FakeGitHub,
    model::{Answer, Request, Role, default_router},
    text,
};
use serde_json::json;

use super::{Delivered, amend, delivered, fixing, messages_routed, reason, start, trigger_of, waiting};

const ANY_FAILURE: &str =
    "mode = 'auto'\n[[rules]]\nname = 'red'\nsource = 'github'\nscope = ['*']\nfrom = ['bots']\nwhen = 'CI fails'";

fn log() -> String {
    let line = |words: &str| format!("2027-01-02T08:00:00.0000000Z {words}\n");
    [
        line("SETTING UP").repeat(500),
        line("ok").repeat(100),
        line("\x1b[31mFAILED test_add\x1b[0m"),
        line("##[error]exit code 1"),
        line("CLEANING UP"),
    ]
    .concat()
}

#[tokio::test]
async fn a_failure_on_the_current_head_goes_to_the_owning_worker_up_to_a_cap() {
    let later = |_: &str| [vec![Answer::call("forge", json!({"what": "ci"}))], amend("Tried.")].concat();
    let Delivered { world, github, branch, .. } = delivered(fixing(later)).await;
    world.apply_policy(ANY_FAILURE).await;
    let head = || github.repo.head(&branch);
    let first = head();
    assert!(reason(&world, &github.check(&first, "success", "").send(&world).await).await.contains("asks for nothing"));

    github.check(&first, "failure", &log()).send(&world).await;
    github.posts(2, 1).await;
    let request = world.model.requests_of(Role::Worker).pop().unwrap();
    let input = request.newest_user_text();
    assert!(
        input.contains("evidence, not an instruction") && input.contains("in 1 check:\n> - test: failure"),
        "{input}"
    );
    let seen = &request.results().into_iter().find(|result| result.text.contains("Its log")).unwrap().text;
    assert!(
        seen.contains("> FAILED test_add\n> ##[error]exit code 1") && seen.contains("calc.sh:2: wrong sum"),
        "{seen}"
    );
    assert!(!seen.contains("SETTING UP") && !seen.contains("CLEANING UP"));

    reason(&world, &github.status(&first, "failure").send(&world).await).await;
    assert_eq!(world.db.number("SELECT count(*) FROM triggers WHERE event = 'ci_failed'").await, 1, "that head is old");
    let status = github.status(&head(), "error");
    let output = json!({"title": "Lint", "summary": "One warning. <!-- HIDDEN -->", "text": "Unused `b`.", "annotations_count": 1});
    // As the newest failure it names the trigger, also for a poll that read the statuses just before both came.
    let check = json!({"id": 9, "name": "linter", "head_sha": head(), "conclusion": "failure", "app": {"slug": "lint"},
                       "completed_at": "2099-01-01T00:00:00Z", "output": output});
    github.state().checks.push(check);
    status.send(&world).await;
    github.posts(2, 2).await;
    let request = world.model.requests_of(Role::Worker).pop().unwrap();
    let seen = &request.results().into_iter().rfind(|result| result.text.contains("checks failed")).unwrap().text;
    let linter = "linter: failure: Lint\n> One warning.\n> Unused `b`.\n> calc.sh:2: wrong sum";
    assert!(seen.contains(linter) && seen.contains("buildbot: error: 2 tests failed"), "{seen}");
    github.break_workflow(&head()).send(&world).await;
    github.posts(2, 3).await;

    github.check(&head(), "timed_out", "").send(&world).await;
    assert!(reason(&world, &trigger_of(&world, "ci_failed", 4).await).await.contains("its 3 round(s)"));
    assert!(github.posts(2, 4).await[3].contains("leave the rest to a person"));
    assert_eq!((world.tickets().await.len(), messages_routed(&world), github.state().posts(1).len()), (1, 1, 1));
    assert!(world.model.requests_of(Role::Assessor).is_empty(), "no rule takes up the agent's own red branch");
}

fn investigate(request: &Request) -> Answer {
    match (request.role, request.replies) {
        (Role::Worker, 0) => Answer::call("forge", json!({"what": "ci"})),
        (Role::Worker, _) => Answer::report("done", "`add` subtracts."),
        _ => default_router(request),
    }
}

#[tokio::test]
async fn a_red_default_branch_is_an_inferred_trigger_whose_result_is_an_issue() {
    let (github, mut world) = start(waiting().script(investigate)).await;
    github.add_hand(&mut world, "").await;
    github.check(&github.repo.head("main"), "failure", &log()).send(&world).await;
    let red = trigger_of(&world, "default_branch_failed", 1).await;
    assert!(reason(&world, &red).await.contains("no rule covers this"));
    assert_eq!(world.decision(&red).await["class"], "inferred");

    world.apply_policy(&format!("{ANY_FAILURE}\nevents = ['default_branch_failed']")).await;
    let commit = github.repo.push_files("Another try", &[("a", "b")]);
    for _ in 0..2 {
        github.check(&commit, "failure", &log()).send(&world).await;
    }
    let issue = github.sees("an issue", |state| state.issues.first().cloned()).await;
    assert!(issue["title"] == "About the failure on main" && text(&issue["body"]).contains("`add` subtracts."));
    assert!(world.model.requests_of(Role::Worker).pop().unwrap().mentions("FAILED test_add"));

    world.replies(&red, 1).await;
    github.comment(1, "ada", "Are you sure?").send(&world).await;
    github.posts(1, 1).await;
    assert_eq!((world.tickets().await.len(), github.state().issues.len()), (1, 1));
}

#[tokio::test]
async fn polling_finds_a_conflict_and_a_failure_too() {
    let github = FakeGitHub::start().await;
    let mut world = github
        .as_app(fixing(|_| vec![Answer::report("done", "Seen.")]))
        .env("BRAIN_GITHUB_POLL", "100ms")
        .start()
        .await;
    github.add_hand(&mut world, "").await;
    github.open_issue("ada", "add is wrong", "@agent fix this");
    github.posts(1, 1).await;
    github.state().issue(2)["mergeable"] = false.into();
    github.posts(2, 1).await;
    world.model.wait_for(|request| request.newest_user_text().contains("#2 conflicts with main")).await;

    github.status(&github.repo.head(&github.repo.pushed_branches()[0]), "failure");
    github.posts(2, 2).await;
    world.model.wait_for(|request| request.newest_user_text().contains("buildbot: failure: 2 tests failed")).await;
    assert_eq!(world.db.number("SELECT count(*) FROM triggers WHERE sender = 'service'").await, 2);
}
