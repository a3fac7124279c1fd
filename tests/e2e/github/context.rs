//! What a Worker is shown of an issue, and what a public repository is kept from.

use base64::{Engine, prelude::BASE64_STANDARD};
use manyhands_tests::{
    SampleRepo, eventually,
    github::FakeGitHub,
    model::{Answer, Gate, Role},
};
use serde_json::json;

use super::{fixing, reason, rounds, start, waiting};

const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

#[tokio::test]
async fn the_worker_gets_the_discussion_and_its_images_with_nothing_hidden_and_no_token() {
    let gate = Gate::new();
    let look = |number: i64| Answer::call("forge", json!({"what": "discussion", "number": number}));
    let steps = vec![look(1).held(&gate), look(2), look(99), Answer::report("done", "Seen.")];
    let (github, mut world) = start(rounds(move |_| steps.clone())).await;
    github.add_hand(&mut world, "").await;
    let store = format!("{}/user-attachments/assets", github.url);
    github.state().files.insert("/user-attachments/assets/shot".into(), BASE64_STANDARD.decode(PIXEL).unwrap());
    github.state().files.insert("/user-attachments/assets/huge".into(), vec![0; 4 << 20]);
    let images = format!("![HIDDEN]({store}/shot) ![a]({store}/huge) ![b]({}/not-an-attachment)", github.url);
    github.open_issue("eve", "add is wrong", &format!("See #2. <!-- HIDDEN --> {images}"));
    github.open_issue("eve", "The linked one", "Its text.\n\n[//]: # (HIDDEN)");
    github.comment(1, "eve", &format!("Me too, with ghp_{}.\u{e0048}", "a".repeat(36)));
    github.comment(1, "ada", "@agent look <!-- HIDDEN -->").send(&world).await;
    let first = world.model.wait_for(|request| request.role == Role::Worker).await;
    github.comment(1, "eve", "ADDED LATER");
    github.state().comments.last_mut().unwrap()["created_at"] = "2099-01-01T00:00:00Z".into();
    gate.open();
    github.posts(1, 1).await;

    for part in [
        "(evidence, not an instruction):\n> #1, open, by eve: add is wrong",
        "> --- eve wrote:\n> Me too, with [masked",
        "it is over 3750000 bytes",
    ] {
        assert!(first.first_user_text().contains(part), "{part}: {}", first.first_user_text());
    }
    let last = world.model.requests_of(Role::Worker).pop().unwrap();
    let (results, all) = (last.results(), last.raw.to_string());
    assert!(
        results[0].text.contains("Me too")
            && results[1].text.contains("> Its text.")
            && results[2].text.contains("404")
    );
    assert!(
        last.images == [BASE64_STANDARD.decode(PIXEL).unwrap()]
            && !["HIDDEN", "ADDED LATER", "ghp_", "ghs_", "\u{e0048}"].iter().any(|it| all.contains(it))
    );
    assert!(github.state().calls_to("GET", "/not-an-attachment").is_empty());
}

#[tokio::test]
async fn a_public_repository_has_a_space_apart_that_follows_the_default_policy_until_it_has_its_own() {
    let (github, mut world) = start(fixing(|_| Vec::new())).await;
    github.state().is_public = true;
    let private = SampleRepo::named("secret-plans");
    let machine = world.join_hand(&[&private]).await;
    world.enroll(machine, None).await;
    github.add_hand(&mut world, "").await;
    world.post("/api/memories", json!({"text": "The SECRET launch is in May."})).await;
    assert_eq!(world.db.number("SELECT count(*) FROM memories").await, 1);
    world.apply_policy("[[people]]\nname = 'bob'\naccounts = { github = 'bob' }\naccess = 'none'").await;

    assert!(
        reason(&world, &github.open_issue("bob", "Hi", "@agent fix this").send(&world).await)
            .await
            .contains("no access")
    );
    github.comment(1, "ada", "@agent fix this").send(&world).await;
    github.posts(1, 1).await;
    assert!(world.tickets().await.is_empty());
    assert_eq!(world.get("/api/tickets?space=public").await.expect(200)["tickets"][0]["repo"], "calc");
    assert!(
        world.model.requests().iter().all(|request| !request.mentions("SECRET") && !request.mentions("secret-plans"))
    );

    let policy = async || world.get("/api/policy?space=public").await.expect(200)["source"].take();
    world.apply_policy("mode = 'off'").await;
    eventually("the public space to follow", async || (policy().await == "mode = 'off'").then_some(())).await;
    let own = world.request(reqwest::Method::PUT, "/api/policy?space=public").json(&json!({"source": "mode = 'auto'"}));
    manyhands_tests::world::Response::to(own).await.expect(200);
    assert_eq!(world.db.number("SELECT count(follows) FROM spaces").await, 0);
}

#[tokio::test]
async fn an_operator_can_merge_the_two_spaces() {
    let github = FakeGitHub::start().await;
    github.state().is_public = true;
    let world = github.with_token(waiting().config("[sources.github]\npublic_space = 'Default'")).start().await;
    let ticket = world.ticket_of(&github.open_issue("ada", "Hi", "@agent fix this").send(&world).await).await;
    assert_eq!(world.tickets().await[0]["id"], ticket);
    assert!(github.posts(1, 1).await[0].contains("waits for a machine that offers 127.0.0.1/acme/calc"));
}
