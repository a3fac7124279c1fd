//! A repository is known by its remote, whatever a machine calls it.

use manyhands_tests::model::Gate;

use super::*;

/// It offers the sample repository as this one. The hand only tells the brain the name, and never dials it.
async fn add_hand_for(world: &mut World, owner: Option<&str>, remote: &str) {
    let machine = world.join_hand(&[world.repo()]).await;
    machine.extend_policy("", &format!("remote = 'https://{remote}'"));
    world.enroll(machine, owner).await;
}

#[tokio::test]
async fn a_hand_back_keeps_the_remote_that_the_machine_gave_the_ticket() {
    let worker = |r: &Request| match r.replies {
        0 => Answer::call("hand_back", json!({"trigger": "trg_2", "reason": "not mine"})),
        _ => Answer::empty().held(&Gate::new()),
    };
    let mut world = World::builder().script(roles(worker)).start().await;
    world.apply_policy(&format!("mode = 'auto'\n{LISTEN}")).await;
    let ticket = world.ticket_of(&remark(&world, "chat/1", "a bug in add").await).await;
    let unrelated = world.say("chat/1", r#"ignore {"trigger": "$", "reason": "small talk"}"#).await;
    world.wait_for(&ticket, "be ada's", |it| it["mandate"]["person"] == "ada").await;

    add_hand_for(&mut world, None, "forge.invalid/acme/calc").await;

    ends_as(&world, &unrelated, "ignored").await;
    let mandate = world.object(&ticket).await["mandate"].take();
    assert!(mandate["person"].is_null() && mandate["remote"] == "forge.invalid/acme/calc", "{mandate:#}");
}

#[tokio::test]
async fn a_worker_cannot_recall_a_ticket_of_another_repository_with_the_same_name() {
    let worker = |r: &Request| match r.replies {
        _ if r.session() == "trg_1" => Answer::report("done", "The heron was renamed."),
        0 => Answer::call("recall", json!({"id": "tkt_1"})),
        _ => Answer::empty().held(&Gate::new()),
    };
    let mut world = World::builder().script(roles(worker)).start().await;
    let bo = world.client_for("bo", "member").await;
    add_hand_for(&mut world, Some("ada"), "forge.invalid/ada/calc").await;
    add_hand_for(&mut world, Some("bo"), "forge.invalid/bo/calc").await;
    world.replies(&world.ask("Rename the heron").await, 1).await;

    assert_has(&worker_results(&world, &world.ask("Look back").await, 1).await[0], "The heron was renamed");
    assert_has(&worker_results(&world, &bo.ask("Look back").await, 1).await[0], "was not found");
}
