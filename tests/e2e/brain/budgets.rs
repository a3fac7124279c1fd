use manyhands_tests::model::{Gate, Usage};

use super::*;

/// Reads a file for ever, at 10,000 tokens a call, unless told to finish.
fn spendthrift(request: &Request) -> Answer {
    let answer = if request.mentions("> finish") {
        Answer::report("done", "Done.")
    } else {
        Answer::call("read", json!({"path": "calc.sh"}))
    };
    answer.with_usage(Usage { input: 9000, output: 1000, ..Usage::default() })
}

fn worker_calls(world: &World) -> usize {
    world.model.requests_of(Role::Worker).len()
}

#[tokio::test]
async fn a_ticket_out_of_budget_parks_asks_once_and_goes_on_when_told() {
    let world = World::builder().script(roles(spendthrift)).with_hand().start().await;
    world.apply_policy("[budgets]\nticket = { tokens = 50_000 }\n[[people]]\nname = 'cy'\naccess = 'read-only'").await;
    let asked = world.say("work", "Work").await;
    let question = &world.replies(&asked, 1).await[0];
    assert_eq!(question["purpose"], "question");
    assert_has(&question["text"], "(50000 tokens) is used up");
    assert_eq!((world.object("tkt_1").await["spent"]["tokens"].clone(), worker_calls(&world)), (json!(50_000), 5));

    ends_as(&world, &world.client_for("cy", "member").await.say("work", "continue").await, "answered").await;
    world.client_for("ci", "source").await.say("work", "continue").await;
    ends_as(&world, &world.say("work", "Try harder").await, "with_worker").await;
    assert_eq!((world.object("tkt_1").await["stage"].clone(), worker_calls(&world)), (json!("parked"), 5));

    ends_as(&world, &world.say("work", "Continue.").await, "continued").await;
    assert_has(&world.replies(&asked, 3).await[2]["text"], "(100000 tokens) is used up");
    assert_eq!(worker_calls(&world), 10);
    assert!(world.model.requests_of(Role::Worker)[5].mentions("> Try harder"));
}

#[tokio::test]
async fn money_counts_where_prices_are_configured() {
    let prices = "[prices.scripted-router]\ninput = 0\noutput = 0\n[prices.scripted-worker]\ninput = 10\noutput = 110";
    let world = World::builder().script(roles(spendthrift)).config(prices).with_hand().start().await;
    world.apply_policy("[budgets]\nticket = { money = 0.7 }").await;
    assert_has(&world.replies(&world.ask("Work").await, 1).await[0]["text"], "(0.70 in money) is used up");
    assert_eq!(world.object("tkt_1").await["spent"]["money"], 0.6);
}

#[tokio::test]
async fn a_persons_day_runs_out_for_them_alone_until_an_operator_or_tomorrow() {
    let world = World::builder().script(roles(spendthrift)).with_hand().start().await;
    world.set_clock("2030-05-01 12:00Z").await;
    world.apply_policy("[budgets]\nperson_per_day = { tokens = 30_000 }").await;
    let bo = world.client_for("bo", "member").await;
    let asked = bo.say("work", "Work").await;
    assert_has(&world.replies(&asked, 1).await[0]["text"], "Today's budget for bo");
    world.stage(&world.open_ticket("finish").await, "done").await;

    bo.say("work", "continue").await;
    assert_has(&world.replies(&asked, 2).await[1]["text"], "only an operator");
    world.say("work", "continue").await;
    assert_has(&world.replies(&asked, 3).await[2]["text"], "(60000 tokens)");

    world.set_clock("2030-05-02 00:01Z").await;
    bo.say("work", "finish").await;
    bo.say("work", "continue").await;
    assert_eq!(world.stage("tkt_1", "done").await["spent"]["tokens"], 70_000);
}

#[tokio::test]
async fn the_days_budget_binds_the_router_and_the_assessor_too() {
    let script = |r: &Request| router(r, ignore).with_usage(Usage { input: 9500, ..Usage::default() });
    let world = World::builder().script(script).start().await;
    world.set_clock("2030-05-01 12:00Z").await;
    world.apply_policy(&format!("[budgets]\nday = {{ tokens = 10_000 }}\n{LISTEN}")).await;
    ends_as(&world, &world.ask("One").await, "ignored").await;
    let chatter = remark(&world, "chat/1", "Hello").await;
    let waiting = [world.say("late", "Two").await, world.say("late", "Three").await];
    assert_has(&world.replies(&waiting[0], 1).await[0]["text"], "Today's budget (10000 tokens) is used up");
    ends_as(&world, &waiting[1], "with_router").await;
    assert_eq!(world.model.served(), 1);

    ends_as(&world, &world.say("late", "continue").await, "continued").await;
    manyhands_tests::until("a call", async || world.model.served() > 1).await;
    world.apply_policy(LISTEN).await;
    for asked in [&waiting[0], &waiting[1], &chatter] {
        ends_as(&world, asked, "ignored").await;
    }
    assert!(world.replies(&chatter, 0).await.is_empty());
}

#[tokio::test]
async fn one_command_pauses_everything_and_loses_nothing() {
    let gate = Gate::new();
    let worker = manyhands_tests::model::steps([Answer::bash("true").held(&gate), Answer::report("done", "Done.")]);
    let world = World::builder().script(roles(worker)).with_hand().start().await;
    let first = world.ask("Work").await;
    worker_results(&world, &first, 0).await;
    world.cli(&["pause"]).await.ok();
    gate.open();
    let second = world.ask("More work").await;
    ends_as(&world, &second, "with_router").await;
    world.wait_for(&text(&world.object("tkt_1").await["session"]), "let go", |it| it["running"] == false).await;
    assert_has(world.cli(&["tickets"]).await.ok(), "paused");
    assert_eq!(world.model.served(), 2);

    world.cli(&["resume"]).await.ok();
    for asked in [first, second] {
        assert_eq!(world.replies(&asked, 1).await[0]["text"], "Done.");
    }
}

#[tokio::test]
async fn a_pause_holds_for_trying_a_draft_too() {
    let world = World::builder().script(assess).start().await;
    ends_as(&world, &remark(&world, "chat/1", "a bug").await, "filtered").await;
    world.cli(&["pause"]).await.ok();
    let trial = world.post("/api/policy/try", json!({"source": LISTEN, "since": "1d", "max_calls": 5})).await;
    assert_has(&trial.expect(200)["not_judged_because"], "paused");
    assert_eq!(world.model.served(), 0);
}
