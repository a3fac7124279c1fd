//! The coordination experiment: a flood of messages, simulated work, and a model whose time is a formula.

mod plot;
pub mod router;
mod tokens;
mod workload;

use std::{collections::HashMap, path::Path, time::Duration};

use chrono::{DateTime, Utc};
use futures_util::future::join_all;
use manyhands_tests::{
    World,
    model::{Answer, Message, Request, Role},
    text,
    world::Asked,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};
use workload::{Kind, SLOTS, TOOL_CALLS, Workload, model_time};

use crate::{hand_with_slots, percentile};

/// Simulated seconds in a real one.
const SCALE: f64 = 20.0;
const SEEDS: u64 = 5;
const POLICY: &str = "[[rules]]\nname = 'bugs'\nsource = 'api'\nscope = ['chat/*']\n\
                      when = 'Someone describes a fault in our product clearly enough to reproduce it.'";
/// A command's output, 1 KiB of prose.
const STEP: &str = "sleep \"$1\"\nhead -c 1024 output.txt\n";
const MODEL_VARIABLES: [&str; 7] = [
    "BRAIN_MODEL_URL",
    "BRAIN_MODEL_KEY",
    "BRAIN_MODEL_API",
    "BRAIN_MODEL_WINDOW",
    "BRAIN_ROUTER_MODEL",
    "BRAIN_ASSESSOR_MODEL",
    "BRAIN_WORKER_MODEL",
];

/// The seeds run side by side. With `real_model`, one runs, in real time, on the model that the environment names.
pub async fn measure(real_model: bool, plot: Option<&Path>) -> Value {
    let (seeds, scale) = if real_model { (1, 1.0) } else { (SEEDS, SCALE) };
    let mut worlds = Vec::new();
    for _ in 0..seeds {
        worlds.push(start(real_model).await);
    }
    let runs = (1..).zip(&worlds).map(|(seed, world)| async move {
        let workload = Workload::new(seed, scale);
        let sent = play(world, &workload, scale).await;
        (seed, world, workload, sent)
    });
    let mut figures = Vec::new();
    for (seed, world, workload, sent) in join_all(runs).await {
        figures.push(tally(world, &workload, &sent, real_model, plot.filter(|_| seed == 1)).await);
    }
    figures.into()
}

async fn start(real_model: bool) -> World {
    let mut builder = World::builder().script(script).without_relay();
    for name in MODEL_VARIABLES.iter().filter(|_| real_model) {
        builder = builder.env(name, std::env::var(name).unwrap_or_default());
    }
    let mut world = builder.start().await;
    world.apply_policy(POLICY).await;
    world
        .repo()
        .push_files("Add the work", &[("step.sh", STEP), ("output.txt", include_str!("../../../docs/messages.md"))]);
    hand_with_slots(&mut world, SLOTS).await;
    world
}

fn slowly(answer: Answer, items: usize, scale: f64) -> Answer {
    Answer::later(async move {
        sleep(Duration::from_secs_f64(model_time(items.max(1)) / scale)).await;
        answer
    })
}

fn script(request: &Request) -> Answer {
    let is_new = matches!(request.messages.last(), Some(Message::User(_)));
    let cards = if is_new { request.cards() } else { Vec::new() };
    let answer = match request.role {
        Role::Worker => work(request),
        _ => cards.iter().fold(Answer::empty(), |answer, card| match request.role {
            Role::Assessor => {
                answer.and_call("ignore", json!({"trigger": card.id, "reason": "No fault is described."}))
            }
            _ if card.state.is_some() => answer.and_call("reply", json!({"to": card.id, "text": card.text})),
            _ if card.text.starts_with("Run") => {
                answer.and_call("open_ticket", json!({"trigger": card.id, "title": "Run the steps"}))
            }
            _ => answer,
        }),
    };
    slowly(answer, cards.len(), SCALE)
}

/// In real time each command would outlast the five seconds after which it becomes a job, so here it starts as one.
fn work(request: &Request) -> Answer {
    let ended = request.user_texts().map(|text| text.matches("has ended (exit code 0)").count()).sum::<usize>();
    let command = request.first_user_text().rsplit("> Run `").next().and_then(|rest| rest.split('`').next());
    match request.results().iter().filter(|result| result.text.contains("still running")).count() {
        _ if ended == TOOL_CALLS => Answer::report("done", "All ten steps ran, and each ended with exit code 0."),
        started if started == ended => Answer::call("bash", json!({"command": command, "background": true})),
        _ => Answer::text("Waiting for the step."),
    }
}

async fn play(world: &World, workload: &Workload, scale: f64) -> Vec<Asked> {
    let ci = world.client_for("ci", "source").await;
    let (start, mut sent) = (Instant::now(), Vec::new());
    for message in &workload.messages {
        sleep_until(start + Duration::from_secs_f64(message.at / scale)).await;
        let body = json!({"thread": message.thread, "text": message.text, "addressed": message.kind != Kind::Chatter});
        let ids = if message.kind == Kind::Ci { &ci } else { world }.post("/api/triggers", body).await.expect(202);
        sent.push(Asked { trigger: text(&ids["trigger_id"]), thread: text(&ids["thread_id"]) });
    }
    let busy = "SELECT (SELECT count(*) FROM tickets WHERE stage IN ('working', 'waiting_for_machine'))
                     + (SELECT count(*) FROM decisions WHERE outcome IN ('received', 'with_router', 'with_assessor'))
                     + (SELECT count(*) FROM inbox WHERE ticket_id IS NOT NULL)
                     + (SELECT count(*) FROM posts WHERE sent_at IS NULL)";
    while world.db.number(busy).await > 0 {
        assert!(
            start.elapsed().as_secs_f64() * scale < 3.0 * 3600.0,
            "the work has not ended in three simulated hours"
        );
        sleep(Duration::from_millis(500)).await;
    }
    sent
}

async fn tally(world: &World, workload: &Workload, sent: &[Asked], real_model: bool, plot: Option<&Path>) -> Value {
    let scale = if real_model { 1.0 } else { SCALE };
    let time = |value: &Value| text(value).parse::<DateTime<Utc>>().expect("a time");
    let (mut arrivals, mut completions, mut latencies) = (Vec::new(), Vec::new(), Vec::new());
    for (message, asked) in workload.messages.iter().zip(sent).filter(|(message, _)| message.kind == Kind::Request) {
        let thread = world.object(&asked.thread).await;
        arrivals.push(message.at);
        if let Some(result) = thread["replies"].as_array().into_iter().flatten().find(|it| it["purpose"] == "result") {
            let latency =
                (time(&result["sent_at"]) - time(&thread["triggers"][0]["created_at"])).as_seconds_f64() * scale;
            latencies.push(latency);
            completions.push(message.at + latency);
        }
    }
    if let Some(path) = plot {
        let series = [("requests (3 are stopped later)", "#2563eb", arrivals), ("results", "#15803d", completions)];
        std::fs::write(path, plot::render(series)).expect("a writable plot");
    }

    let by_role = "SELECT s.role, count(*), sum((body::json #>> '{reply,reply,usage,input}')::bigint)::bigint,
                          sum((body::json #>> '{reply,reply,usage,cache_read}')::bigint)::bigint
                   FROM entries JOIN sessions s ON s.id = session_id WHERE body LIKE '{\"reply\"%' GROUP BY 1";
    let rows: Vec<(String, i64, i64, i64)> = sqlx::query_as(by_role).fetch_all(&world.db.pool).await.expect("a log");
    let requests = world.model.requests();
    let (input, repeated) = match real_model {
        true => rows.iter().fold((0, 0), |(input, cached), row| (input + row.2 as usize, cached + row.3 as usize)),
        false => tokens::count(&requests),
    };
    let router_calls: Vec<_> =
        requests.iter().filter(|request| request.role == Role::Router).map(|it| it.cards()).collect();
    let batches = router_calls.iter().filter(|cards| cards.iter().any(|card| !card.text.is_empty())).count();
    let needless =
        router_calls.iter().filter(|cards| cards.iter().all(|it| it.state.is_none() && !it.text.starts_with("Run")));
    let scripted = |figure: f64| (!real_model).then_some(figure);
    let minutes = |percent| (!latencies.is_empty()).then(|| percentile(latencies.clone(), percent) / 60.0);
    json!({
        "results": latencies.len(),
        "messages_to_people": world.db.number("SELECT count(*) FROM posts WHERE purpose <> 'receipt'").await,
        "p50_min": minutes(50),
        "p95_min": minutes(95),
        "ideal_p95_min": scripted(percentile(workload.ideal_latencies(), 95) / 60.0),
        "calls": rows.iter().map(|row| (&row.0, row.1)).collect::<HashMap<_, _>>(),
        "input_tokens": input,
        "repeated_share": repeated as f64 / input as f64,
        "router_calls_per_batch": scripted(router_calls.len() as f64 / batches as f64),
        "router_calls_for_follow_ups": scripted(needless.count() as f64),
    })
}
