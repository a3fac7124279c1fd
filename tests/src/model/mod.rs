//! A model whose answers a test writes. It speaks all three APIs on loopback and refuses what providers refuse.
//!
//! A script is a function from a [`Request`] to an [`Answer`]. Most tests want `with_worker(steps([..]))`.

mod answer;
mod chat;
mod dialect;
mod images;
mod ledger;
mod messages;
mod request;
mod responses;
mod scripts;
mod server;

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

pub use answer::{Answer, Fault, Gate, LONE_SURROGATE, Quirk, Trouble, Usage};
pub use request::{Api, Call, Card, Message, Request, Role, ToolResult};
pub use scripts::{default_router, steps, with_worker};
use server::{Mode, State};
use tokio::net::TcpListener;

/// The only key that the server takes.
pub const KEY: &str = "scripted-model-key-5f3a9c";

const PATIENCE: Duration = Duration::from_secs(60);

/// Stops listening when dropped.
pub struct ScriptedModel {
    url: String,
    state: Arc<State>,
    server: tokio::task::JoinHandle<()>,
}

impl ScriptedModel {
    pub async fn start(script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        Self::start_on(free_port().await, script)
    }

    pub fn start_on(listener: TcpListener, script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        Self::serve(listener, State::new(Arc::new(script), Mode::Strict))
    }

    /// Checks nothing, keeps nothing and gives no reasoning. Once a Worker has made a call its requests are not
    /// parsed, so the script sees only their `api`, `role`, `replies` and `bytes`.
    pub async fn for_benchmarks(script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        Self::serve(free_port().await, State::new(Arc::new(script), Mode::Cheap))
    }

    fn serve(listener: TcpListener, state: State) -> Self {
        let url = format!("http://{}/v1", listener.local_addr().expect("the listener has an address"));
        let state = Arc::new(state);
        Self { url, server: tokio::spawn(server::serve(listener, state.clone())), state }
    }

    /// The base for all three APIs, ending in `/v1`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The environment that points a brain at this model.
    pub fn env(&self, api: Api) -> [(&'static str, String); 5] {
        [
            ("BRAIN_MODEL_URL", self.url.clone()),
            ("BRAIN_MODEL_KEY", KEY.into()),
            ("BRAIN_MODEL_API", api.name().into()),
            ("BRAIN_ROUTER_MODEL", "scripted-router".into()),
            ("BRAIN_WORKER_MODEL", "scripted-worker".into()),
        ]
    }

    /// Replaces the script for the requests to come.
    pub fn set_script(&self, script: impl Fn(&Request) -> Answer + Send + Sync + 'static) {
        self.state.script.send_replace(Arc::new(script));
    }

    /// The requests that reached the script, oldest first.
    pub fn requests(&self) -> Vec<Arc<Request>> {
        self.state.requests.borrow().clone()
    }

    pub fn requests_of(&self, role: Role) -> Vec<Arc<Request>> {
        self.requests().into_iter().filter(|request| request.role == role).collect()
    }

    /// The first request, past or future, that is `wanted`.
    pub async fn wait_for(&self, wanted: impl Fn(&Request) -> bool) -> Arc<Request> {
        self.wait_for_count(1, wanted).await.remove(0)
    }

    /// All requests that are `wanted`, once there are at least `count`. Panics after a minute.
    pub async fn wait_for_count(&self, count: usize, wanted: impl Fn(&Request) -> bool) -> Vec<Arc<Request>> {
        let mut requests = self.state.requests.subscribe();
        let deadline = tokio::time::Instant::now() + PATIENCE;
        loop {
            let found: Vec<_> = requests.borrow_and_update().iter().filter(|one| wanted(one)).cloned().collect();
            if found.len() >= count {
                return found;
            }
            if tokio::time::timeout_at(deadline, requests.changed()).await.is_err() {
                let seen: Vec<_> = self.requests().iter().map(|request| request.to_string()).collect();
                let (found, seen, refused) = (found.len(), seen.join("\n"), self.refusals());
                panic!("the model got {found} of {count} awaited requests\n{seen}\nrefused: {refused:#?}");
            }
        }
    }

    /// Why each refused request was refused. Scripted faults are not among them; a script's panic is.
    pub fn refusals(&self) -> Vec<String> {
        self.state.refusals.borrow().clone()
    }

    #[track_caller]
    pub fn assert_refused_nothing(&self) {
        let refusals = self.refusals();
        assert!(refusals.is_empty(), "the model refused requests: {refusals:#?}");
    }

    /// How many TCP connections it has accepted.
    pub fn connections(&self) -> usize {
        self.state.connections.load(Ordering::Relaxed)
    }

    /// How many requests reached the script. Benchmarks count too.
    pub fn served(&self) -> usize {
        self.state.served.load(Ordering::Relaxed)
    }
}

impl Drop for ScriptedModel {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn free_port() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").await.expect("a loopback port is free")
}
