//! The panel, and the part of the API that serves it.

mod access;
mod browser;
mod events;
mod looks;
mod orders;
mod people;
mod providers;
mod schema;
mod scopes;
mod texts;
mod usage;

use manyhands_tests::{
    Browser, World,
    model::{Answer, Request, Role, default_router},
    run, text,
    world::{Client, Response},
};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

const PAGES: [&str; 13] = [
    "/",
    "/tickets",
    "/eval",
    "/usage",
    "/machines",
    "/texts/policy",
    "/texts/worker-prompt",
    "/memory",
    "/schedules",
    "/search?q=test",
    "/sources",
    "/people",
    "/audit",
];
const OPERATORS_PAGES: [&str; 3] = ["/sources", "/people", "/audit"];

const RULE: &str = "[[rules]]\nname = 'bugs'\nsource = 'api'\nscope = ['chat/*']\nwhen = 'A bug is mentioned.'\n";

/// The usual Router, which also schedules what begins with "Every", and an Assessor that accepts bugs.
fn roles(worker: impl Fn(&Request) -> Answer + Send + Sync) -> impl Fn(&Request) -> Answer + Send + Sync {
    move |request| match (request.role, request.cards().first()) {
        (Role::Worker, _) => worker(request),
        (Role::Router, Some(card)) if card.text.starts_with("Every") => {
            Answer::call("schedule", json!({"trigger": card.id, "cron": "0 9 1 1 *"}))
        }
        (Role::Assessor, Some(card)) if !card.text.contains("bug") => {
            Answer::call("ignore", json!({"trigger": card.id, "reason": "It reports nothing that is broken."}))
        }
        _ => default_router(request),
    }
}

async fn send(client: &Client, method: Method, path: &str, body: Value) -> Response {
    Response::to(client.request(method, path).json(&body)).await
}

async fn token_in(world: &World, space: &str, name: &str, role: &str) -> Client {
    let create = ["token", "create", name, "--role", role, "--space", space];
    world.with_token(&run(&mut world.server_command(&create)).await.ok())
}

/// Says something in a chat without meaning the agent, and returns its id once it has this outcome.
async fn remark(client: &Client, words: &str, outcome: &str) -> String {
    let message = json!({"thread": format!("chat/{}", fastrand::u32(..)), "text": words, "addressed": false});
    let id = text(&client.post("/api/triggers", message).await.expect(202)["trigger_id"]);
    client.wait_for(&id, &format!("be {outcome}"), |it| it["decision"]["outcome"] == outcome).await;
    id
}

async fn signed_in_browser(world: &World) -> Browser {
    let browser = Browser::start().await;
    browser.open(&world.cli(&["people", "link"]).await.ok()).await;
    browser.sees("h1", "Overview").await;
    browser
}

/// What a browser would send, by a client that follows no redirect.
#[derive(Clone)]
struct Visitor {
    url: String,
    cookie: String,
}

impl Visitor {
    fn new(world: &World) -> Self {
        Self { url: world.public_url().into(), cookie: String::new() }
    }

    async fn with_link(world: &World, link: &str) -> Self {
        let mut visitor = Self::new(world);
        let answer = visitor.use_link(link).await;
        assert_eq!(answer.status(), 200);
        visitor.keep_cookie(&answer);
        visitor
    }

    async fn use_link(&self, link: &str) -> reqwest::Response {
        let code = json!({"code": link.split_once('#').unwrap().1});
        self.request(Method::POST, "/api/sign-in").json(&code).send().await.unwrap()
    }

    fn keep_cookie(&mut self, answer: &reqwest::Response) {
        if let Some(line) = answer.headers().get("set-cookie") {
            self.cookie = line.to_str().unwrap().split(';').next().unwrap().into();
        }
    }

    /// `place` is a path or a whole URL.
    fn request(&self, method: Method, place: &str) -> RequestBuilder {
        let client =
            manyhands_tests::tls::http_builder(None).redirect(reqwest::redirect::Policy::none()).build().unwrap();
        let url = reqwest::Url::parse(&self.url).unwrap().join(place).unwrap();
        client.request(method, url).header("cookie", &self.cookie)
    }

    async fn get(&self, place: &str) -> Response {
        Response::to(self.request(Method::GET, place)).await
    }

    async fn send(&self, method: Method, path: &str, body: Value) -> Response {
        Response::to(self.request(method, path).header("x-csrf-token", self.csrf_token().await).json(&body)).await
    }

    async fn csrf_token(&self) -> String {
        let page = text(&self.get("/").await.expect(200));
        page.split_once("data-csrf=\"").unwrap().1.split('"').next().unwrap().into()
    }
}

#[track_caller]
fn assert_has(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "`{words}` is not in: {text}");
}
