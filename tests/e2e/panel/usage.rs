//! Usage adds up to what the model reported and people were sent.

use manyhands_tests::{
    World, eventually,
    model::{Answer, Gate, Role, Usage, default_router},
};
use serde_json::{Value, json};

use super::assert_has;

const PRICES: &str =
    "[prices.scripted-router]\ninput = 0\noutput = 0\n[prices.scripted-worker]\ninput = 100\noutput = 100";

#[tokio::test]
async fn tokens_money_and_messages_are_counted_once_by_day_person_and_repository() {
    let gate = Gate::new();
    let held = gate.clone();
    let script = move |request: &manyhands_tests::model::Request| {
        let usage = Usage { input: 800, cache_read: 600, output: 200, ..Usage::default() };
        match (request.role, request.replies) {
            (Role::Worker, 0) => Answer::bash("true").with_usage(usage),
            (Role::Worker, _) if request.mentions("hopeless") => Answer::report("blocked", "No.").with_usage(usage),
            (Role::Worker, _) => Answer::report("done", "Done.").with_usage(usage).held(&held),
            _ => default_router(request).with_usage(Usage { input: 8, output: 2, ..Usage::default() }),
        }
    };
    let world = World::builder().script(script).config(PRICES).with_hand().start().await;
    world.set_clock("2030-05-01 12:00Z").await;
    let bo = world.client_for("bo", "member").await;
    let report = async || world.get("/api/usage?days=3").await.expect(200);
    let of_bo = |report: &Value| report["people"].as_array().unwrap().iter().find(|it| it["name"] == "bo").cloned();

    let asked = bo.say("a", "Fix it").await;
    assert_eq!(eventually("a running Worker's tokens", async || of_bo(&report().await)).await["tokens"], 1000);
    world.set_clock("2030-05-01 12:10Z").await;
    gate.open();
    bo.replies(&asked, 1).await;
    world.set_clock("2030-05-02 12:00Z").await;
    bo.say("a", "Once more").await;
    bo.replies(&asked, 2).await;
    world.replies(&world.ask("This is hopeless").await, 1).await;

    let report = report().await;
    let figures =
        |tally: &Value| ["finished", "unfinished", "messages", "tokens"].map(|name| tally[name].as_i64().unwrap());
    assert_eq!(
        report["days"].as_array().unwrap().iter().map(figures).collect::<Vec<_>>(),
        [[0; 4], [1, 0, 1, 2020], [0, 1, 2, 3030]]
    );
    let own = of_bo(&report).unwrap();
    assert_eq!((figures(&own), &own["money"], &own["cache_hit_rate"]), ([1, 0, 2, 3000], &json!(0.3), &json!(0.75)));
    assert!((590.0..700.0).contains(&own["seconds_to_result"].as_f64().unwrap()), "{own}");
    assert_eq!((&report["repos"][0]["name"], figures(&report["repos"][0])), (&json!("calc"), [1, 1, 3, 5000]));
    assert_eq!(report["total"]["messages_per_finished"], 3.0);
    let today = world.get("/api/usage?days=1").await.expect(200);
    assert_eq!((figures(&of_bo(&today).unwrap()), figures(&today["repos"][0])), ([0, 0, 1, 1000], [0, 1, 2, 3000]));
    assert_has(world.cli(&["usage"]).await.ok(), "2030-05-02");
}
