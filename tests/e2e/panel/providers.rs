//! Signing in through OpenID Connect and GitHub, against a fake of each.

use manyhands_tests::{Browser, IdentityProvider, Signing, World, run, world::Response};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Visitor, assert_has};

async fn start() -> (World, IdentityProvider) {
    let provider = IdentityProvider::start().await;
    let world =
        provider.env().into_iter().fold(World::builder(), |world, (name, value)| world.env(name, value)).start().await;
    world.cli(&["people", "add", "bo"]).await.ok();
    world.cli(&["people", "link", "bo", "oidc:Bo@Example.com", "github:@Bo-Dev"]).await.ok();
    (world, provider)
}

/// Goes to a place, keeps its cookie, and returns where it sends the browser next.
async fn hop(visitor: &mut Visitor, place: &str) -> Result<String, Response> {
    let answer = visitor.request(Method::GET, place).send().await.unwrap();
    visitor.keep_cookie(&answer);
    match answer.headers().get("location") {
        Some(next) => Ok(next.to_str().unwrap().into()),
        None => Err(Response { status: answer.status().as_u16(), body: answer.text().await.unwrap().into() }),
    }
}

async fn up_to_the_callback(world: &World, start: &str) -> (Visitor, String) {
    let mut visitor = Visitor::new(world);
    let provider = hop(&mut visitor, start).await.unwrap();
    let callback = hop(&mut visitor, &provider).await.unwrap();
    (visitor, callback)
}

/// The person's name, or the page that refuses them.
async fn sign_in(world: &World, provider: &str) -> Result<Value, Response> {
    let (mut visitor, callback) = up_to_the_callback(world, &format!("/sign-in/{provider}")).await;
    hop(&mut visitor, &callback).await?;
    Ok(visitor.get("/api/me").await.expect(200)["name"].take())
}

fn bo() -> Value {
    json!({"sub": "S-1", "email": "bo@example.COM", "email_verified": true})
}

#[tokio::test]
async fn a_link_from_a_chat_leads_through_the_provider_to_its_ticket() {
    let (world, provider) = start().await;
    let ticket = world.open_ticket("Fix the failing test").await;
    provider.set_user(bo());
    let browser = Browser::start().await;

    browser.open(&format!("{}/tickets/{ticket}", world.public_url())).await;
    browser.click("a[href^='/sign-in/oidc']").await;

    browser.sees("h1", "Fix the failing test").await;
    browser.sees(".me", "member in default").await;
}

#[tokio::test]
async fn an_id_token_must_be_ours_fresh_and_for_a_verified_linked_address() {
    let (world, provider) = start().await;
    for (claim, value, status, why) in [
        ("iss", json!("https://other.example.com"), 502, "another issuer"),
        ("aud", json!("other"), 502, "another client"),
        ("aud", json!(["other", "panel-client"]), 502, "another client"),
        ("exp", json!(1000), 502, "expired"),
        ("nonce", json!("other"), 502, "another sign-in"),
        ("email_verified", json!(false), 403, "linked to nobody"),
        ("email", json!("cy@example.com"), 403, "brain people link NAME oidc:cy@example.com"),
    ] {
        let mut user = bo();
        user[claim] = value;
        provider.set_user(user);
        assert_has(sign_in(&world, "oidc").await.unwrap_err().expect(status), why);
    }
    provider.set_user(json!({"sub": "bo@example.com"}));
    sign_in(&world, "oidc").await.unwrap_err().expect(403);

    world.cli(&["people", "link", "bo", "oidc:Xy-7"]).await.ok();
    provider.set_user(json!({"sub": "Xy-7"}));
    assert_eq!(sign_in(&world, "oidc").await.unwrap(), "bo");
}

#[tokio::test]
async fn an_id_token_must_be_signed_by_the_issuer() {
    let (world, provider) = start().await;
    provider.set_user(bo());
    for (signing, why) in [(Signing::Unsigned, "signed with `none`"), (Signing::Foreign, "not signed with its key")] {
        provider.set_signing(signing);
        assert_has(sign_in(&world, "oidc").await.unwrap_err().expect(502), why);
    }
    for signing in [Signing::Rs256, Signing::Es256, Signing::Hs256] {
        provider.set_signing(signing);
        assert_eq!(sign_in(&world, "oidc").await.unwrap(), "bo");
    }
}

#[tokio::test]
async fn a_github_name_that_changes_hands_does_not_take_the_person_with_it() {
    let (world, provider) = start().await;
    provider.set_user(json!({"id": 7, "login": "bo-dev"}));
    assert_eq!(sign_in(&world, "github").await.unwrap(), "bo");

    provider.set_user(json!({"id": 8, "login": "bo-dev"}));
    sign_in(&world, "github").await.unwrap_err().expect(403);
    provider.set_user(json!({"id": 7, "login": "renamed"}));
    assert_eq!(sign_in(&world, "github").await.unwrap(), "bo");

    world.cli(&["people", "remove", "bo"]).await.ok();
    sign_in(&world, "github").await.unwrap_err().expect(403);
}

#[tokio::test]
async fn a_callback_works_once_in_the_browser_that_began_it_and_stays_on_this_site() {
    let (world, provider) = start().await;
    provider.set_user(bo());
    let (mut visitor, callback) = up_to_the_callback(&world, "/sign-in/oidc?next=//example.com").await;
    let (mut other, _) = up_to_the_callback(&world, "/sign-in/oidc").await;

    hop(&mut other, &callback).await.unwrap_err().expect(400);
    hop(&mut visitor.clone(), &callback.replace("/oidc/", "/github/")).await.unwrap_err().expect(400);
    assert_eq!(hop(&mut visitor.clone(), &callback).await.unwrap(), "/");
    assert_has(hop(&mut visitor, &callback).await.unwrap_err().expect(502), "invalid_grant");
}

#[tokio::test]
async fn a_provider_that_is_half_set_up_or_without_tls_stops_the_start() {
    let world = World::builder().start().await;
    let mut serve = world.server_command(&["serve", "--listen", "127.0.0.1:0"]);
    run(serve.env("BRAIN_OIDC_CLIENT_ID", "a")).await.fails_with("set BRAIN_OIDC_ISSUER");
    serve.env("BRAIN_OIDC_CLIENT_SECRET", "b").env("BRAIN_OIDC_ISSUER", "http://login.invalid");
    run(&mut serve).await.fails_with("must use https");
}
