//! Adding, linking and removing people.

use manyhands_tests::{
    World,
    model::{Answer, steps},
    run,
};
use serde_json::json;

use super::{Visitor, assert_has, roles};

#[tokio::test]
async fn removing_a_person_ends_all_that_acts_for_them() {
    let work = steps([Answer::report("question", "Which one?")]);
    let mut world = World::builder().script(roles(work)).start().await;
    world.apply_policy("# Ours.\n[[people]]\nname = 'bo'\naccounts = { api = 'bo-laptop' }\n").await;
    let (bo, laptop) = (world.client_for("bo", "member").await, world.client_for("bo-laptop", "member").await);
    let fingerprint = world.add_personal_hand("bo").await.fingerprint.clone();
    let ticket = laptop.open_ticket("Fix it").await;
    bo.stage(&ticket, "asking").await;
    bo.replies(&bo.ask("Every year, tidy up").await, 1).await;
    let others = world.open_ticket("Something else").await;
    let browser = Visitor::with_link(&world, &world.cli(&["people", "link", "bo"]).await.ok()).await;
    let unused_link = world.cli(&["people", "link", "bo"]).await.ok();

    let removal = world.cli(&["people", "remove", " Bo", "--json"]).await.json();

    assert_eq!(removal, json!({"tokens": 2, "machines": ["mch_1"], "schedules": ["sch_1"], "parked": [ticket]}));
    for refused in [bo.get("/api/me").await, laptop.get("/api/me").await, browser.get("/api/me").await] {
        refused.expect(401);
    }
    assert_eq!(browser.use_link(&unused_link).await.status(), 401);
    world.machine(&fingerprint, "be revoked", |it| it["state"] == "revoked").await;
    assert_eq!(world.get("/api/schedules").await.expect(200)["schedules"], json!([]));
    assert_eq!(world.object(&ticket).await["stage"], "parked");
    assert_eq!(world.object(&others).await["stage"], "waiting_for_machine");
    let policy = world.cli(&["policy", "show"]).await.ok();
    assert!(policy.starts_with("# Ours.") && policy.contains(r#"access = "none""#), "{policy}");

    let audit = world.cli(&["audit"]).await.ok();
    for action in
        ["person.removed", "machine.revoked", "machine.approved", "text.applied", "token.created", "sign_in.begun"]
    {
        assert_has(&audit, action);
    }
    world.cli(&["people", "remove", "ada"]).await.fails_with("yourself");
    world.cli(&["people", "remove", "nobody"]).await.fails_with("not found");

    world.cli(&["people", "add", "bo"]).await.ok();
    browser.get("/api/me").await.expect(401);
    world.client_for("bo", "member").await.open_ticket("I am back").await;
}

#[tokio::test]
async fn a_person_has_the_spaces_and_the_role_of_this_moment() {
    let world = World::builder().start().await;
    let ticket = world.open_ticket("Fix it").await;
    world.cli(&["spaces", "create", "guests"]).await.ok();
    world.cli(&["people", "link", "gus"]).await.fails_with("not found");
    world.cli(&["people", "add", "gus", "--space", "guests"]).await.ok();
    let gus = Visitor::with_link(&world, &world.cli(&["people", "link", "gus"]).await.ok()).await;
    gus.get(&format!("/tickets/{ticket}")).await.expect(404);

    world.cli(&["people", "add", "gus"]).await.ok();
    gus.get(&format!("/tickets/{ticket}")).await.expect(200);
    assert_has(gus.get("/?space=guests").await.expect(200), "/tickets?space=guests");
    gus.get("/audit").await.expect(403);
    world.cli(&["people", "add", "gus", "--role", "operator"]).await.ok();
    gus.get("/audit").await.expect(200);
    world.cli(&["people", "add", "gus", "--space", "guests"]).await.ok();
    gus.get("/audit").await.expect(403);

    world.cli(&["people", "link", "gus", "slack:U1"]).await.ok();
    assert_has(world.cli(&["people"]).await.ok(), "slack:u1");
    world.cli(&["people", "link", "ada", "slack:U1"]).await.fails_with("listed twice");
    world.cli(&["people", "link", "ada", "irc:ada"]).await.fails_with("not a source");
    world.cli(&["people", "add", "ada"]).await.fails_with("your own role");
}

#[tokio::test]
async fn revoking_tokens_signs_their_browsers_out() {
    let world = World::builder().start().await;
    world.cli(&["people", "add", "bo"]).await.ok();
    let link = world.client_for("bo", "member").await.post("/api/me/sign-in-link", json!({})).await.expect(200);
    let browser = Visitor::with_link(&world, link["url"].as_str().unwrap()).await;
    run(&mut world.server_command(&["token", "revoke", "bo"])).await.ok();
    browser.get("/api/me").await.expect(401);
}
