//! A request becomes a pushed branch.

use std::collections::BTreeSet;

use manyhands_tests::{
    SampleRepo, World, fix_and_deliver,
    model::{Api, Role},
    repo::git,
    text,
    world::Builder,
};

async fn fixes_the_failing_test(builder: Builder) -> World {
    let world = builder.steps(fix_and_deliver()).with_hand().start().await;
    let repo = world.repo();
    let base = repo.head("main");

    let asked = world.ask("Fix the failing test").await;
    let ticket = world.stage(&world.ticket_of(&asked).await, "done").await;

    let branch = text(&ticket["delivery"]["branch"]);
    assert_eq!(branch, "manyhands/tkt-1-fix-the-failing-test");
    assert_eq!(repo.pushed_branches(), [branch.as_str()]);
    assert_eq!(ticket["delivery"]["commit"], repo.head(&branch));
    assert_eq!(git(&repo.origin, &["diff", "--name-only", "main", &branch]), SampleRepo::FAULTY_FILE);
    assert!(repo.test_passes(&branch));

    let last_step = world.model.requests_of(Role::Worker).pop().unwrap();
    assert!(last_step.first_user_text().contains("Fix the failing test"));
    let seen = last_step.results();
    assert!(seen[0].text.contains("FAIL: add 2 3 gave -1"), "{seen:#?}");
    assert!(seen[1].text.contains(SampleRepo::FAULT), "{seen:#?}");
    assert!(seen[3].text.contains("PASS: add"), "{seen:#?}");

    let replies = world.replies(&asked, 1).await;
    assert_eq!(replies.len(), 1);
    assert!(text(&replies[0]["text"]).contains("the test passes"));
    assert_eq!(replies[0]["branch"], branch);

    assert_eq!(repo.head("main"), base);
    assert_eq!(git(&repo.checkout, &["status", "--porcelain"]), "", "the owner's files are never touched");
    world
}

async fn works_over(api: Api) {
    let world = fixes_the_failing_test(World::builder().api(api)).await;
    assert!(world.model.requests().iter().all(|request| request.api == api));
}

#[tokio::test]
async fn over_chat_completions() {
    works_over(Api::Chat).await;
}

#[tokio::test]
async fn over_responses() {
    works_over(Api::Responses).await;
}

#[tokio::test]
async fn over_messages() {
    works_over(Api::Messages).await;
}

#[tokio::test]
async fn over_wss() {
    let world = fixes_the_failing_test(World::builder().tls()).await;
    assert!(world.brain.url.starts_with("https://"));
}

#[tokio::test]
async fn a_request_waits_for_the_first_machine() {
    let mut world = World::builder().steps(fix_and_deliver()).start().await;
    let ticket = world.open_ticket("Fix the failing test").await;
    world.stage(&ticket, "waiting_for_machine").await;
    assert!(world.model.requests_of(Role::Worker).is_empty());

    world.add_hand().await;

    let done = world.stage(&ticket, "done").await;
    assert!(world.repo().test_passes(&text(&done["delivery"]["branch"])));
}

#[tokio::test]
async fn more_requests_than_slots_each_get_a_branch_and_one_reply() {
    let world = World::builder().steps(fix_and_deliver()).with_hand().start().await;
    let mut requests = Vec::new();
    for _ in 0..6 {
        requests.push(world.ask("Fix the failing test").await);
    }

    let mut branches = BTreeSet::new();
    for asked in &requests {
        let replies = world.replies(asked, 1).await;
        assert_eq!(replies.len(), 1);
        branches.insert(text(&replies[0]["branch"]));
    }
    assert_eq!(branches.len(), requests.len());
    assert_eq!(branches, world.repo().pushed_branches().into_iter().collect());
    assert!(branches.iter().all(|branch| world.repo().test_passes(branch)));
}
