//! The durable loop. A step is a model call over HTTP and a 2 KiB `read` on the real hand, both committed.

use std::{sync::Arc, time::Instant};

use base64::{Engine, engine::general_purpose::STANDARD};
use manyhands_tests::{
    World,
    model::{Answer, Gate, Role, ScriptedModel, default_router},
    postgres::Postgres,
    within,
};
use serde_json::{Value, json};
use sqlx::postgres::PgListener;
use tokio::sync::watch;

use crate::{hand_with_slots, percentile};

const LOOPS: usize = 32;
const LONGEST: usize = 200;
const FILE_BYTES: usize = 2048;
const REPEATS: usize = 5;
/// One loop of 200 reads about 11 million tokens, so the default budgets would soon end the benchmark.
const BUDGETS: &str = "[budgets]\nticket = { tokens = 1_000_000_000 }\nperson_per_day = { tokens = 100_000_000_000 }\n\
                       day = { tokens = 100_000_000_000 }";

/// A notification is delivered when its transaction has committed.
const TELL_OF_REPORTS: &str = "
    CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NOTIFY reported; RETURN NULL; END';
    CREATE TRIGGER tell AFTER INSERT ON inbox FOR EACH ROW WHEN (NEW.stage = 'done') EXECUTE FUNCTION tell()";

pub async fn measure() -> Value {
    figures(&start().await).await
}

pub async fn figures(world: &World) -> Value {
    run(world, 1, 5).await;

    let short = medians(world, 20).await;
    let before = megabytes(world).await;
    run(world, 1, LONGEST).await;
    let after = megabytes(world).await;
    let long = medians(world, LONGEST).await;
    run(world, LOOPS, 2).await;
    json!({
        "n20_ms_per_step": short.steps * 1e3 / 20.0,
        "n20_routed_ms_per_step": short.routed * 1e3 / 20.0,
        "n200_ms_per_step": long.steps * 1e3 / LONGEST as f64,
        "steps_per_s_32x50": (LOOPS * 50) as f64 / run(world, LOOPS, 50).await.steps,
        "n200_growth_mb": after[0] - before[0],
        "n200_written_mb": after[1] - before[1],
        "set_up_ms": short.set_up * 1e3,
    })
}

/// A stock Postgres, one replica, and a hand with a slot for every loop.
pub async fn start() -> World {
    let model = ScriptedModel::for_benchmarks(default_router).await;
    let database = Postgres::start(&[]).create_database();
    let mut world = World::builder()
        .model(model)
        .database(database)
        .without_relay()
        .config("[limits]\nrequests_per_second = 0")
        .start()
        .await;

    world.apply_policy(BUDGETS).await;
    sqlx::raw_sql(TELL_OF_REPORTS).execute(&world.db.pool).await.expect("a trigger");

    // Random, so that compression hides nothing.
    let random_text = || STANDARD.encode(manyhands_protocol::random_bytes::<{ FILE_BYTES / 4 * 3 }>());
    let names: Vec<_> = (0..LONGEST).map(|step| format!("file_{step}")).collect();
    let files: Vec<_> = names.iter().map(|name| (name.as_str(), random_text())).collect();
    world.repo().push_files("Add files to read", &files);

    hand_with_slots(&mut world, LOOPS).await;
    world
}

struct Seconds {
    /// From the first request until every Worker has made its first model call.
    set_up: f64,
    /// From then until every Worker's report is committed.
    steps: f64,
    /// The same until the Router has been shown them all.
    routed: f64,
}

#[derive(Default)]
struct Progress {
    begun: usize,
    reported: usize,
}

async fn run(world: &World, loops: usize, steps: usize) -> Seconds {
    let (progress, start_line) = (Arc::new(watch::Sender::new(Progress::default())), Gate::new());
    let (mut seen, held) = (progress.subscribe(), start_line.clone());
    world.model.set_script(move |request| {
        let read = || Answer::call("read", json!({"path": format!("file_{}", request.replies)}));
        if request.role != Role::Worker {
            let reports = request.cards().iter().filter(|card| card.state.as_deref() == Some("done")).count();
            progress.send_modify(|progress| progress.reported += reports);
            default_router(request)
        } else if request.replies == 0 {
            progress.send_modify(|progress| progress.begun += 1);
            read().held(&held)
        } else if request.replies < steps {
            read()
        } else {
            assert!(request.bytes > steps * FILE_BYTES, "some reads failed");
            Answer::report("done", "All are read.")
        }
    });

    let mut reports = PgListener::connect_with(&world.db.pool).await.expect("a connection");
    reports.listen("reported").await.expect("it listens");

    let asked_at = Instant::now();
    let mut requests = Vec::new();
    for _ in 0..loops {
        requests.push(world.ask("Read the files").await);
    }
    within("every Worker to begin", seen.wait_for(|it| it.begun == loops)).await.expect("the script lives");
    let begun_at = Instant::now();
    start_line.open();
    for _ in 0..loops {
        within("a report to be committed", reports.recv()).await.expect("a notification");
    }
    let steps = begun_at.elapsed().as_secs_f64();
    within("every report", seen.wait_for(|it| it.reported == loops)).await.expect("the script lives");
    let seconds =
        Seconds { set_up: (begun_at - asked_at).as_secs_f64(), steps, routed: begun_at.elapsed().as_secs_f64() };
    for asked in &requests {
        world.replies(asked, 1).await;
    }
    seconds
}

async fn medians(world: &World, steps: usize) -> Seconds {
    let mut runs = Vec::new();
    for _ in 0..REPEATS {
        runs.push(run(world, 1, steps).await);
    }
    let median = |part: fn(&Seconds) -> f64| percentile(runs.iter().map(part).collect(), 50);
    Seconds { set_up: median(|run| run.set_up), steps: median(|run| run.steps), routed: median(|run| run.routed) }
}

/// The size of the database, and of the write-ahead log so far.
async fn megabytes(world: &World) -> [f64; 2] {
    let size = world.db.number("SELECT pg_database_size(current_database())").await;
    let written = world.db.number("SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint").await;
    [size, written].map(|bytes| bytes as f64 / 1e6)
}
