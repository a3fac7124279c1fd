//! The Watchdog, as its own process with a webhook for its alerts.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering},
};

use axum::{Json, http::StatusCode, routing::post};
use manyhands_tests::{
    Database, Process, Relay, World, eventually,
    model::{Answer, Fault, Gate, Request, Role, Trouble, default_router, with_worker},
    run, text, until,
    world::Builder,
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::until_some;
use crate::up::{Laptop, READY};

#[derive(Clone, Default)]
struct Pager {
    alerts: Arc<Mutex<Vec<String>>>,
    is_down: Arc<AtomicBool>,
}

impl Pager {
    /// With a Watchdog that looks often, under these further settings.
    async fn world(settings: &str) -> (Builder, Self) {
        let (pager, listener) = (Self::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (url, own) = (format!("http://{}/secret-path", listener.local_addr().unwrap()), pager.clone());
        let receive = async move |Json(alert): Json<Value>| {
            if own.is_down.load(Ordering::Relaxed) {
                return StatusCode::BAD_GATEWAY;
            }
            own.alerts.lock().unwrap().push(text(&alert["text"]));
            StatusCode::OK
        };
        tokio::spawn(async { axum::serve(listener, axum::Router::new().route("/secret-path", post(receive))).await });
        (
            World::builder().env("BRAIN_ALERT_URL", url).config(&format!("[watchdog]\ninterval = '100ms'\n{settings}")),
            pager,
        )
    }

    /// Setting the clock ahead makes a replica miss its Watchdog for a moment.
    fn alerts(&self) -> Vec<String> {
        self.alerts.lock().unwrap().iter().filter(|alert| !alert.contains("No Watchdog")).cloned().collect()
    }

    async fn alert(&self, words: &str) -> String {
        let find = async || self.alerts.lock().unwrap().iter().find(|alert| alert.contains(words)).cloned();
        eventually(&format!("an alert with `{words}`"), find).await
    }
}

/// Returns when the Watchdog has made whole passes since the call.
async fn passes(world: &World) {
    const SEEN: &str = "SELECT coalesce(max(extract(epoch FROM seen_at) * 1e6), 0)::bigint FROM watchdog";
    for _ in 0..3 {
        let before = world.db.number(SEEN).await;
        until("a pass", async || world.db.number(SEEN).await != before).await;
    }
}

async fn remedies(world: &World) -> Vec<String> {
    sqlx::query_scalar("SELECT remedy FROM interventions ORDER BY id").fetch_all(&world.db.pool).await.unwrap()
}

/// A model takes its time, which also keeps a loop from filling its context.
fn slowly(answer: Answer) -> Answer {
    Answer::later(async {
        tokio::time::sleep(std::time::Duration::from_millis(40)).await;
        answer
    })
}

#[tokio::test]
async fn a_looping_worker_is_nudged_restarted_and_parked_with_one_alert() {
    let (builder, pager) = Pager::world("review_tokens = 0").await;
    let world = builder.worker(|_| slowly(Answer::bash("cat private-name"))).with_hand().start().await;
    let _watchdog = world.start_watchdog().await;
    let asked = world.ask("Fix the failing test").await;
    let ticket = world.ticket_of(&asked).await;

    let nudged = world.model.wait_for(|request| request.mentions("From the Watchdog")).await;
    assert!(nudged.newest_user_text().contains("cat private-name"));
    world.model.wait_for(|request| request.replies > nudged.replies + 6).await;
    passes(&world).await;
    assert_eq!(remedies(&world).await, ["nudge"], "it still loops, and the cooldown holds");

    world.shift_clock("6 minutes").await;
    until_some(&world, "SELECT count(*) FROM sessions WHERE role = 'worker' AND context_from > 0").await;
    world.shift_clock("12 minutes").await;
    world.stage(&ticket, "parked").await;
    assert_eq!(remedies(&world).await, ["nudge", "restart", "park"]);
    assert!(text(&world.replies(&asked, 1).await[0]["text"]).contains(&format!("brain why {ticket}")));

    let alert = pager.alert(&ticket).await;
    assert!(alert.contains("same calls") && !alert.contains("private-name"), "{alert}");
    assert_eq!(pager.alerts().len(), 1);
    let why = world.cli(&["why", &asked.trigger]).await.ok();
    for words in ["is parked", "(looping)", "cat private-name", "No such file", ": nudge", ": restart", ": park"] {
        assert!(why.contains(words), "{words}: {why}");
    }
    assert!(world.cli(&["incidents"]).await.ok().contains("(looping)"));
}

#[tokio::test]
async fn brain_up_has_a_watchdog_of_its_own() {
    let laptop = Laptop::new().await;
    laptop.model.set_script(with_worker(|request| match request.mentions("From the Watchdog") {
        true => Answer::report("blocked", "The file is not there."),
        false => slowly(Answer::bash("cat absent")),
    }));
    std::fs::write(laptop.home.path().join("brain.toml"), "[watchdog]\ninterval = '100ms'").unwrap();
    let mut up = Process::spawn(&mut laptop.up_command(&["--repo", "calc", "--config", "brain.toml"]));
    up.says(READY).await;

    laptop.cli(&["ask", "Fix the failing test"]).await.ok();

    laptop.model.wait_for(|request| request.mentions("The file is not there")).await;
    assert!(up.says("alert: ").await.contains("same calls"));
    let incidents = laptop.cli(&["incidents"]).await.ok();
    assert!(["is running", "(looping)", ": nudge"].iter().all(|words| incidents.contains(words)), "{incidents}");
    up.terminate().await.ok();
}

fn is_review(request: &Request) -> bool {
    request.tools == ["verdict"]
}

/// Works on something else until it is told off, and is judged by what its steps say.
fn drifting(request: &Request) -> Answer {
    match request.role {
        _ if is_review(request) && request.mentions("repaint") => Answer::call(
            "verdict",
            json!({"state": "drifting", "reason": "It repaints the logo, which nobody asked for."}),
        ),
        _ if is_review(request) => {
            Answer::call("verdict", json!({"state": "on_track", "reason": "It works on the test."}))
        }
        Role::Worker if request.mentions("nobody asked for") => Answer::report("done", "Back on course."),
        Role::Worker if request.mentions("faithfully") => {
            slowly(Answer::bash(&format!("echo test {}", request.replies)))
        }
        Role::Worker => slowly(Answer::bash(&format!("echo repaint {}", request.replies))),
        _ => default_router(request),
    }
}

#[tokio::test]
async fn a_drifting_worker_is_set_right_and_a_faithful_one_left_alone() {
    let (builder, pager) = Pager::world("review_steps = 3\nreview_every = '200ms'").await;
    let world = builder.script(drifting).with_hand().start().await;
    let _watchdog = world.start_watchdog().await;
    let faithful = world.open_ticket("Fix the failing test faithfully").await;
    let stray = world.open_ticket("Fix the failing test").await;

    world.stage(&stray, "done").await;
    assert!(pager.alert(&stray).await.contains("drifting"));
    assert!(world.cli(&["why", &stray]).await.ok().contains("repaints the logo"));
    until_some(&world, "SELECT count(*) FROM reviews WHERE verdict = 'on_track'").await;
    assert_eq!((remedies(&world).await, pager.alerts().len()), (vec!["nudge".into()], 1));
    assert_eq!(world.get(&format!("/api/why/{faithful}")).await.expect(200)["incidents"], json!([]));
    assert!(world.model.wait_for(is_review).await.mentions("> Fix the failing test"));
}

#[tokio::test]
async fn reviews_stop_at_their_daily_cap() {
    let (builder, _) = Pager::world("review_steps = 1\nreview_every = '1ms'\nreview_tokens = 4000").await;
    let world = builder.script(drifting).with_hand().start().await;
    // Midnight would bring a second day's allowance.
    world.set_clock("2030-05-01 12:00Z").await;
    let _watchdog = world.start_watchdog().await;
    world.open_ticket("Fix the failing test faithfully").await;

    world.model.wait_for(is_review).await;
    for _ in 0..8 {
        passes(&world).await;
    }
    let spent = world.db.number("SELECT tokens FROM ledgers WHERE scope LIKE 'reviews %'").await;
    assert!((1..=4000).contains(&spent), "{spent}");
    let reviews = world.model.requests().into_iter().filter(|request| is_review(request));
    assert!(reviews.map(|request| request.bytes / 4).sum::<usize>() <= 4000);
}

#[tokio::test]
async fn a_hung_router_is_restarted() {
    let (builder, pager) = Pager::world("").await;
    let world = builder.script(|request| default_router(request).held_with_keep_alives(&Gate::new())).start().await;
    let _watchdog = world.start_watchdog().await;
    let asked = world.ask("Fix the failing test").await;
    world.model.wait_for(|request| request.role == Role::Router).await;
    world.model.set_script(default_router);
    passes(&world).await;
    assert!(world.cli(&["why", &asked.trigger]).await.ok().contains("the router, is running"));

    world.shift_clock("4 minutes").await;

    world.ticket_of(&asked).await;
    assert!(pager.alert("router").await.contains("restarted"));
    assert_eq!(remedies(&world).await, ["restart"]);
}

#[tokio::test]
async fn a_dead_brain_is_reported_once_and_can_still_be_asked_why() {
    let (builder, pager) = Pager::world("down_after = '300ms'").await;
    let mut world = builder.start().await;
    let ticket = world.open_ticket("Fix the failing test").await;
    let _watchdog = world.start_watchdog().await;

    world.brain.process.kill();
    pager.alert("No replica").await;
    let why = run(&mut world.server_command(&["why", &ticket])).await.ok();
    assert!(why.contains("No replica is alive") && why.contains("(brain_down)"), "{why}");

    world.restart_brain().await;
    until_some(&world, "SELECT count(*) FROM incidents WHERE cleared_at IS NOT NULL").await;
    assert_eq!(pager.alerts().len(), 1);
}

#[tokio::test]
async fn a_dead_database_is_reported_once_even_if_the_webhook_fails_at_first() {
    let (database, (builder, pager)) = (Database::create(), Pager::world("down_after = '300ms'").await);
    let link = Relay::to(database.address()).await;
    let mut world = builder.database(database).start().await;
    world.set_env("DATABASE_URL", world.db.url_through(link.address()));
    let mut watchdog = world.start_watchdog().await;

    pager.is_down.store(true, Ordering::Relaxed);
    link.unplug();
    watchdog.says("did not reach BRAIN_ALERT_URL").await;
    pager.is_down.store(false, Ordering::Relaxed);
    pager.alert("database").await;
    link.point_to(world.db.address());

    until_some(&world, "SELECT count(*) FROM incidents WHERE kind = 'database_down' AND cleared_at IS NOT NULL").await;
    assert_eq!(pager.alerts().len(), 1);
    assert!(!watchdog.stderr().contains("secret-path"));
}

#[tokio::test]
async fn a_long_build_a_question_and_a_sleeping_laptop_are_left_alone() {
    const BUILD: &str = "touch building; until [ -e go ]; do sleep 0.1; done; echo built $((1 + 1))";
    let worker = |request: &Request| match request.replies {
        0 if request.mentions("Ask me") => Answer::report("question", "Which one?"),
        0 if request.mentions("laptop") => Answer::fault(Fault::Hang),
        0 => Answer::call("bash", json!({"command": BUILD, "background": true})),
        _ if request.mentions("built 2") => Answer::report("done", "Built."),
        _ => Answer::text("I am waiting."),
    };
    let (builder, pager) = Pager::world("").await;
    let mut world = builder.worker(worker).with_hand().start().await;
    let _watchdog = world.start_watchdog().await;
    let build = world.open_ticket("Build it").await;
    let started = world.hand().workspace_file("building").await;
    world.replies(&world.ask("Ask me").await, 1).await;
    world.model.wait_for(|request| request.role == Role::Worker && request.replies == 1).await;
    world.add_personal_hand("ada").await;
    let sleeping = world.open_ticket("On the laptop").await;
    world.model.wait_for(|request| request.role == Role::Worker && request.mentions("laptop")).await;
    world.hands[1].kill();
    world.offline(&world.hands[1]).await;

    for hours in ["1 hour", "3 hours"] {
        passes(&world).await;
        world.shift_clock(hours).await;
    }
    passes(&world).await;

    assert_eq!(world.db.number("SELECT count(*) FROM incidents WHERE kind <> 'watchdog_missing'").await, 0);
    assert!(world.cli(&["why", &sleeping]).await.ok().contains("went offline"));
    let why = world.cli(&["why", &build]).await.ok();
    assert!(why.contains("is working: running touch building"), "{why}");
    std::fs::write(started.with_file_name("go"), "").unwrap();
    world.stage(&build, "done").await;
    assert_eq!(pager.alerts(), Vec::<String>::new());
}

#[tokio::test]
async fn a_failing_provider_an_old_inbox_and_a_failing_outbox_are_reported() {
    let (builder, pager) = Pager::world("").await;
    let limited = Trouble::RateLimit { retry_after_seconds: Some(0) };
    let world = builder.script(move |_| Answer::refuse(limited)).start().await;
    let _watchdog = world.start_watchdog().await;
    world.ask("Fix the failing test").await;
    pager.alert("Model calls keep failing").await;
    world.model.set_script(default_router);

    // The gate cannot record anything, and no replica has the source that a post is for.
    let faults = "
        CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
        CREATE TRIGGER jam BEFORE UPDATE ON decisions FOR EACH ROW WHEN (NEW.trigger_id > 1) EXECUTE FUNCTION full_disk();
        WITH thread AS (INSERT INTO threads (space_id, source, key) VALUES (1, 'slack', 'room') RETURNING id)
        INSERT INTO posts (thread_id, key, purpose, text, due_at) SELECT id, 'a', 'answer', 'Hello', clock() FROM thread";
    world.db.execute(faults).await;
    world.ask("Tidy the README").await;
    world.shift_clock("11 minutes").await;

    pager.alert("1 message(s) in the space default have waited").await;
    pager.alert("slack is failing: 1 post(s) overdue").await;
}

#[tokio::test]
async fn the_brain_reports_a_missing_watchdog() {
    let (builder, pager) = Pager::world("").await;
    let world = builder.start().await;
    world.shift_clock("2 minutes").await;

    pager.alert("No Watchdog is running").await;
    assert_eq!(world.get("/api/incidents").await.expect(200)["watchdog"]["missing"], true);
    assert!(text(&world.get("/metrics").await.expect(200)).contains("manyhands_watchdog_up 0"));
    assert_eq!(world.get("/api/overview").await.expect(200)["faults"][0]["kind"], "watchdog_missing");
    world.client_for("bo", "member").await.get("/api/incidents").await.expect(403);

    let _watchdog = world.start_watchdog().await;
    passes(&world).await;
    assert!(world.cli(&["incidents", "--open"]).await.ok().contains("is running. There are no incidents"));
}
