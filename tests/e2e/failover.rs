//! Replicas, hands and the database fail in the middle of a ticket.

use std::time::Duration;

use manyhands_tests::{
    Database, Relay, World, fix_and_deliver,
    model::{Answer, Fault, Gate, Request, Role, default_router, steps, with_worker},
    process::Signal,
    text, until,
    world::find_file,
};
use serde_json::json;

use crate::held::{self, HeldCommand, has_called};

/// The main job, with the model call for the edit answered so.
fn fix_but_for_the_edit(answer: Answer) -> Vec<Answer> {
    let mut answers = fix_and_deliver();
    answers[2] = answer;
    answers
}

fn is_the_call_for_the_edit(request: &Request) -> bool {
    request.role == Role::Worker && request.replies == 2
}

#[tokio::test]
async fn a_replica_is_killed_in_a_workers_model_call() {
    let stalls = fix_but_for_the_edit(Answer::fault(Fault::Stall));
    let mut world = World::builder().steps(stalls).with_hand().start().await;
    let second = world.start_replica().await;
    let asked = world.ask("Fix the failing test").await;
    let interrupted = world.model.wait_for(is_the_call_for_the_edit).await;

    world.model.set_script(with_worker(steps(fix_and_deliver())));
    world.switch_to(second).process.kill();

    let replies = world.replies(&asked, 1).await;
    assert!(world.repo().test_passes(&text(&replies[0]["branch"])));
    let calls = world.model.requests_of(Role::Worker);
    assert_eq!(calls.iter().map(|call| call.replies).collect::<Vec<_>>(), [0, 1, 2, 2, 3, 4, 5]);
    assert_eq!(calls[3].raw, interrupted.raw, "the other replica asks the very same question");
}

#[tokio::test]
async fn a_replica_is_killed_in_the_routers_model_call() {
    let mut world = World::builder().script(|_| Answer::fault(Fault::Hang)).with_hand().start().await;
    let asked = world.ask("Fix the failing test").await;
    world.model.wait_for(|request| request.role == Role::Router).await;

    world.model.set_script(with_worker(steps(fix_and_deliver())));
    world.restart_brain().await;

    let replies = world.replies(&asked, 1).await;
    assert!(world.repo().test_passes(&text(&replies[0]["branch"])));
    assert_eq!(world.tickets().await.len(), 1);
}

#[tokio::test]
async fn a_replica_is_killed_during_a_command() {
    let mut world = HeldCommand::world().start().await;
    let second = world.start_replica().await;
    let command = HeldCommand::start(&mut world).await;

    world.switch_to(second).process.kill();
    command.release().await;

    command.assert_ran_once(&world).await;
}

#[tokio::test]
async fn a_command_ends_while_no_replica_is_alive() {
    let mut world = HeldCommand::world().start().await;
    let command = HeldCommand::start(&mut world).await;

    world.brain.process.kill();
    command.release().await;
    world.restart_brain().await;

    command.assert_ran_once(&world).await;
}

#[tokio::test]
async fn a_job_outlives_the_replica_that_started_it() {
    let mut world = HeldCommand::world().start().await;
    let command = HeldCommand::start(&mut world).await;
    world.model.wait_for(|request| request.role == Role::Worker && request.replies == 1).await;

    world.restart_brain().await;
    world.online(&world.hands[0]).await;
    command.release().await;

    command.assert_ran_once(&world).await;
}

#[tokio::test]
async fn a_replica_is_retired_during_a_command() {
    let mut world = HeldCommand::world().start().await;
    let second = world.start_replica().await;
    let command = HeldCommand::start(&mut world).await;

    world.switch_to(second).process.terminate().await.ok();
    command.release().await;

    command.assert_ran_once(&world).await;
}

#[tokio::test]
async fn kills_and_cuts_at_arbitrary_moments_lose_nothing_and_repeat_nothing() {
    const COMMANDS: usize = 12;
    let commands = (1..=COMMANDS).map(|number| Answer::bash(&format!("echo {number} >> runs")));
    let ending = [Answer::deliver("Count", "One line for each command."), Answer::report("done", "Counted.")];
    let mut world = World::builder().steps(commands.chain(ending)).with_hand().start().await;
    let mut requests = Vec::new();
    for _ in 0..4 {
        requests.push(world.ask("Count the runs").await);
    }

    let (mut random, all_steps) = (fastrand::Rng::with_seed(7), requests.len() * (COMMANDS + 2));
    let mut calls = 0;
    while calls < all_steps {
        world.model.wait_for_count(calls + 1, |_| true).await;
        tokio::time::sleep(Duration::from_millis(random.u64(0..20))).await;
        if random.bool() {
            world.restart_brain().await
        } else {
            world.relay.cut()
        }
        calls = world.model.served() + random.usize(0..6);
    }

    let once_each: Vec<_> = (1..=COMMANDS).map(|number| number.to_string()).collect();
    for asked in &requests {
        let replies = world.replies(asked, 1).await;
        assert_eq!(replies.len(), 1);
        assert_eq!(world.repo().file(&text(&replies[0]["branch"]), "runs"), once_each.join("\n"));
    }
    assert_eq!(world.tickets().await.len(), requests.len());
}

#[tokio::test]
async fn a_paused_replica_that_wakes_does_no_harm() {
    let gate = Gate::new();
    let stale = Answer::bash("touch harm").and_call("report", json!({"state": "dropped", "summary": "Stale."}));
    let mut world = World::builder().steps([stale.held(&gate)]).with_hand().start().await;
    let second = world.start_replica().await;
    let asked = world.ask("Count the runs").await;
    world.model.wait_for(|request| request.role == Role::Worker).await;

    // The first replica sleeps with an answer on its way. The hand moves to the second, which starts a command.
    world.brain.process.pause().await;
    world.model.set_script(with_worker(held::worker));
    gate.open();
    let mut paused = world.switch_to(second);
    world.relay.cut();
    let command = HeldCommand::of(&mut world, asked).await;

    paused.process.signal(Signal::CONT);
    world.at(&paused.url).get("/readyz").await.expect(200);
    command.release().await;

    command.assert_ran_once(&world).await;
    paused.process.terminate().await.ok();
    assert_eq!(world.object(&command.ticket).await["stage"], "done");
    assert!(!world.db.dump().contains("touch harm"), "the stale answer was committed");
    assert_eq!(find_file(&world.hand().hand_home(), "harm"), None);
    world.online(&world.hands[0]).await;
}

#[tokio::test]
async fn a_paused_router_that_wakes_opens_no_second_ticket() {
    let gate = Gate::new();
    let held = gate.clone();
    let mut world = World::builder().script(move |request| default_router(request).held(&held)).start().await;
    let asked = world.ask("Fix the failing test").await;
    world.model.wait_for(|request| request.role == Role::Router).await;

    world.brain.process.pause().await;
    gate.open();
    let second = world.start_replica().await;
    let mut paused = world.switch_to(second);
    world.ticket_of(&asked).await;
    paused.process.signal(Signal::CONT);

    let later = world.at(&paused.url).ask("Tidy the README").await;
    world.ticket_of(&later).await;
    paused.process.terminate().await.ok();
    assert_eq!(world.tickets().await.len(), 2);
}

#[tokio::test]
async fn a_replica_paused_while_it_holds_a_lock_keeps_nobody_waiting_for_good() {
    const WAITING: &str = "SELECT count(*) FROM pg_stat_activity
                           WHERE datname = current_database() AND wait_event_type = 'Lock'";
    let mut world = World::builder().start().await;

    // The replica queues behind our lock, and is asleep by the time that Postgres grants it.
    let mut ours = world.db.pool.begin().await.unwrap();
    sqlx::raw_sql("SELECT FROM spaces FOR NO KEY UPDATE").execute(&mut *ours).await.unwrap();
    let asked = world.ask("Fix the failing test").await;
    until("the replica to want the lock", async || world.db.number(WAITING).await > 0).await;
    world.brain.process.pause().await;
    ours.commit().await.unwrap();

    let second = world.start_replica().await;
    let mut paused = world.switch_to(second);
    world.ticket_of(&asked).await;

    paused.process.signal(Signal::CONT);
    world.brain.process.kill();
    world.switch_to(paused);
    world.open_ticket("Tidy the README").await;
    assert_eq!(world.tickets().await.len(), 2);
}

#[tokio::test]
async fn the_hand_is_killed_during_a_command() {
    let mut world = HeldCommand::world().start().await;
    let command = HeldCommand::start(&mut world).await;
    world.model.set_script(with_worker(|request| {
        if !request.mentions("outcome unknown") {
            Answer::text("I am waiting for the command.")
        } else if !has_called(request, "deliver") {
            Answer::deliver("Count the runs", "The command was cut short.")
        } else {
            Answer::report("done", "What the command wrote is delivered.")
        }
    }));

    world.hand().kill();
    world.offline(&world.hands[0]).await;
    world.hand().start();

    // The branch has the file that the command wrote before the kill, so the workspace survived.
    command.assert_ran_once(&world).await;
    assert!(!world.model.requests_of(Role::Worker).pop().unwrap().mentions(held::OUTPUT));
}

#[tokio::test]
async fn the_database_goes_away_during_a_command() {
    let database = Database::create();
    let link = Relay::to(database.address()).await;
    let url = database.url_through(link.address());
    let mut world = HeldCommand::world().database(database).env("DATABASE_URL", url).start().await;
    let command = HeldCommand::start(&mut world).await;

    link.unplug();
    let before = link.accepted();
    command.release().await;
    until("the brain to miss its database", async || link.accepted() > before).await;
    world.get("/healthz").await.expect(200);
    link.point_to(world.db.address());

    until("the brain to be ready", async || world.get("/readyz").await.status == 200).await;
    command.assert_ran_once(&world).await;
}

#[tokio::test]
async fn a_restored_database_meets_a_hand_that_is_ahead() {
    let gate = Gate::new();
    let answers = [Answer::bash("echo ran >> runs").held(&gate), Answer::report("done", "It ran.")];
    let mut world = World::builder().steps(answers).with_hand().start().await;
    let asked = world.ask("Count the runs").await;
    let ticket = world.ticket_of(&asked).await;
    world.model.wait_for(|request| request.role == Role::Worker).await;
    let backup = world.db.dump();
    gate.open();
    world.replies(&asked, 1).await;

    world.brain.process.kill();
    world.db = Database::restored_from(&backup);
    world.set_env("DATABASE_URL", world.db.url.clone());
    world.restart_brain().await;

    let parked = world.stage(&ticket, "parked").await;
    assert!(text(&parked["note"]).contains("restore"), "{parked:#}");
    assert_eq!(world.replies(&asked, 1).await.len(), 1, "a person is told");
    assert_eq!(std::fs::read_to_string(world.hand().workspace_file("runs").await).unwrap(), "ran\n");

    // Its number was given out before the restore, yet the hand takes a new ticket as new.
    world.stage(&world.open_ticket("Count them again").await, "done").await;
}
