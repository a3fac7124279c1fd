//! Slack, Feishu, mail, calendars and CI. A test of a chat is written once and runs against both.

/// Makes a module of tests from `async fn NAME(Service, Road)`.
macro_rules! in_chats {
    ($name:ident: $($test:ident = $service:ident $road:ident),+) => {
        mod $name {
            $(#[tokio::test]
            async fn $test() {
                super::$name(super::Service::$service, super::Road::$road).await;
            })+
        }
    };
    (by every road: $($name:ident),+) => {
        $(in_chats!($name: slack_events_api = Slack Webhook, slack_socket_mode = Slack Socket,
            feishu_webhooks = Feishu Webhook, feishu_long_connection = Feishu Socket);)+
    };
    (by $road:ident: $($name:ident),+) => {
        $(in_chats!($name: slack = Slack $road, feishu = Feishu $road);)+
    };
}

mod calendar;
mod ci;
mod conversation;
mod crossing;
mod mail;
mod outages;
mod posting;
mod set_up;

use manyhands_tests::{
    World,
    chat::{FakeChat, Road, Service},
    eventually,
    model::{Answer, Message, Request, Role},
    until,
    world::Builder,
};
use serde_json::{Value, json};

/// In 2096.
const FAR_AHEAD_MICROS: i64 = 4_000_000_000_000_000;

const PEOPLE: &str = "
[[people]]
name = 'ada'
accounts = { slack = 'U0ADA', feishu = 'ou_ada', mail = 'Ada@team.example', github = 'ada' }
[[people]]
name = 'bo'
accounts = { slack = 'U0BO', feishu = 'ou_bo', mail = 'bo@team.example' }
";

/// The Router says what follows `say ` in a message, asks what follows `ask `, and opens a ticket for the rest, as
/// the Assessor does for all. A report is passed on in up to 80 words.
fn scripted(worker: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Builder {
    World::builder().script(move |request| match request.role {
        Role::Worker => worker(request),
        _ => request.cards().iter().fold(Answer::empty(), |answer, card| {
            let reply = |answer: Answer, text: &str, question| {
                answer.and_call("reply", json!({"to": card.id, "text": text, "question": question}))
            };
            match (card.text.split_once("say "), card.text.split_once("ask ")) {
                _ if card.state.is_some() => {
                    reply(answer, &Vec::from_iter(card.text.split(' ').take(80)).join(" "), false)
                }
                (Some((_, text)), _) => reply(answer, text, false),
                (_, Some((_, text))) => reply(answer, text, true),
                _ => answer.and_call("open_ticket", json!({"trigger": card.id, "title": "The work"})),
            }
        }),
    })
}

/// For tests in which only the Router speaks.
fn talking() -> Builder {
    scripted(|_| Answer::empty())
}

/// A Worker that asks "Which one?", and reports when a message says "finish".
fn asking() -> Builder {
    let worker = |request: &Request| match request.replies {
        _ if request.cards().iter().any(|card| card.text.contains("finish")) => Answer::report("done", "Finished."),
        0 => Answer::report("question", "Which one?"),
        _ => Answer::text("Waiting."),
    };
    scripted(worker).with_hand()
}

fn with_env(builder: Builder, env: Vec<(&str, String)>) -> Builder {
    env.into_iter().fold(builder, |builder, (name, value)| builder.env(name, value))
}

async fn start(service: Service, road: Road, builder: Builder) -> (World, FakeChat) {
    let chat = FakeChat::start(service, road).await;
    if service == Service::Feishu {
        // Its first pass leaves no trace but that of a recalled message, so the last room gets one.
        let (created, draft) = (FAR_AHEAD_MICROS, chat.draft("general", "bo", "never mind"));
        chat.hold();
        chat.send(manyhands_tests::chat::Message { created, is_deleted: true, ..draft }).await;
        chat.lose_held();
    }
    let world = with_env(builder, chat.env()).start().await;
    world.apply_policy(PEOPLE).await;
    chat.send_webhooks_to(world.public_url());
    chat.listened_to().await;
    caught_up(&world, service).await;
    (world, chat)
}

/// Once the history has been read for the first time. Until then it may bring a message before its event does, meet
/// a trouble, or use up a trigger's id.
async fn caught_up(world: &World, service: Service) {
    let trace = match service {
        Service::Slack => "cursors WHERE name LIKE '%old threads' AND value->>'through' <> value->>'began'",
        Service::Feishu => "cursors WHERE source = 'feishu' AND name LIKE 'deleted %'",
    };
    holds(world, trace).await;
}

/// Every trigger's text and outcome, once there are at least `count` and the gate has seen them all.
async fn stored(world: &World, count: usize) -> Vec<(String, String)> {
    eventually(&format!("{count} triggers"), async || {
        let sql = "SELECT text, outcome FROM triggers JOIN decisions ON trigger_id = id ORDER BY id";
        let all: Vec<(String, String)> = sqlx::query_as(sql).fetch_all(&world.db.pool).await.unwrap();
        (all.len() >= count && all.iter().all(|(_, outcome)| outcome != "received")).then_some(all)
    })
    .await
}

async fn stored_texts(world: &World, count: usize) -> Vec<String> {
    stored(world, count).await.into_iter().map(|(text, _)| text).collect()
}

async fn holds(world: &World, condition: &'static str) {
    let sql = || sqlx::query_scalar(sqlx::AssertSqlSafe(format!("SELECT EXISTS (SELECT FROM {condition})")));
    until(condition, async || sql().fetch_one(&world.db.pool).await.unwrap()).await;
}

/// Once nothing that is due waits to be sent.
async fn outbox_is_empty(world: &World) {
    holds(world, "spaces WHERE NOT EXISTS (SELECT FROM posts WHERE sent_at IS NULL AND due_at <= clock())").await;
}

/// A source's entry in `/api/sources`, once it is so.
async fn health(world: &World, source: &str, is_healthy: bool) -> Value {
    eventually(&format!("{source} to have the health {is_healthy}"), async || {
        let all = world.get("/api/sources").await.expect(200);
        let found = all["sources"].as_array()?.iter().find(|it| it["name"] == source)?;
        (found["healthy"] == is_healthy && !found["holder"].is_null()).then(|| found.clone())
    })
    .await
}

async fn worker_reads(world: &World, words: &str) -> std::sync::Arc<Request> {
    world.model.wait_for(|request| request.role == Role::Worker && request.mentions(words)).await
}

/// An image of one pixel.
fn png() -> Vec<u8> {
    base64::Engine::decode(&base64::prelude::BASE64_STANDARD, PNG).unwrap()
}

const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

/// Meets each new input by writing plan.txt, delivering and reporting.
fn pushing(request: &Request, content: &str, summary: &str) -> Answer {
    let since_input = request.messages.iter().rev().take_while(|message| !matches!(message, Message::User(_)));
    match since_input.filter(|message| matches!(message, Message::Assistant { .. })).count() {
        0 => Answer::call("write", json!({"path": "plan.txt", "content": content})),
        1 => Answer::deliver("Follow the plan", content),
        _ => Answer::report("done", summary),
    }
}
