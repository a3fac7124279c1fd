//! Every call gets exactly one result, whatever comes between them.

use manyhands_tests::{
    World,
    model::{Answer, Api},
};
use serde_json::json;

use super::{assert_says, done, result_texts, worker_request};

on_every_api!(
    a_killed_hand_leaves_no_call_open,
    a_killed_brain_leaves_no_call_open,
    calls_after_a_report_get_results_too,
);

const WAIT: &str = "touch started; until [ -e go ]; do sleep 0.05; done; echo went";

/// Its Worker is in the second of three commands.
async fn world_in_mid_reply(api: Api) -> (World, String) {
    let commands = [WAIT, "echo last"].map(|command| json!({"command": command}));
    let three = commands.into_iter().fold(Answer::bash("echo first"), |answer, call| answer.and_call("bash", call));
    let mut world = World::builder().api(api).steps([three, done()]).with_hand().start().await;
    let ticket = world.open_ticket("Run three commands").await;
    world.hand().workspace_file("started").await;
    (world, ticket)
}

async fn all_three_are_answered(world: &World, ticket: &str, second_says: &str) {
    let request = worker_request(world, 1).await;
    let [first, second, last] = result_texts(&request)[..] else { panic!("{request}") };
    assert_says(first, "first");
    // On a slow machine the command has become a job by now.
    assert!(second.contains(second_says) || second.contains("still running"), "{second}");
    assert_says(last, "last");
    world.stage(ticket, "done").await;
}

async fn a_killed_hand_leaves_no_call_open(api: Api) {
    let (mut world, ticket) = world_in_mid_reply(api).await;
    world.hand().start();

    all_three_are_answered(&world, &ticket, "outcome unknown").await;
}

async fn a_killed_brain_leaves_no_call_open(api: Api) {
    let (mut world, ticket) = world_in_mid_reply(api).await;
    world.brain.process.kill();
    let started = world.hand().workspace_file("started").await;
    std::fs::write(started.with_file_name("go"), "").unwrap();
    world.restart_brain().await;

    all_three_are_answered(&world, &ticket, "went").await;
}

#[tokio::test]
async fn a_stop_cancels_the_calls_that_are_open() {
    let (world, ticket) = world_in_mid_reply(Api::Chat).await;
    world.cli(&["stop", &ticket]).await.ok();
    world.stage(&ticket, "stopped").await;

    let results = "SELECT body::json #>> '{result,text}' FROM entries JOIN sessions ON sessions.id = session_id
                   WHERE role = 'worker' AND body::json -> 'result' IS NOT NULL ORDER BY seq";
    let results: Vec<String> = sqlx::query_scalar(results).fetch_all(&world.db.pool).await.unwrap();
    let [first, second, last] = &results[..] else { panic!("{results:?}") };
    assert_says(first, "first");
    // On a slow machine the second has become a job, and the last has run.
    assert!(
        second.contains("still running") || [second, last].iter().all(|it| it.contains("cancelled")),
        "{results:?}"
    );
}

async fn calls_after_a_report_get_results_too(api: Api) {
    let question = Answer::report("question", "Which one?").and_call("bash", json!({"command": "echo ran"}));
    let world = World::builder().api(api).steps([question, done()]).with_hand().start().await;
    let ticket = world.ticket_of(&world.say("topic", "Change it").await).await;
    world.stage(&ticket, "asking").await;
    world.say("topic", "The first one").await;

    let request = worker_request(&world, 1).await;
    assert_says(result_texts(&request)[1], "not run");
    assert_says(request.newest_user_text(), "The first one");
    world.stage(&ticket, "done").await;
}

#[tokio::test]
async fn a_late_result_arrives_as_an_event() {
    let job = Answer::call("bash", json!({"command": WAIT, "background": true}));
    let mut world = World::builder().api(Api::Messages).steps([job, Answer::empty(), done()]).with_hand().start().await;
    let ticket = world.open_ticket("Run something long").await;
    worker_request(&world, 1).await;
    std::fs::write(world.hand().workspace_file("started").await.with_file_name("go"), "").unwrap();

    let request = worker_request(&world, 2).await;
    let [result] = request.results()[..] else { panic!("{request}") };
    assert_says(&result.text, "still running");
    assert_says(request.newest_user_text(), "> went");
    world.stage(&ticket, "done").await;
}
