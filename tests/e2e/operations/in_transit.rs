//! What a person sees of a ticket between two machines.

use manyhands_tests::{
    World,
    model::{Answer, Gate, Role},
    process::Signal,
    text,
};

#[tokio::test]
async fn a_ticket_that_waits_for_its_old_machine_says_where_it_is_moving() {
    let mut world = World::builder().worker(|_| Answer::empty().held(&Gate::new())).with_hand().start().await;
    let asked = world.ask("Travel").await;
    let ticket = world.ticket_of(&asked).await;
    world.model.wait_for(|request| request.role == Role::Worker).await;
    world.add_hand().await;
    let name = text(&world.online(&world.hands[1]).await["name"]);

    world.hands[0].daemon().signal(Signal::STOP);
    world.cli(&["move", &ticket, "mch_2"]).await.ok();
    let progress = world.get(&format!("/api/triggers/{}/progress", asked.trigger)).await.expect(200);
    world.hands[0].daemon().signal(Signal::CONT);

    assert_eq!(progress["activity"], format!("{ticket}: moving to {name}"));
}
