//! Draining, and the ways in which a replica, a hand and the database come to disagree.

use std::fs;

use manyhands_tests::{
    World, fix_and_deliver,
    model::{Answer, Fault, Gate, Request, Role, default_router},
    process::Signal,
    text, until,
};
use serde_json::json;

#[tokio::test]
async fn a_draining_replica_finishes_a_workers_call_while_the_machine_works_on_elsewhere() {
    let gate = Gate::new();
    let held = gate.clone();
    let worker = move |request: &Request| match request.replies {
        0 if request.mentions("slow") => Answer::bash("echo ran >> runs").held(&held),
        _ => Answer::report("done", "Done."),
    };
    let mut world = World::builder().worker(worker).with_hand().start().await;
    let second = world.start_replica().await;
    let slow = world.open_ticket("The slow one").await;
    world.model.wait_for(|request| request.role == Role::Worker).await;

    let mut old = world.switch_to(second);
    old.process.signal(Signal::TERM);
    until("it to be unready", async || world.at(&old.url).get("/readyz").await.status == 503).await;
    let quick = world.at(&old.url).open_ticket("The quick one").await;
    world.stage(&quick, "done").await;
    assert!(old.process.is_running());
    gate.open();
    old.process.exit().await.ok();

    world.stage(&slow, "done").await;
    let calls = world.model.requests_of(Role::Worker);
    assert_eq!(calls.iter().filter(|call| call.mentions("slow") && call.replies == 0).count(), 1);
    assert_eq!(fs::read_to_string(world.hand().workspace_file("runs").await).unwrap(), "ran\n");
}

#[tokio::test]
async fn a_draining_replica_finishes_the_routers_call_and_leaves_the_next_to_another() {
    let gate = Gate::new();
    let held = gate.clone();
    let mut world = World::builder().script(move |request| default_router(request).held(&held)).start().await;
    let first = world.ask("Fix the failing test").await;
    world.model.wait_for(|request| request.role == Role::Router).await;

    world.brain.process.signal(Signal::TERM);
    world.brain.process.says("draining").await;
    until("it to be unready", async || world.get("/readyz").await.status == 503).await;
    let second = world.ask("Tidy the README").await;
    gate.open();
    world.brain.process.exit().await.ok();
    assert_eq!((world.model.served(), world.db.number("SELECT count(*) FROM tickets").await), (1, 1));

    world.restart_brain().await;
    assert_ne!(world.ticket_of(&first).await, world.ticket_of(&second).await);
    assert_eq!(world.model.served(), 2);
}

#[tokio::test]
async fn a_drain_ends_at_its_deadline_or_at_a_second_signal() {
    for (config, signals) in [("[limits]\ndrain = '200ms'", 1), ("", 2)] {
        let mut world = World::builder().config(config).script(|_| Answer::fault(Fault::Hang)).start().await;
        world.ask("Fix the failing test").await;
        world.model.wait_for(|_| true).await;
        for _ in 0..signals {
            world.brain.process.signal(Signal::TERM);
            world.brain.process.says("draining").await;
        }
        world.brain.process.exit().await.ok();
    }
}

#[tokio::test]
async fn a_link_that_a_slow_replica_has_overwritten_is_dialled_again() {
    let world = World::builder().steps(fix_and_deliver()).with_hand().start().await;
    // What is left when another replica records an older connection late, and then that connection's end.
    world.db.execute("UPDATE machines SET link_epoch = link_epoch + 1, replica_id = NULL").await;

    world.stage(&world.open_ticket("Fix the failing test").await, "done").await;
}

#[tokio::test]
async fn a_job_ends_as_unknown_when_its_hand_has_lost_the_journal() {
    let worker = |request: &Request| match request.replies {
        0 => Answer::call("bash", json!({"command": "sleep 1000", "background": true})),
        _ if request.mentions("has ended (outcome unknown") => Answer::report("done", "It was lost."),
        _ => Answer::text("I am waiting."),
    };
    let mut world = World::builder().worker(worker).with_hand().start().await;
    let ticket = world.open_ticket("Run it").await;
    world.model.wait_for(|request| request.role == Role::Worker && request.replies == 1).await;

    world.hand().kill();
    fs::remove_dir_all(world.hand().hand_home().join("journal")).unwrap();
    world.hand().start();

    world.stage(&ticket, "done").await;
}

#[tokio::test]
async fn a_row_that_cannot_be_dealt_with_holds_up_no_other() {
    const POISON: &str = "
        CREATE FUNCTION poison() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''poison''; END';
        CREATE TRIGGER at_the_gate BEFORE INSERT ON inbox FOR EACH ROW WHEN (NEW.trigger_id = 1) EXECUTE FUNCTION poison();
        CREATE TRIGGER at_placement BEFORE INSERT ON assignments FOR EACH ROW WHEN (NEW.ticket_id = 1) EXECUTE FUNCTION poison();
        CREATE TRIGGER at_a_timer BEFORE INSERT ON posts FOR EACH ROW WHEN (NEW.ticket_id = 1) EXECUTE FUNCTION poison()";
    let mut world = World::builder().steps([Answer::report("done", "Done.")]).start().await;
    world.db.execute(POISON).await;

    let poisoned = world.ask("The first").await;
    assert_eq!(world.open_ticket("The second").await, "tkt_1");
    assert_eq!(world.decision(&poisoned).await["outcome"], "undecided");
    assert!(text(&world.replies(&poisoned, 1).await[0]["text"]).contains("have started nothing"));

    let third = world.ask("The third").await;
    let ticket = world.ticket_of(&third).await;
    world.shift_clock("1 minute").await;
    assert!(text(&world.replies(&third, 1).await[0]["text"]).contains("waits for a machine"));
    world.add_hand().await;
    world.stage(&ticket, "done").await;
}
