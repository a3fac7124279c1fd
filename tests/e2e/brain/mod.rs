//! How messages travel through the brain: the gate, the Policy, threads, attention, budgets, memory and schedules.

mod assessor;
mod attention;
mod budgets;
mod context;
mod duplex;
mod keeping;
mod overstep;
mod placement;
mod policy;
mod remotes;
mod stream;
mod threads;
mod waiting;

use manyhands_tests::{
    model::{Answer, Card, Request, Role},
    world::{Asked, Client, World, text},
};
use serde_json::{Value, json};

/// A rule for what people say in `chat/*` and bots in `ci/*`. Its further fields can be appended.
const LISTEN: &str =
    "[[rules]]\nname = 'bugs'\nsource = 'api'\nscope = ['chat/*', 'ci/*']\nwhen = 'A bug is mentioned.'\n";

async fn post(client: &Client, message: Value) -> Asked {
    let ids = client.post("/api/triggers", message).await.expect(202);
    Asked { trigger: text(&ids["trigger_id"]), thread: text(&ids["thread_id"]) }
}

/// What a person says without meaning the agent.
async fn remark(client: &Client, thread: &str, words: &str) -> Asked {
    post(client, json!({"thread": thread, "text": words, "addressed": false})).await
}

/// The decision, once it has this outcome.
async fn ends_as(client: &Client, asked: &Asked, outcome: &str) -> Value {
    client.wait_for(&asked.trigger, &format!("be {outcome}"), |it| it["decision"]["outcome"] == outcome).await["decision"].take()
}

/// The default Router's way with reports, and `decide` for each message.
fn router(request: &Request, decide: impl Fn(Answer, &Card) -> Answer) -> Answer {
    request.cards().iter().fold(Answer::empty(), |answer, card| match card.state {
        Some(_) => answer.and_call("reply", json!({"to": card.id, "text": card.text})),
        None => decide(answer, card),
    })
}

fn open(answer: Answer, card: &Card) -> Answer {
    answer.and_call("open_ticket", json!({"trigger": card.id, "title": format!("{:.40}", card.text)}))
}

fn ignore(answer: Answer, card: &Card) -> Answer {
    answer.and_call("ignore", json!({"trigger": card.id, "reason": "nothing to do"}))
}

/// Accepts what mentions a bug.
fn assess(request: &Request) -> Answer {
    router(request, |answer, card| if card.text.contains("bug") { open(answer, card) } else { ignore(answer, card) })
}

/// A Router whose calls the messages spell out, one a line as `tool {"json": 1}`, where `$` stands for the message's
/// id. It ignores what is offered again, and opens a ticket for plain words.
fn obedient_router(request: &Request) -> Answer {
    router(request, |answer, card| match card.text.contains(" {") {
        _ if card.text.is_empty() => ignore(answer, card),
        false => open(answer, card),
        true => card
            .text
            .lines()
            .filter_map(|line| line.split_once(' '))
            .fold(answer, |answer, (tool, arguments)| answer.and_raw_call(tool, &arguments.replace('$', &card.id))),
    })
}

fn roles(
    worker: impl Fn(&Request) -> Answer + Send + Sync + 'static,
) -> impl Fn(&Request) -> Answer + Send + Sync + 'static {
    move |request| match request.role {
        Role::Router => obedient_router(request),
        Role::Assessor => assess(request),
        Role::Worker => worker(request),
    }
}

/// Has the obedient Router make one call that settles nothing, and returns its result.
async fn router_tries(world: &World, client: &Client, tool: &str, arguments: Value) -> String {
    let asked = client.ask(&format!("{tool} {arguments}")).await;
    let again =
        world.model.wait_for(|r| r.cards().iter().any(|card| card.id == asked.trigger && card.text.is_empty())).await;
    ends_as(client, &asked, "ignored").await;
    again.last_results()[0].text.clone()
}

/// A Worker that keeps a job running, and so its slot, until a message says "finish".
fn until_told(request: &Request) -> Answer {
    match request.replies {
        _ if request.user_texts().any(|text| text.contains("> finish")) => Answer::report("done", "Finished."),
        0 => Answer::call("bash", json!({"command": "sleep 600", "background": true})),
        _ => Answer::text("Waiting."),
    }
}

/// The results of a Worker's calls, once it has made this many replies.
async fn worker_results(world: &World, asked: &Asked, replies: usize) -> Vec<String> {
    let wanted = |r: &Request| r.role == Role::Worker && r.session() == asked.trigger && r.replies == replies;
    world.model.wait_for(wanted).await.results().iter().map(|result| result.text.clone()).collect()
}

/// Once the ticket's Worker waits for mail.
async fn at_rest(client: &Client, ticket: &str) {
    let session = text(&client.wait_for(ticket, "have a job", |it| !it["jobs"][0].is_null()).await["session"]);
    client.wait_for(&session, "rest", |it| it["running"] == false && it["queued"] == false).await;
}

#[track_caller]
fn assert_has(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "`{words}` is not in: {text}");
}
