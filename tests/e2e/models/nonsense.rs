//! Servers that stray from their API, and models that write what cannot be run.

use manyhands_tests::{
    World,
    model::{Answer, Api, LONE_SURROGATE, Quirk, Role},
};
use serde_json::json;

use super::{assert_says, done, result_texts, skip_an_hour, worker_request};

on_every_api!(
    calls_are_run_whatever_the_server_s_habits,
    only_whole_and_valid_calls_are_run,
    nul_and_half_characters_are_stored_and_sent_back,
    empty_replies_do_not_spoil_the_conversation,
);

async fn calls_are_run_whatever_the_server_s_habits(api: Api) {
    use Quirk::*;
    let habits: [&[Quirk]; 9] = [
        &[NoIndex],
        &[IndexFromOne],
        &[SameIndex],
        &[NoIds],
        &[NoIds, NoIndex],
        &[RepeatedIds],
        &[RepeatedIds, SameIndex],
        &[FinishWithStop],
        &[NoUsage],
    ];
    let two_calls = Answer::bash("echo one").and_call("bash", json!({"command": "echo two"}));
    let steps = habits.map(|quirks| quirks.iter().copied().fold(two_calls.clone(), Answer::with_quirk));
    let world = World::builder().api(api).steps(steps.into_iter().chain([done()])).with_hand().start().await;
    world.stage(&world.open_ticket("Count to two").await, "done").await;

    for (step, quirks) in habits.iter().enumerate() {
        let request = worker_request(&world, step + 1).await;
        assert_eq!(result_texts(&request), ["one\n[exit code 0]", "two\n[exit code 0]"], "{quirks:?}");
    }
}

async fn only_whole_and_valid_calls_are_run(api: Api) {
    let cut = |arguments| Answer::bash("echo whole").and_raw_call("bash", arguments).cut_by_limit();
    let invalid = Answer::call("bash", json!({"cmd": "touch ran"}))
        .and_raw_call("bash", "touch ran")
        .and_raw_call("bash", "")
        .and_call("run a command", json!({"command": "touch ran"}));
    let steps =
        [cut(r#"{"command": "touch ran"#), cut("").without_reasoning(), invalid, Answer::bash("ls ran"), done()];
    let world = World::builder().api(api).steps(steps).with_hand().start().await;
    world.stage(&world.open_ticket("Write too much").await, "done").await;

    let expected: [&[&str]; 4] = [
        &["whole", "hit the token limit"],
        &["whole", "hit the token limit"],
        &["unknown field `cmd`", "not JSON", "missing field `command`", "unknown tool `run a command`"],
        &["No such file"],
    ];
    for (step, expected) in expected.into_iter().enumerate() {
        let request = worker_request(&world, step + 1).await;
        assert_eq!(request.last_results().len(), expected.len());
        result_texts(&request).into_iter().zip(expected).for_each(|(result, words)| assert_says(result, words));
    }
}

async fn nul_and_half_characters_are_stored_and_sent_back(api: Api) {
    let odd = format!("a\0b{LONE_SURROGATE}c");
    let steps = [
        Answer::text(&odd).and_raw_call("bash", r#"{"command": "printf 'x\\0y'; echo '\ud83d'"}"#),
        Answer::text(&odd).without_reasoning().and_call("bash", json!({"command": format!("echo {odd}")})),
        Answer::report("done", &odd),
    ];
    let world = World::builder().api(api).steps(steps).with_hand().start().await;
    let ticket = world.stage(&world.open_ticket("Write odd things").await, "done").await;

    assert_eq!(ticket["summary"], "a�b�c");
    assert_eq!(result_texts(&*worker_request(&world, 1).await), ["x�y�\n[exit code 0]"]);
}

async fn empty_replies_do_not_spoil_the_conversation(api: Api) {
    let blanks = [Answer::empty(), Answer::empty().without_reasoning(), Answer::text(" \n").cut_by_limit()];
    let world = World::builder().api(api).script(super::first(blanks, super::greet)).start().await;

    assert_eq!(world.replies(&world.ask("Hello?").await, 1).await[0]["text"], "Hello.");
    assert_eq!(world.model.requests().last().unwrap().replies, 3);
}

#[tokio::test]
async fn a_router_that_never_decides_is_given_up_and_the_person_is_told() {
    let world = World::builder().script(|_| Answer::text("Once upon a time")).start().await;
    let asked = world.ask("Hello?").await;

    assert_says(&world.replies(&asked, 1).await[0]["text"], "did not deal with it in 6 tries");
    assert_eq!(world.decision(&asked).await["outcome"], "undecided");
    assert_eq!(world.model.requests().len(), 6);
}

#[tokio::test]
async fn a_worker_whose_calls_never_work_is_stopped() {
    let world = World::builder().worker(|_| Answer::call("bash", json!({}))).with_hand().start().await;
    let ticket = world.stage(&world.open_ticket("Try hard").await, "blocked").await;

    assert_says(&ticket["summary"], "no working tool call in 8 replies");
    assert_eq!(world.model.requests_of(Role::Worker).len(), 8);
}

#[tokio::test]
async fn a_worker_that_only_talks_is_reminded_once_and_then_stopped() {
    let world = World::builder().worker(|_| Answer::text("Once upon a time")).with_hand().start().await;
    let ticket = world.open_ticket("Try hard").await;
    worker_request(&world, 0).await;
    let ticket = manyhands_tests::eventually("the ticket to be blocked", async || {
        let resting = "SELECT count(*) FROM sessions WHERE role = 'worker' AND runnable_at > clock()";
        if world.db.number(resting).await > 0 {
            skip_an_hour(&world).await;
        }
        Some(world.object(&ticket).await).filter(|ticket| ticket["stage"] == "blocked")
    })
    .await;

    assert_says(&ticket["summary"], "It last wrote: Once upon a time");
    assert_says(worker_request(&world, 1).await.newest_user_text(), "call `report`");
    assert_eq!(world.model.requests_of(Role::Worker).len(), 2);
}
