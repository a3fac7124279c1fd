//! Operators of some spaces only.

use manyhands_tests::{World, model::steps, text, world::Client};
use reqwest::Method;
use serde_json::json;

use super::{RULE, Visitor, assert_has, remark, roles, send, token_in};

/// With the space `guests`, and a token of its operator.
async fn start() -> (World, Client) {
    let world = World::builder().script(roles(steps([]))).start().await;
    world.cli(&["spaces", "create", "guests"]).await.ok();
    let hal = token_in(&world, "guests", "hal", "operator").await;
    (world, hal)
}

#[tokio::test]
async fn no_policy_of_theirs_reaches_further_than_the_one_they_were_given() {
    let (world, hal) = start().await;
    let given = "repos = ['site']\n[[people]]\nname = 'gus'\naccounts = { slack = 'U1' }\n";
    send(&world, Method::PUT, "/api/policy?space=guests", json!({"source": given})).await.expect(200);
    let apply = async |source: &str| send(&hal, Method::PUT, "/api/policy", json!({"source": source})).await;

    for (wider, what) in [
        (given.replace("'site'", "'site', 'calc'"), "the repository `calc`"),
        (given.replace("repos = ['site']", ""), "every repository"),
        (given.replace("gus", "ada"), "the slack account `u1` to ada"),
        (format!("{given}[[people]]\nname = 'ada'\naccounts = {{ api = 'hal' }}"), "the api account `hal` to ada"),
        (format!("{given}{RULE}report_to = 'slack:C1'"), "a place to report to"),
    ] {
        assert_has(apply(&wider).await.expect(403), what);
    }
    apply(&format!("mode = 'auto'\n{given}{RULE}")).await.expect(200);

    world.db.execute("UPDATE spaces SET follows = 2 WHERE name = 'default'").await;
    assert_has(apply(given).await.expect(403), "follows this Policy");
}

#[tokio::test]
async fn they_manage_people_in_their_space_and_give_nobody_more() {
    let (world, hal) = start().await;
    let at_home = world.client_for("bo", "member").await;
    hal.post("/api/people", json!({"name": "ivy", "role": "operator", "unscoped": true})).await.expect(403);
    hal.post("/api/people", json!({"name": "ada"})).await.expect(403);
    send(&hal, Method::DELETE, "/api/people/ada", json!({})).await.expect(403);
    hal.post("/api/people", json!({"name": "bo", "role": "operator"})).await.expect(200);
    let guest = token_in(&world, "guests", "bo", "member").await;

    let bo = &hal.get("/api/people").await.expect(200)["people"][1];
    assert_eq!([&bo["name"], &bo["role"], &bo["spaces"]], [&json!("bo"), &json!("operator"), &json!(["guests"])]);
    assert_eq!(at_home.get("/api/me").await.expect(200)["role"], "member");

    assert_eq!(send(&hal, Method::DELETE, "/api/people/bo", json!({})).await.expect(200)["tokens"], 1);
    guest.get("/api/me").await.expect(401);
    at_home.open_ticket("I still work here").await;
    let audit = hal.get("/api/audit").await.expect(200).to_string();
    assert!(audit.contains("person.removed") && !audit.contains("token.created"), "{audit}");

    let link = token_in(&world, "guests", "ada", "operator").await.post("/api/me/sign-in-link", json!({})).await;
    let me = Visitor::with_link(&world, &text(&link.expect(200)["url"])).await.get("/api/me").await.expect(200);
    assert_eq!(
        me,
        json!({"name": "ada", "role": "operator", "unscoped": false, "space": "guests", "spaces": ["guests"]})
    );
}

#[tokio::test]
async fn an_operator_of_one_space_is_only_a_member_in_another() {
    let (world, _) = start().await;
    world.apply_policy(RULE).await;
    let (ticket, judged) = (world.open_ticket("Fix it").await, remark(&world, "A bug", "would_accept").await);
    world.cli(&["people", "add", "ivy", "--role", "operator", "--space", "guests"]).await.ok();
    world.cli(&["people", "add", "ivy"]).await.ok();
    let ivy = Visitor::with_link(&world, &world.cli(&["people", "link", "ivy"]).await.ok()).await;
    ivy.get("/audit?space=guests").await.expect(200);
    ivy.get("/audit?space=default").await.expect(403);

    let label = format!("/api/decisions/{judged}/label?space=guests");
    ivy.send(Method::PUT, &label, json!({"right": true})).await.expect(403);
    let steer = format!("/api/tickets/{ticket}/messages?space=guests");
    ivy.send(Method::POST, &steer, json!({"text": "Go on"})).await.expect(202);
    assert_eq!(world.db.number("SELECT count(*) FROM triggers WHERE account = 'ivy' AND sender = 'member'").await, 1);
}
