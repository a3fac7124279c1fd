//! Reasoning goes back untouched and only where it holds, and each request extends the last.

use manyhands_tests::{
    World,
    model::{Answer, Api, Gate, Message, Quirk, Request, Role, Usage},
};
use serde_json::{Value, json};

use super::{done, greet, skip_an_hour, worker_request};

on_every_api!(
    reasoning_outlasts_the_replica_but_not_the_model,
    each_request_extends_the_last_byte_for_byte,
    a_new_context_starts_without_the_old_replies,
    usage_is_counted_with_the_cached_tokens,
);

/// For each reply in a request, whether it came with reasoning.
fn has_reasoning(request: &Request) -> Vec<bool> {
    let replies = request.messages.iter().filter_map(|message| match message {
        Message::Assistant { reasoning, .. } => Some(reasoning.is_some()),
        _ => None,
    });
    replies.collect()
}

/// A new replica with this setting gets a message, which its Router answers.
async fn ask_after_restart(world: &mut World, variable: &str, value: &str) -> Vec<bool> {
    world.brain.process.terminate().await;
    world.set_env(variable, value);
    world.restart_brain().await;
    world.replies(&world.ask("Hello?").await, 1).await;
    has_reasoning(world.model.requests().last().unwrap())
}

async fn reasoning_outlasts_the_replica_but_not_the_model(api: Api) {
    let router = |request: &Request| greet(request).with_reasoning("Odd \"text\"\n\0 ünd 🦀 ");
    let mut world = World::builder().api(api).script(router).start().await;
    world.replies(&world.ask("Hello?").await, 1).await;

    assert_eq!(ask_after_restart(&mut world, "BRAIN_ROUTER_MODEL", "scripted-router").await, [true]);
    assert_eq!(ask_after_restart(&mut world, "BRAIN_ROUTER_MODEL", "another").await, [false, false]);
    assert_eq!(ask_after_restart(&mut world, "BRAIN_ROUTER_MODEL", "another").await, [false, false, true]);
}

#[tokio::test]
async fn a_conversation_moves_between_apis() {
    let mut world = World::builder().script(greet).start().await;
    world.replies(&world.ask("Hello?").await, 1).await;

    assert_eq!(ask_after_restart(&mut world, "BRAIN_MODEL_API", "responses").await, [false]);
    assert_eq!(ask_after_restart(&mut world, "BRAIN_MODEL_API", "messages").await, [false, false]);
    assert_eq!(ask_after_restart(&mut world, "BRAIN_MODEL_API", "chat").await, [true, false, false]);
}

#[tokio::test]
async fn deepseek_gets_reasoning_content_even_where_there_was_none() {
    let steps = [Answer::bash("true").without_reasoning(), Answer::bash("true").with_reasoning("So."), done()];
    let world = World::builder().env("BRAIN_WORKER_MODEL", "deepseek-flash").steps(steps).with_hand().start().await;
    world.open_ticket("Do two things").await;

    let messages = &worker_request(&world, 2).await.raw["messages"];
    assert_eq!([&messages[2]["reasoning_content"], &messages[4]["reasoning_content"]], ["", "So."]);
}

#[tokio::test]
async fn vllm_gets_reasoning_under_its_own_name() {
    let steps = [Answer::bash("true").with_reasoning("So.").with_quirk(Quirk::ReasoningField), done()];
    let world = World::builder().steps(steps).with_hand().start().await;
    world.open_ticket("Do a thing").await;

    let reply = &worker_request(&world, 1).await.raw["messages"][2];
    assert_eq!([&reply["reasoning"], &reply["reasoning_content"]], [&json!("So."), &Value::Null]);
}

async fn each_request_extends_the_last_byte_for_byte(api: Api) {
    let gate = Gate::new();
    let steps = [Answer::bash("seq 200000"), Answer::bash("seq 9").held(&gate), Answer::bash("seq 200000"), done()];
    let world = World::builder().api(api).steps(steps).with_hand().start().await;
    let ticket = world.ticket_of(&world.say("topic", "Print a lot").await).await;
    worker_request(&world, 1).await;
    skip_an_hour(&world).await;
    world.decision(&world.say("topic", "And be quick").await).await;
    gate.open();
    world.stage(&ticket, "done").await;

    let requests = world.model.requests_of(Role::Worker);
    let bodies: Vec<_> = requests.iter().map(|request| request.raw.to_string()).collect();
    assert!(bodies.is_sorted_by(|last, next| next.starts_with(last.strip_suffix("]}").unwrap())));
    assert!(requests[3].mentions("And be quick") && requests[3].bytes < 200_000, "{}", requests[3]);
    assert_eq!(requests[0].raw["prompt_cache_key"].is_string(), api == Api::Responses);
    assert_eq!(requests[0].raw["cache_control"].is_object(), api == Api::Messages);
}

async fn a_new_context_starts_without_the_old_replies(api: Api) {
    let router = |request: &Request| greet(request).with_reasoning(&"Hmm. ".repeat(5000));
    let world = World::builder().api(api).script(router).start().await;
    for _ in 0..4 {
        world.replies(&world.ask("Hello?").await, 1).await;
    }

    let replayed: Vec<_> = world.model.requests().iter().map(|request| has_reasoning(request)).collect();
    assert_eq!(replayed, [vec![], vec![true], vec![], vec![true]]);
}

async fn usage_is_counted_with_the_cached_tokens(api: Api) {
    let usage = Usage { input: 1000, cache_read: 700, cache_write: 200, output: 30 };
    let world = World::builder().api(api).script(move |request| greet(request).with_usage(usage)).start().await;
    world.replies(&world.ask("Hello?").await, 1).await;

    let stored = "SELECT body::jsonb #> '{reply,reply,usage}' FROM entries WHERE body::jsonb ? 'reply'";
    let stored: Value = sqlx::query_scalar(stored).fetch_one(&world.db.pool).await.unwrap();
    assert_eq!(stored, json!({"input": 1000, "cache_read": 700, "cache_write": 200, "output": 30}));
}

#[tokio::test]
async fn steps_share_a_connection() {
    for api in Api::ALL {
        let steps = vec![Answer::bash("true"); 20].into_iter().chain([done()]);
        let world = World::builder().api(api).steps(steps).with_hand().start().await;
        world.stage(&world.open_ticket("Take twenty steps").await, "done").await;

        // A busy machine can start a step before the last one's connection is back in the pool.
        assert!(world.model.connections() < 8, "{api:?} took {} connections", world.model.connections());
    }
}
