//! Stand-ins for Slack and Feishu on loopback, with one interface so that one test can try both.
//!
//! They are as awkward as the services may be: every event comes twice and is retried until it is acknowledged, the
//! agent's own posts come back, lists have two items to a page, and an event is lost if no socket is open for it.
//! What a service would refuse or punish fails the test.

mod delivery;
mod feishu;
mod feishu_wire;
mod slack;
mod state;

use std::sync::{Arc, Mutex, MutexGuard};

use axum::Router;
use serde_json::{Value, json};
use state::{Change, State};
pub use state::{File, Message, Trouble};
use tokio::{net::TcpListener, task::JoinHandle};

use crate::{eventually, tls::http_client, until, world::Response};

/// Stands for a mention of the agent in what a test has people say.
pub const AGENT: &str = "@agent";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Slack,
    Feishu,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Road {
    Webhook,
    Socket,
}

impl Service {
    pub fn name(self) -> &'static str {
        match self {
            Self::Slack => "slack",
            Self::Feishu => "feishu",
        }
    }

    /// The agent is in the rooms `general`, `alerts` and `direct`.
    pub fn room(self, name: &str) -> String {
        match self {
            Self::Slack if name == "direct" => "D0DIRECT".into(),
            Self::Slack => format!("C0{}", name.to_uppercase()),
            Self::Feishu => format!("oc_{name}"),
        }
    }

    /// A name that ends in `bot` is a bot's.
    pub fn account(self, name: &str) -> String {
        match self {
            Self::Slack => format!("U0{}", name.to_uppercase()),
            Self::Feishu => format!("ou_{name}"),
        }
    }
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Returns once the events have been acknowledged, held or lost.
    async fn tell(&self, change: Change) {
        let events = {
            let state = self.lock();
            match state.service {
                Service::Slack => slack::events(&state, &change),
                Service::Feishu => feishu::events(&state, &change),
            }
        };
        for event in events {
            delivery::deliver(self, event).await;
        }
    }

    /// The agent hears its own post.
    fn echo(&self, post: Message) {
        let shared = self.clone();
        tokio::spawn(async move { shared.tell(Change::Said(post)).await });
    }
}

pub struct FakeChat {
    pub service: Service,
    pub url: String,
    address: std::net::SocketAddr,
    shared: Shared,
    server: JoinHandle<()>,
}

impl FakeChat {
    pub async fn start(service: Service, road: Road) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = listener.local_addr().expect("a bound address");
        let url = format!("http://{address}");
        let shared = Shared(Arc::new(Mutex::new(State::new(service, road, url.clone()))));
        let routes: Router<Shared> = if service == Service::Slack { slack::routes() } else { feishu::routes() };
        let app = routes.route("/socket", axum::routing::get(delivery::accept)).with_state(shared.clone());
        let server = tokio::spawn(async move { axum::serve(listener, app).await.expect("it serves for ever") });
        Self { service, url, address, shared, server }
    }

    /// The environment that points a brain at it.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        let road = self.shared.lock().road;
        if self.service == Service::Slack { slack::env(&self.url, road) } else { feishu::env(&self.url, road) }
    }

    /// Where it listens.
    pub fn address(&self) -> std::net::SocketAddr {
        self.address
    }

    /// For a test that puts something in front of it: the URL in its environment and in its answers.
    pub fn publish_at(&mut self, url: &str) {
        self.url = url.into();
        self.shared.lock().url = url.into();
    }

    pub fn send_webhooks_to(&self, brain_url: &str) {
        self.shared.lock().webhook = format!("{brain_url}/triggers/{}", self.service.name());
    }

    pub fn switch_to(&self, road: Road) {
        self.shared.lock().road = road;
    }

    /// A message that nobody has sent yet.
    pub fn draft(&self, room: &str, author: &str, text: &str) -> Message {
        let (room, author) = (self.service.room(room), self.service.account(author));
        Message { room, author, text: text.into(), ..Message::default() }
    }

    pub async fn send(&self, draft: Message) -> Message {
        let message = self.shared.lock().add(draft);
        self.shared.tell(Change::Said(message.clone())).await;
        message
    }

    pub async fn say(&self, room: &str, author: &str, text: &str) -> Message {
        self.send(self.draft(room, author, text)).await
    }

    pub async fn reply(&self, to: &Message, author: &str, text: &str) -> Message {
        let (room, root) = (to.room.clone(), Some(to.root().into()));
        self.send(Message { room, root, ..self.draft("", author, text) }).await
    }

    /// Feishu has no event for this.
    pub async fn edit(&self, message: &Message, text: &str) {
        let edited = self.shared.lock().change(message, |it, now| (it.text, it.edited) = (text.into(), Some(now)));
        self.shared.tell(Change::Edited(edited)).await;
    }

    pub async fn delete(&self, message: &Message) {
        let deleted = self.shared.lock().change(message, |it, _| it.is_deleted = true);
        self.shared.tell(Change::Deleted(deleted)).await;
    }

    /// Who is in the room `general`.
    pub async fn set_members(&self, names: &[&str]) {
        self.shared.lock().members = names.iter().map(|name| self.service.account(name)).collect();
        self.shared.tell(Change::Members).await;
    }

    /// Holds back the events to come.
    pub fn hold(&self) {
        self.shared.lock().held = Some(Vec::new());
    }

    pub async fn release_in_reverse(&self) {
        let held: Vec<Value> = self.shared.lock().held.take().unwrap_or_default();
        for event in held.into_iter().rev() {
            delivery::deliver(&self.shared, event).await;
        }
    }

    pub fn lose_held(&self) {
        self.shared.lock().held = None;
    }

    /// Ends every socket, with the service's notice or without a word.
    pub fn disconnect(&self, politely: bool) {
        self.shared.lock().sockets.drain(..).for_each(|socket| socket.close(politely));
    }

    /// Each is met once, by the first call that it fits.
    pub fn cause(&self, troubles: impl IntoIterator<Item = Trouble>) {
        self.shared.lock().troubles.extend(troubles);
    }

    pub fn troubles_left(&self) -> usize {
        self.shared.lock().troubles.len()
    }

    pub async fn troubles_met(&self) {
        until("every trouble to be met", async || self.shared.lock().troubles.is_empty()).await;
    }

    /// While set, every call is refused for its credentials.
    pub fn revoke(&self, is_revoked: bool) {
        self.shared.lock().is_revoked = is_revoked;
    }

    /// As Feishu does after an hour.
    pub fn forget_uuids(&self) {
        self.shared.lock().messages.iter_mut().for_each(|message| message.body["uuid"] = Value::Null);
    }

    /// Once a client has listed the rooms, and has its socket if events go by one.
    pub async fn listened_to(&self) {
        until("the brain to listen", async || {
            let state = self.shared.lock();
            state.room_lists > 0 && (state.road == Road::Webhook || !state.sockets.is_empty())
        })
        .await;
    }

    /// How many sockets were ever opened, and the most that were open at once.
    pub fn sockets(&self) -> (usize, usize) {
        let state = self.shared.lock();
        (state.sockets_opened, state.most_sockets)
    }

    /// Complaints that are taken do not fail the test.
    pub fn take_complaints(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.lock().complaints)
    }

    /// What the service sends when its webhook's URL is entered. Returns the answer.
    pub async fn verify_url(&self, challenge: &str) -> Value {
        let request = http_client(None).post(self.shared.lock().webhook.clone());
        let payload =
            json!({"type": "url_verification", "challenge": challenge, "token": feishu_wire::VERIFICATION_TOKEN});
        let request = match self.service {
            Service::Slack => slack::sign(request, &payload, 0),
            Service::Feishu => request.body(feishu_wire::encrypt(&payload)),
        };
        Response::to(request).await.expect(200)
    }

    /// The agent's, oldest first.
    pub fn posts(&self) -> Vec<Message> {
        let own = self.service.account("agent");
        self.shared.lock().messages.iter().filter(|message| message.author == own).cloned().collect()
    }

    /// All of the agent's posts, once there are at least `count`.
    pub async fn await_posts(&self, count: usize) -> Vec<Message> {
        eventually(&format!("{count} posts"), async || Some(self.posts()).filter(|posts| posts.len() >= count)).await
    }

    pub fn has_reaction(&self, message: &Message) -> bool {
        self.shared.lock().find(&message.id).is_some_and(|message| message.has_reaction)
    }

    pub async fn await_reaction(&self, message: &Message) {
        until("a reaction", async || self.has_reaction(message)).await;
    }
}

impl Drop for FakeChat {
    fn drop(&mut self) {
        self.server.abort();
        let complaints = self.take_complaints();
        if std::thread::panicking() {
            eprintln!("---- {:?} ----\n{complaints:#?}\n{:#?}", self.service, self.posts());
        } else {
            assert!(complaints.is_empty(), "{:?} complains: {complaints:#?}", self.service);
        }
    }
}
