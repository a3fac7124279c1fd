//! The brain against what models and their providers really do. A world fails its test if the model refused a request.

/// Makes one test for each API from an `async fn(Api)`.
macro_rules! on_every_api {
    ($($story:ident),+ $(,)?) => {$(
        mod $story {
            on_every_api!(@ $story: chat Chat, responses Responses, messages Messages);
        }
    )+};
    (@ $story:ident: $($name:ident $api:ident),+) => {$(
        #[tokio::test]
        async fn $name() {
            super::$story(manyhands_tests::model::Api::$api).await;
        }
    )+};
}

mod deadlines;
mod nonsense;
mod pairing;
mod refusals;
mod replay;
mod scripted;

use std::sync::{Arc, Mutex};

use manyhands_tests::{
    World,
    model::{Answer, Fault, Request, Role},
};
use serde_json::json;

fn done() -> Answer {
    Answer::report("done", "It is done.")
}

/// A Router that opens no ticket.
fn greet(request: &Request) -> Answer {
    let reply = |id| json!({"to": id, "text": "Hello."});
    request.cards().into_iter().fold(Answer::empty(), |answer, card| answer.and_call("reply", reply(card.id)))
}

/// Gives each of these answers once, and then follows the script.
fn first(
    answers: impl IntoIterator<Item = Answer>,
    script: impl Fn(&Request) -> Answer + Send + Sync + 'static,
) -> impl Fn(&Request) -> Answer + Send + Sync + 'static {
    let answers = Mutex::new(Vec::from_iter(answers).into_iter());
    move |request| answers.lock().unwrap().next().unwrap_or_else(|| script(request))
}

/// An error that asks for a wait of this many milliseconds.
fn failure(status: u16, message: &str, wait_ms: u32) -> Answer {
    let body = json!({"error": {"message": message}}).to_string();
    Answer::fault(Fault::Status { status, headers: vec![("retry-after-ms", wait_ms.to_string())], body })
}

async fn worker_request(world: &World, replies: usize) -> Arc<Request> {
    world.model.wait_for(|request| request.role == Role::Worker && request.replies == replies).await
}

fn result_texts(request: &Request) -> Vec<&str> {
    request.last_results().iter().map(|result| result.text.as_str()).collect()
}

#[track_caller]
fn assert_says(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "`{words}` should be in: {text}");
}

/// Every timer that is set now, for less than an hour, comes due.
async fn skip_an_hour(world: &World) {
    world.shift_clock("1 hour").await;
}
