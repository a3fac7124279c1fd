//! One token's view of a replica's HTTP API.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::Machine;
use crate::{TestCa, eventually, tls::http_client, within};

#[derive(Clone)]
pub struct Client {
    pub url: String,
    pub token: String,
    http: reqwest::Client,
}

/// The ids that intake gave a message.
#[derive(Clone, Debug, PartialEq)]
pub struct Asked {
    pub trigger: String,
    pub thread: String,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    /// A body that is not JSON is here as a string.
    pub body: Value,
}

impl Response {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = within("an HTTP response", request.send()).await.expect("the brain answers");
        let status = response.status().as_u16();
        let body = within("an HTTP body", response.text()).await.expect("the brain answers");
        Self { status, body: serde_json::from_str(&body).unwrap_or(Value::String(body)) }
    }

    /// The body, if the status is this one.
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }
}

impl Client {
    pub fn new(url: &str, token: &str, ca: Option<&TestCa>) -> Self {
        Self { url: url.into(), token: token.into(), http: http_client(ca) }
    }

    /// The same token at another replica.
    pub fn at(&self, url: &str) -> Self {
        Self { url: url.into(), ..self.clone() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    pub fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.anonymous(method, path).bearer_auth(&self.token)
    }

    pub async fn get(&self, path: &str) -> Response {
        Response::to(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Response {
        Response::to(self.request(Method::POST, path).json(&body)).await
    }

    /// A message on a new thread.
    pub async fn ask(&self, words: &str) -> Asked {
        self.say(&format!("thread-{:016x}", fastrand::u64(..)), words).await
    }

    /// A message on the thread with this key.
    pub async fn say(&self, thread_key: &str, words: &str) -> Asked {
        let ids = self.post("/api/triggers", json!({"thread": thread_key, "text": words})).await.expect(202);
        Asked { trigger: text(&ids["trigger_id"]), thread: text(&ids["thread_id"]) }
    }

    pub async fn object(&self, id: &str) -> Value {
        self.get(&format!("/api/objects/{id}")).await.expect(200)
    }

    pub async fn tickets(&self) -> Vec<Value> {
        list(&self.get("/api/tickets").await.expect(200)["tickets"])
    }

    /// The object, once `holds` is true of it. `what` completes "waiting for ID to ...".
    pub async fn wait_for(&self, id: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.poll(&format!("/api/objects/{id}"), &format!("{id} to {what}"), holds).await
    }

    /// What became of a message, once that is decided.
    pub async fn decision(&self, asked: &Asked) -> Value {
        self.wait_for(&asked.trigger, "be decided", |trigger| !trigger["decision"].is_null()).await["decision"].take()
    }

    /// The id of a message's first ticket, once it has one.
    pub async fn ticket_of(&self, asked: &Asked) -> String {
        text(&self.wait_for(&asked.trigger, "have a ticket", |it| !it["tickets"][0].is_null()).await["tickets"][0])
    }

    /// Asks on a new thread and returns the id of the ticket that the Router opens.
    pub async fn open_ticket(&self, words: &str) -> String {
        self.ticket_of(&self.ask(words).await).await
    }

    /// The ticket, once it is at this stage.
    pub async fn stage(&self, ticket: &str, stage: &str) -> Value {
        self.wait_for(ticket, &format!("be {stage}"), |ticket| ticket["stage"] == stage).await
    }

    /// All replies on a message's thread, once there are at least `count`.
    pub async fn replies(&self, asked: &Asked, count: usize) -> Vec<Value> {
        let enough = |thread: &Value| list(&thread["replies"]).len() >= count;
        list(&self.wait_for(&asked.thread, &format!("have {count} replies"), enough).await["replies"])
    }

    /// The brain's record of a machine, once `holds` is true of it.
    pub async fn machine(&self, fingerprint: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let find = |all: &Value| list(&all["machines"]).into_iter().find(|it| it["fingerprint"] == fingerprint);
        let what = format!("the machine to {what}");
        find(&self.poll("/api/machines", &what, |all| find(all).is_some_and(|it| holds(&it))).await).expect("it held")
    }

    pub async fn online(&self, machine: &Machine) -> Value {
        self.machine(&machine.fingerprint, "be online", |it| it["online"] == true).await
    }

    pub async fn offline(&self, machine: &Machine) -> Value {
        self.machine(&machine.fingerprint, "be offline", |it| it["online"] == false).await
    }

    async fn poll(&self, path: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut last = ShownOnFailure(Value::Null);
        eventually(what, async || {
            last.0 = self.get(path).await.expect(200);
            holds(&last.0).then(|| last.0.take())
        })
        .await
    }
}

struct ShownOnFailure(Value);

impl Drop for ShownOnFailure {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- last seen ----\n{:#}", self.0);
        }
    }
}

/// A JSON value that must be a string.
#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).into()
}

#[track_caller]
fn list(value: &Value) -> Vec<Value> {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list")).clone()
}
