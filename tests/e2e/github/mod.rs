//! GitHub, from a mention to a merged pull request.

mod checks;
mod connecting;
mod context;
mod edits;
mod gitea;
mod intake;
mod outbox;
mod polling;
mod pulls;
mod reviews;
mod urgency;

use manyhands_tests::{
    SampleRepo, World,
    github::FakeGitHub,
    model::{Answer, Message, Request, Role, default_router},
    text,
    world::{Asked, Builder},
};
use serde_json::{Value, json};

const PREFACE: &str = "Written by Manyhands, an automated agent.\n\n";

/// A Worker that meets each new input with the answers that `plan` gives for it, in turn.
fn rounds(plan: impl Fn(&str) -> Vec<Answer> + Send + Sync + 'static) -> Builder {
    World::builder().worker(move |request: &Request| {
        let since_input = request.messages.iter().rev().take_while(|message| !matches!(message, Message::User(_)));
        let step = since_input.filter(|message| matches!(message, Message::Assistant { .. })).count();
        plan(request.newest_user_text()).get(step).cloned().unwrap_or_else(|| Answer::text("Nothing is left."))
    })
}

fn fix() -> Vec<Answer> {
    let edit = json!({"path": SampleRepo::FAULTY_FILE, "old": SampleRepo::FAULT, "new": SampleRepo::FIX});
    vec![
        Answer::call("edit", edit),
        Answer::deliver("Make add add", "It subtracted."),
        Answer::report("done", "It adds."),
    ]
}

/// Pushes one more commit.
fn amend(summary: &str) -> Vec<Answer> {
    let write = json!({"path": "notes.txt", "content": format!("{:x}\n", fastrand::u64(..))});
    vec![Answer::call("write", write), Answer::deliver("Amend", summary), Answer::report("done", summary)]
}

/// Delivers what fails the repository's checks, and insists.
fn unproven() -> Vec<Answer> {
    [&amend("Unproven.")[..2], &amend("Unproven.")[1..]].concat()
}

fn is_first(input: &str) -> bool {
    input.contains("Your ticket is")
}

/// With a Worker that fixes the sample at first, and then follows `later`.
fn fixing(later: impl Fn(&str) -> Vec<Answer> + Send + Sync + 'static) -> Builder {
    rounds(move |input| if is_first(input) { fix() } else { later(input) })
}

/// With a Router that answers every message itself, so that no hand is needed.
fn answering(words: impl Into<String>) -> Builder {
    let words = words.into();
    let reply = move |request: &Request| {
        let cards = request.cards().into_iter();
        cards.fold(Answer::empty(), |answer, card| answer.and_call("reply", json!({"to": card.id, "text": words})))
    };
    World::builder().script(reply).env("BRAIN_GITHUB_REPOS", "Acme/calc")
}

/// With a Router that opens tickets, which wait for a machine.
fn waiting() -> Builder {
    World::builder().script(default_router).env("BRAIN_GITHUB_REPOS", "acme/calc")
}

/// Issue 1 has asked for the fix, and pull request 2 has it.
struct Delivered {
    world: World,
    github: FakeGitHub,
    ticket: String,
    branch: String,
}

async fn start(builder: Builder) -> (FakeGitHub, World) {
    let github = FakeGitHub::start().await;
    let world = github.as_app(builder).start().await;
    if world.env.iter().any(|(name, _)| name == "BRAIN_GITHUB_REPOS") {
        first_poll(&github).await;
    }
    (github, world)
}

/// A late first poll would read what the test does next, and meet its mishaps. A poll ends with these three lists.
async fn first_poll(github: &FakeGitHub) {
    for list in ["/status", "/check-runs", "/actions/runs"] {
        github.sees("the first poll to end", |state| state.calls_to("GET", list).pop()).await;
    }
}

async fn delivered(builder: Builder) -> Delivered {
    let (github, mut world) = start(builder).await;
    github.add_hand(&mut world, "").await;
    let asked = github.open_issue("ada", "add is wrong", "@agent fix this").send(&world).await;
    let (ticket, branch) = (world.ticket_of(&asked).await, text(&github.pull().await["head"]["ref"]));
    github.posts(1, 1).await;
    Delivered { world, github, ticket, branch }
}

async fn reason(world: &World, asked: &Asked) -> String {
    let decision = world.decision(asked).await;
    assert_eq!(decision["outcome"], "filtered", "{decision}");
    text(&decision["reason"])
}

/// The id of the newest trigger of a kind, once there are `count` and the gate has seen them.
async fn trigger_of(world: &World, event: &str, count: usize) -> Asked {
    let sql = "SELECT 'trg_' || id, 'thr_' || thread_id FROM triggers JOIN decisions ON trigger_id = id
               WHERE event = $1 AND outcome <> 'received' ORDER BY id";
    let what = format!("{count} `{event}` trigger(s)");
    let newest = manyhands_tests::eventually(&what, async || {
        let mut all: Vec<(String, String)> = sqlx::query_as(sql).bind(event).fetch_all(&world.db.pool).await.unwrap();
        if all.len() >= count { all.pop() } else { None }
    });
    let (trigger, thread) = newest.await;
    Asked { trigger, thread }
}

async fn health(world: &World, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let look = async || Some(world.get("/api/sources").await.expect(200)["sources"][0].take()).filter(&holds);
    manyhands_tests::eventually(what, look).await
}

/// How often the Router has been shown a person's message.
fn messages_routed(world: &World) -> usize {
    world.model.requests_of(Role::Router).iter().flat_map(|it| it.cards()).filter(|card| card.state.is_none()).count()
}
