//! The Router alone, under a steady stream of explicit triggers that need no work.

use std::time::Duration;

use manyhands_tests::{
    World,
    model::{Answer, Request},
    run, until,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::{slowly, workload::model_time};
use crate::percentile;

/// Simulated seconds in a real one.
const SCALE: f64 = 60.0;
/// Triggers a minute, and the spaces that share them.
const CASES: [(usize, usize); 6] = [(1, 1), (40, 1), (60, 1), (400, 1), (400, 4), (400, 8)];

pub async fn measure() -> Value {
    let mut cases = Vec::new();
    for (per_minute, spaces) in CASES {
        cases.push(case(per_minute, spaces).await);
    }
    cases.into()
}

async fn case(per_minute: usize, spaces: usize) -> Value {
    let ignore_all = |request: &Request| {
        let ignore =
            |answer: Answer, id| answer.and_call("ignore", json!({"trigger": id, "reason": "It needs nothing."}));
        slowly(
            request.cards().into_iter().map(|card| card.id).fold(Answer::empty(), ignore),
            request.cards().len(),
            SCALE,
        )
    };
    let world = World::builder().script(ignore_all).without_relay().start().await;
    let mut clients = Vec::new();
    for number in 0..spaces {
        let space = format!("team{number}");
        world.cli(&["spaces", "create", &space]).await.ok();
        let mut create = world.server_command(&["token", "create", "bo", "--role", "member", "--space", &space]);
        clients.push(world.with_token(&run(&mut create).await.ok()));
    }

    let (count, mut rng) = ((per_minute * 3).max(if per_minute > 1 { 400 } else { 15 }), fastrand::Rng::with_seed(1));
    let (mut due, mut sent_at) = (Instant::now(), std::collections::HashMap::new());
    for _ in 0..count {
        due += Duration::from_secs_f64(-rng.f64().max(1e-9).ln() * 60.0 / per_minute as f64 / SCALE);
        sleep_until(due).await;
        sent_at.insert(clients[rng.usize(..spaces)].ask("Thanks, that was all.").await.trigger, due.into_std());
    }
    until("the Router to catch up", async || {
        tokio::time::sleep(Duration::from_millis(200)).await;
        world.db.number("SELECT count(*) FROM decisions WHERE outcome <> 'ignored'").await == 0
    })
    .await;

    let calls = world.model.requests();
    let waits = calls.iter().flat_map(|call| {
        let (cards, sent_at) = (call.cards(), &sent_at);
        let answer = model_time(cards.len());
        cards.into_iter().map(move |card| (call.received - sent_at[&card.id]).as_secs_f64() * SCALE + answer)
    });
    let waits: Vec<_> = waits.collect();
    json!({
        "per_minute": per_minute,
        "spaces": spaces,
        "batch": count as f64 / calls.len() as f64,
        "model_s_per_decision": calls.iter().map(|call| model_time(call.cards().len())).sum::<f64>() / count as f64,
        "wait_p50_s": percentile(waits.clone(), 50),
        "wait_p95_s": percentile(waits, 95),
    })
}
