//! Polling: the only road for some, and the way to catch up for all.

use manyhands_tests::{github::FakeGitHub, text};

use super::{answering, health, messages_routed, start, trigger_of};

async fn rounds_pass(github: &FakeGitHub, count: usize) {
    let polls = |state: &manyhands_tests::github::State| state.calls_to("GET", "/calc/issues").len();
    let before = polls(&github.state());
    github.sees("more polls", |state| (polls(state) >= before + count).then_some(())).await;
}

#[tokio::test]
async fn what_came_during_downtime_is_found_on_every_page_and_one_event_by_both_roads_is_one_trigger() {
    let (github, mut world) = start(answering("Hello.")).await;
    world.brain.process.kill();
    github.state().page_size = Some(2);
    for _ in 0..3 {
        github.open_issue("eve", "Hi", "");
    }
    let hooks = [1, 1, 1, 2, 3].map(|number| github.comment(number, "ada", "@agent hello"));
    world.restart_brain().await;
    for (number, count) in [(1, 3), (2, 1), (3, 1)] {
        github.posts(number, count).await;
    }
    let triggers = "SELECT count(*) FROM triggers WHERE account = 'ada'";
    for hook in hooks {
        assert_eq!(world.decision(&hook.send(&world).await).await["outcome"], "answered");
    }
    assert_eq!((world.db.number(triggers).await, messages_routed(&world)), (5, 5));
}

#[tokio::test]
async fn idle_polls_and_health_checks_cost_no_quota_and_history_asks_for_nothing() {
    let github = FakeGitHub::start().await;
    github.open_issue("ada", "Old", "@agent hello");
    github.state().issue(1)["created_at"] = "2020-01-01T00:00:00Z".into();
    let world = github.as_app(answering("Hello.")).env("BRAIN_GITHUB_POLL", "50ms").start().await;
    github
        .sees("the issue to settle", |state| {
            let last = &state.calls[state.calls.len().saturating_sub(30)..];
            (last.len() == 30 && last.iter().all(|call| !call.path.contains("/issues/"))).then_some(())
        })
        .await;
    let before = github.state().calls.len();
    health(&world, "health", |source| source["healthy"] == true).await;
    world.get("/readyz").await.expect(200);
    rounds_pass(&github, 3).await;
    assert!(github.state().calls[before..].iter().all(|call| call.status == 304));
    assert_eq!(world.db.number("SELECT count(*) FROM triggers").await, 0);
}

#[tokio::test]
async fn a_list_that_outgrows_an_unchanged_first_page_is_read_to_its_end() {
    let github = FakeGitHub::start().await;
    github.open_issue("eve", "Hi", "");
    for _ in 0..100 {
        github.hand_over(1, "ada", "labeled", "bug");
    }
    let world = github.with_token(answering("Hello.")).env("BRAIN_GITHUB_POLL", "50ms").start().await;
    github.sees("the full page", |state| state.calls_to("GET", "/1/events").pop()).await;
    github.hand_over(1, "ada", "labeled", "manyhands");
    assert_eq!(world.decision(&trigger_of(&world, "labeled", 1).await).await["class"], "explicit");
}

#[tokio::test]
async fn a_repository_that_fails_is_shown_and_stops_no_other() {
    let github = FakeGitHub::start().await;
    let builder = github.with_token(answering("Hello.")).env("BRAIN_GITHUB_REPOS", "acme/hidden, acme/calc");
    let world = builder.env("BRAIN_GITHUB_POLL", "50ms").start().await;
    let source = health(&world, "a fault", |source| source["faults"][0].is_object()).await;
    assert!(text(&source["faults"][0]["error"]).starts_with("acme/hidden: GET"), "{source}");
    github.open_issue("ada", "Hi", "@agent hello");
    github.posts(1, 1).await;
}

#[tokio::test]
async fn one_replica_polls_and_another_takes_over() {
    let github = FakeGitHub::start().await;
    let mut world = github.with_token(answering("Hello.")).env("BRAIN_GITHUB_POLL", "50ms").start().await;
    let first = health(&world, "a holder", |source| source["healthy"] == true).await["holder"].take();
    let second = world.start_replica().await;
    let mut old = world.switch_to(second);
    github.open_issue("ada", "Hi", "@agent hello").send(&world).await;
    github.posts(1, 1).await;
    assert!(!world.brain.process.stderr().contains("now holds"));

    old.process.kill();
    github.comment(1, "ada", "@agent again");
    assert_eq!(github.posts(1, 2).await.len(), 2);
    assert_ne!(health(&world, "a holder", |source| source["healthy"] == true).await["holder"], first);
}
