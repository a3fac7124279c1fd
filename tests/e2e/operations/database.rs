//! Postgres restarts, vanishes, fails over, sits behind PgBouncer and is restored.

use std::process::Command;

use futures_util::future::join_all;
use manyhands_tests::{
    Database, Process, Relay, World, fix_and_deliver,
    fronts::PgBouncer,
    model::{Answer, Gate, Request, Role},
    postgres::{FOR_TESTS, Postgres, tool},
    run, text, until,
};
use serde_json::json;

use super::until_some;
use crate::held::HeldCommand;

async fn post(world: &World, key: &str) -> u16 {
    world.post("/api/triggers", json!({"thread": key, "text": "Hello", "key": key, "addressed": false})).await.status
}

#[tokio::test]
async fn a_restart_is_waited_out_and_meanwhile_intake_says_503() {
    let builder = HeldCommand::world().env("BRAIN_METRICS_TOKEN", "scrape");
    let mut world = builder.database(Postgres::start(&FOR_TESTS).create_database()).start().await;
    let command = HeldCommand::start(&mut world).await;

    world.db.server().stop("INT");
    world.brain.process.says("the database is away").await;
    command.release().await;
    assert_eq!(post(&world, "meanwhile").await, 503);
    world.get("/readyz").await.expect(503);
    world.get("/healthz").await.expect(200);
    assert!(text(&world.with_token("scrape").get("/metrics").await.expect(200)).contains("manyhands_database_up 0"));
    world.db.server().start_again();

    world.brain.process.says("the database is back").await;
    assert_eq!(post(&world, "afterwards").await, 202);
    command.assert_ran_once(&world).await;
}

#[tokio::test]
async fn a_replica_that_starts_without_its_database_waits_and_says_why() {
    let (world, link) = (World::builder().start().await, Relay::start().await);
    let serve = |url: String| {
        Process::spawn(world.server_command(&["serve", "--listen", "127.0.0.1:0"]).env("DATABASE_URL", url))
    };
    let [mut patient, mut stopped] = [(); 2].map(|()| serve(world.db.url_through(link.address())));
    for replica in [&mut patient, &mut stopped] {
        replica.says("waiting for the database at DATABASE_URL").await;
    }
    stopped.terminate().await.ok();

    link.point_to(world.db.address());
    world.at(&patient.says("listening on ").await).open_ticket("Are you there?").await;

    let mut mistyped = reqwest::Url::parse(&world.db.url).unwrap();
    mistyped.set_path("mistyped");
    serve(mistyped.into()).exit().await.fails_with("does not exist");
}

#[tokio::test]
async fn a_failover_to_a_synchronous_standby_loses_nothing() {
    let database = Postgres::start(&FOR_TESTS).create_database();
    let (standby, address) = (database.server().synchronous_standby(), Relay::to(database.address()).await);
    let url = database.url_through(address.address());
    let mut world = HeldCommand::world().database(database).env("DATABASE_URL", url).start().await;
    let command = HeldCommand::start(&mut world).await;

    // The primary vanishes in a stream of messages, and closes no connection.
    let senders = (0..4).map(async |sender| {
        let mut acknowledged = Vec::new();
        for key in (0..1000).map(|number| format!("{sender}-{number}")) {
            match post(&world, &key).await {
                202 => acknowledged.push(key),
                status => {
                    assert_eq!(status, 503);
                    break;
                }
            }
        }
        acknowledged
    });
    let failover = async {
        until_some(&world, "SELECT count(*) / 40 FROM triggers").await;
        address.freeze();
        world.db.server().stop("QUIT");
        standby.promote();
        address.point_to(standby.address());
    };
    let acknowledged = tokio::join!(join_all(senders), failover).0.concat();
    world.db = world.db.on(&standby);

    let stored: Vec<String> =
        sqlx::query_scalar("SELECT key FROM triggers WHERE key IS NOT NULL").fetch_all(&world.db.pool).await.unwrap();
    assert!(acknowledged.len() >= 30 && acknowledged.iter().all(|key| stored.contains(key)));
    command.release().await;
    until("the replica to be ready", async || world.get("/readyz").await.status == 200).await;
    command.assert_ran_once(&world).await;
}

#[tokio::test]
async fn replicas_work_through_pgbouncer_in_transaction_mode() {
    let database = Database::create();
    let bouncer = PgBouncer::start(&database, 500).await;
    let builder = World::builder().database(database).env("DATABASE_URL", &bouncer.url);
    let mut world = builder.steps(fix_and_deliver()).with_hand().start().await;
    // The hand's replica gets no hints through the pooler. The other listens beside it.
    world.set_env("DATABASE_DIRECT_URL", world.db.url.clone());
    let second = world.start_replica().await;

    let other = world.at(&second.url);
    for asked in join_all([&world, &other, &other].map(|client| client.ask("Fix the failing test"))).await {
        assert!(world.repo().test_passes(&text(&world.replies(&asked, 1).await[0]["branch"])));
    }
    assert!(!world.brain.process.stderr().contains("prepared statement"));
    let locks = "SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database
                 WHERE locktype = 'advisory' AND datname = current_database()";
    assert_eq!(world.db.number(locks).await, 0, "migrating leaves no lock with a pooled connection");
}

#[tokio::test]
async fn a_pooler_that_would_mix_up_statements_is_refused() {
    let world = World::builder().start().await;
    let bouncer = PgBouncer::start(&world.db, 0).await;
    let mut serve = world.server_command(&["serve", "--listen", "127.0.0.1:0"]);
    run(serve.env("DATABASE_URL", &bouncer.url)).await.fails_with("max_prepared_statements");
}

fn script(name: &str, database: &Database, file: &std::path::Path) -> Command {
    let mut command = manyhands_tests::clean_command(
        format!("{}/../deploy/{name}", env!("CARGO_MANIFEST_DIR")),
        file.parent().unwrap(),
    );
    let path = format!("{}:{}", tool("").display(), std::env::var("PATH").unwrap());
    command.arg(file).env("DATABASE_URL", &database.url).env("PATH", path);
    command
}

#[tokio::test]
async fn an_old_backup_parks_the_tickets_that_went_on_and_no_others() {
    let gate = Gate::new();
    let held = gate.clone();
    let worker = move |request: &Request| match request.replies {
        _ if request.mentions("restored from a backup") => {
            Answer::bash("cat runs").and_call("report", json!({"state": "done", "summary": "Checked."}))
        }
        _ if request.mentions("Go on") => Answer::report("done", "Went on."),
        0 if request.mentions("busy") => Answer::bash("echo ran >> runs").held(&held),
        0 => Answer::report("question", "Which one?"),
        _ => Answer::report("done", "It ran."),
    };
    let mut world = World::builder().worker(worker).with_hand().start().await;
    let (idle, busy) = (world.say("idle", "The idle one").await, world.say("busy", "The busy one").await);
    let (idle_ticket, busy_ticket) = (world.ticket_of(&idle).await, world.ticket_of(&busy).await);
    world.replies(&idle, 1).await;
    world.model.wait_for(|request| request.role == Role::Worker && request.mentions("busy")).await;
    let folder = tempfile::tempdir().unwrap();
    let backup = folder.path().join("brain.dump");
    run(&mut script("backup", &world.db, &backup)).await.ok();
    gate.open();
    world.replies(&busy, 1).await;

    world.brain.process.kill();
    run(&mut script("restore", &world.db, &backup)).await.fails_with("not empty");
    world.db = Database::create();
    run(&mut script("restore", &world.db, &backup)).await.ok();
    world.set_env("DATABASE_URL", world.db.url.clone());
    world.restart_brain().await;

    assert!(text(&world.stage(&busy_ticket, "parked").await["note"]).contains("restore"));
    assert_eq!(world.object(&idle_ticket).await["stage"], "asking");
    world.say("idle", "Go on").await;
    world.stage(&idle_ticket, "done").await;
    world.say("busy", "continue").await;
    assert_eq!(world.stage(&busy_ticket, "done").await["summary"], "Checked.");
    assert_eq!(std::fs::read_to_string(world.hand().workspace_file("runs").await).unwrap(), "ran\n");
}
