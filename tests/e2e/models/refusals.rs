//! Rate limits, outages, empty accounts and requests that a provider will not take.

use std::time::Duration;

use manyhands_tests::{
    World,
    model::{Answer, Api, Fault, KEY, Role, ScriptedModel, Trouble, steps},
    until,
};

use super::{assert_says, done, failure, first, greet, skip_an_hour};

on_every_api!(retry_after_is_obeyed, an_empty_account_is_told_once_and_the_work_goes_on_later,);

/// A provider's trouble is told once a day, so midnight would bring a second notice.
async fn keep_from_midnight(world: &World) {
    world.set_clock("2030-05-01 12:00Z").await;
}

async fn retry_after_is_obeyed(api: Api) {
    let limited = Answer::refuse(Trouble::RateLimit { retry_after_seconds: Some(2) });
    let world = World::builder().api(api).script(first([limited], greet)).start().await;
    world.replies(&world.ask("Hello?").await, 1).await;

    let [refused, again] = &world.model.requests()[..] else { panic!("not two requests") };
    assert!(again.received - refused.received >= Duration::from_secs(2));
}

#[tokio::test]
async fn a_burst_of_rate_limits_spends_no_retry_count() {
    let world = World::builder().script(first(vec![failure(429, "Slow down", 0); 30], greet)).start().await;
    keep_from_midnight(&world).await;
    let replies = world.replies(&world.ask("Hello?").await, 2).await;

    assert_says(&replies[0]["text"], "will go on by itself");
    assert_eq!(replies[1]["text"], "Hello.");
    assert_eq!(world.model.requests().len(), 31);
}

#[tokio::test]
async fn a_cooldown_holds_for_every_session_and_replica() {
    let worker = first([failure(429, "Slow down", 1_800_000)], steps([done()]));
    let mut world = World::builder().worker(worker).with_hand().start().await;
    let limited = world.ask("Do the first thing").await;
    assert_says(&world.replies(&limited, 1).await[0]["text"], "rate limit");
    world.restart_brain().await;
    let other = world.ask("Do the second thing").await;

    let waiting = "SELECT count(*) FROM sessions WHERE holder IS NULL AND runnable_at > clock() + interval '20 min'";
    until("the Router and the Worker to wait as rows", async || world.db.number(waiting).await == 2).await;
    assert_eq!(world.model.requests().len(), 2);
    skip_an_hour(&world).await;
    for asked in [limited, other] {
        world.stage(&world.ticket_of(&asked).await, "done").await;
    }
}

#[tokio::test]
async fn after_a_cooldown_the_router_goes_first() {
    let worker = first([failure(429, "Slow down", 1_800_000)], steps([done()]));
    let world = World::builder().worker(worker).with_hand().start().await;
    world.replies(&world.ask("Do the first thing").await, 1).await;
    world.ask("Do the second thing").await;
    let waiting = "SELECT count(*) FROM sessions WHERE runnable_at > clock() + interval '20 min'";
    until("both to wait", async || world.db.number(waiting).await == 2).await;

    let end = "SELECT max(until)::text FROM holds";
    let end: String = sqlx::query_scalar(end).fetch_one(&world.db.pool).await.unwrap();
    let just_after = format!(
        "CREATE OR REPLACE FUNCTION clock() RETURNS timestamptz LANGUAGE sql STABLE
         AS $$SELECT '{end}'::timestamptz + interval '1 ms'$$"
    );
    sqlx::raw_sql(sqlx::AssertSqlSafe(just_after)).execute(&world.db.pool).await.unwrap();

    world.model.wait_for(|request| request.role == Role::Router && request.mentions("second thing")).await;
    assert_eq!(world.model.requests_of(Role::Worker).len(), 1);
}

async fn an_empty_account_is_told_once_and_the_work_goes_on_later(api: Api) {
    let world =
        World::builder().api(api).script(first(vec![Answer::refuse(Trouble::NoCredit); 2], greet)).start().await;
    keep_from_midnight(&world).await;
    let replies = world.replies(&world.ask("Hello?").await, 2).await;

    assert_says(&replies[0]["text"], "out of credit");
    assert_eq!((replies.len(), replies[1]["text"].as_str()), (2, Some("Hello.")));
}

#[tokio::test]
async fn a_wrong_key_is_told_and_a_right_one_picks_the_work_up() {
    let mut world = World::builder().env("BRAIN_MODEL_KEY", "wrong").allow_refusals().script(greet).start().await;
    keep_from_midnight(&world).await;
    let asked = world.ask("Hello?").await;
    assert_says(&world.replies(&asked, 1).await[0]["text"], "refuses the key");

    world.brain.process.terminate().await;
    world.set_env("BRAIN_MODEL_KEY", format!(" {KEY}\r\n"));
    world.restart_brain().await;
    assert_eq!(world.replies(&asked, 2).await[1]["text"], "Hello.");
}

#[tokio::test]
async fn a_key_that_the_server_echoes_is_neither_stored_nor_logged() {
    let world = World::builder().script(first([failure(401, &format!("Bad key {KEY}"), 0)], greet)).start().await;

    assert_says(&world.replies(&world.ask("Hello?").await, 2).await[0]["text"], "Bad key [key]");
    assert!(!world.db.dump().contains(KEY) && !world.brain.process.stderr().contains(KEY));
}

#[tokio::test]
async fn a_redirect_does_not_carry_the_key_elsewhere() {
    let elsewhere = ScriptedModel::start(greet).await;
    let headers = vec![("location", format!("{}/messages", elsewhere.url()))];
    let redirect = Answer::fault(Fault::Status { status: 307, headers, body: String::new() });
    let world = World::builder().api(Api::Messages).script(move |_| redirect.clone()).start().await;

    assert_says(&world.replies(&world.ask("Hello?").await, 1).await[0]["text"], "HTTP 307");
    assert_eq!(elsewhere.connections(), 0);
}

#[tokio::test]
async fn an_outage_means_waiting() {
    // The port is ours, and refuses connections until it listens.
    let port = tokio::net::TcpSocket::new_v4().unwrap();
    port.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/v1", port.local_addr().unwrap());
    let mut world = World::builder().env("BRAIN_MODEL_URL", url).start().await;
    let asked = world.ask("Hello?").await;

    world.brain.process.says("(Busy): cannot reach the model server at http://127.0.0.1").await;
    world.model = ScriptedModel::start_on(port.listen(8).unwrap(), greet);
    world.wait_for(&asked.thread, "be answered", |thread| thread.to_string().contains("Hello.")).await;
}

#[tokio::test]
async fn a_request_that_always_breaks_a_working_server_parks_the_ticket_until_a_person_says_continue() {
    let worker = first(vec![failure(500, "Out of memory", 0); 10], steps([done()]));
    let world = World::builder().worker(worker).with_hand().start().await;
    let ticket = world.ticket_of(&world.say("topic", "Do a thing").await).await;

    assert_says(&world.stage(&ticket, "parked").await["note"], "HTTP 500: Out of memory");
    assert_eq!(world.model.requests_of(Role::Worker).len(), 10);
    world.say("topic", "continue").await;
    world.stage(&ticket, "done").await;
}

#[tokio::test]
async fn a_request_that_is_rejected_is_not_sent_again() {
    let world = World::builder().steps([failure(400, "Unknown field", 0)]).with_hand().start().await;

    assert_says(&world.stage(&world.open_ticket("Do a thing").await, "parked").await["note"], "Unknown field");
    assert_eq!(world.model.requests_of(Role::Worker).len(), 1);
}

#[tokio::test]
async fn a_router_that_overflows_tries_again_in_a_new_context() {
    let world = World::builder()
        .script(|request| if request.replies > 0 { Answer::refuse(Trouble::Overflow) } else { greet(request) })
        .start()
        .await;
    for _ in 0..2 {
        assert_eq!(world.replies(&world.ask("Hello?").await, 1).await[0]["text"], "Hello.");
    }

    assert_eq!(Vec::from_iter(world.model.requests().iter().map(|request| request.replies)), [0, 1, 0]);
}
