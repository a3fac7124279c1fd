//! A strict stand-in for GitHub with one repository, whose branches are those of a real bare repository.
//!
//! People act through its methods, each of which returns the webhook that GitHub would send. When it is dropped, its
//! test fails if a request broke a rule of the service or of its OpenAPI description.

mod people;
mod routes;
mod server;

use std::{
    collections::HashMap,
    fs,
    io::Write,
    ops::Deref,
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Arc, LazyLock, Mutex, MutexGuard},
};

use reqwest::Method;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinHandle};

use crate::{
    SampleRepo, World, eventually,
    model::Gate,
    process::peer,
    world::{Asked, Builder, Client, Response, text},
};

pub const REPO: &str = "acme/calc";
pub const SECRET: &str = "hook secret";
pub const TOKEN: &str = "a-token-of-the-machine-user";
pub const APP_ID: &str = "77";
/// `ada` and `bob` can write to the repository. Everybody else can read it.
const WRITERS: [&str; 3] = ["ada", "bob", "agent"];

/// As GitHub hands it out: PKCS#1 in PEM.
pub static APP_KEY: LazyLock<String> = LazyLock::new(|| {
    let made = Command::new("openssl").args(["genrsa", "-traditional", "2048"]).output().expect("openssl is installed");
    String::from_utf8(made.stdout).expect("PEM is text")
});

pub struct FakeGitHub {
    pub url: String,
    pub repo: SampleRepo,
    state: Arc<Mutex<State>>,
    server: JoinHandle<()>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub path: String,
    pub query: HashMap<String, String>,
    pub body: Value,
    pub status: u16,
    pub at: std::time::Instant,
}

/// What becomes of the next request whose method and path end so.
pub enum Mishap {
    Refuse {
        status: u16,
        headers: Vec<(&'static str, String)>,
        message: &'static str,
    },
    /// It takes effect, and is answered with 502.
    LoseAnswer,
    /// It takes effect, and is answered when the gate opens.
    Hold(Gate),
}

#[derive(Default)]
pub struct State {
    pub is_public: bool,
    /// At most this many items a page, whatever is asked for.
    pub page_size: Option<usize>,
    pub has_no_drafts: bool,
    pub refuses_credentials: bool,
    pub lost_access: Option<&'static str>,
    /// The installation tokens that are valid.
    pub tokens: Vec<String>,
    pub token_minutes: Option<i64>,
    pub issues: Vec<Value>,
    pub comments: Vec<Value>,
    pub reviews: Vec<Value>,
    pub inline: Vec<Value>,
    pub events: Vec<Value>,
    pub checks: Vec<Value>,
    pub statuses: Vec<Value>,
    pub workflow_runs: Vec<Value>,
    /// The paths of what has been reacted to.
    pub reactions: Vec<String>,
    /// Downloads, by path.
    pub files: HashMap<String, Vec<u8>>,
    pub calls: Vec<Call>,
    mishaps: Vec<(&'static str, &'static str, Mishap)>,
    violations: Vec<String>,
    last_id: i64,
    url: String,
    origin: PathBuf,
}

#[derive(Clone)]
pub struct Hook {
    pub event: &'static str,
    pub payload: Value,
}

pub fn sign(secret: &str, body: &[u8]) -> String {
    let tag = ring::hmac::sign(&ring::hmac::Key::new(ring::hmac::HMAC_SHA256, secret.as_bytes()), body);
    format!("sha256={}", String::from_iter(tag.as_ref().iter().map(|byte| format!("{byte:02x}"))))
}

pub async fn post_hook(to: &Client, event: &str, signature: &str, body: Vec<u8>) -> Response {
    let request = to.anonymous(Method::POST, "/triggers/github").header("x-github-event", event);
    let request = request.header("x-github-delivery", fastrand::u64(..)).header("x-hub-signature-256", signature);
    Response::to(request.body(body)).await
}

impl Hook {
    pub async fn send(&self, to: &Client) -> Asked {
        let body = self.payload.to_string().into_bytes();
        let ids = post_hook(to, self.event, &sign(SECRET, &body), body).await.expect(202);
        Asked { trigger: text(&ids["trigger_id"]), thread: text(&ids["thread_id"]) }
    }
}

impl FakeGitHub {
    pub async fn start() -> Self {
        let (listener, repo) = (TcpListener::bind("127.0.0.1:0").await.expect("a free port"), SampleRepo::create());
        let url = format!("http://{}", listener.local_addr().expect("a bound address"));
        let state = State { url: url.clone(), origin: repo.origin.clone(), last_id: 1000, ..State::default() };
        let state = Arc::new(Mutex::new(state));
        let app = axum::Router::new().fallback(server::serve).with_state(state.clone());
        let server = tokio::spawn(async { axum::serve(listener, app).await.expect("it serves") });
        Self { url, repo, state, server }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn base(&self, builder: Builder) -> Builder {
        builder
            .env("BRAIN_GITHUB_API_URL", format!("{}/api/v3", self.url))
            .env("BRAIN_GITHUB_WEBHOOK_SECRET", SECRET)
            .env("BRAIN_GITHUB_WRITE_GAP", "1ms")
            .env("BRAIN_GITHUB_POLL", "1h")
    }

    /// As the App `agent`. It polls only at its start, unless BRAIN_GITHUB_POLL is set afterwards.
    pub fn as_app(&self, builder: Builder) -> Builder {
        self.base(builder).env("BRAIN_GITHUB_APP_ID", APP_ID).env("BRAIN_GITHUB_PRIVATE_KEY", APP_KEY.deref())
    }

    /// As the machine user `agent`.
    pub fn with_token(&self, builder: Builder) -> Builder {
        self.base(builder).env("BRAIN_GITHUB_TOKEN", TOKEN)
    }

    /// A shared hand that offers the repository, with more lines for its policy's entry.
    pub async fn add_hand(&self, world: &mut World, policy: &str) {
        let machine = world.join_hand(&[&self.repo]).await;
        let path = machine.hand_home().join("policy.toml");
        let mut file = fs::File::options().append(true).open(path).expect("the hand has a policy");
        writeln!(file, "remote = '{}/{REPO}'\n{policy}", self.url).expect("a writable policy");
        world.enroll(machine, None).await;
    }

    pub fn next(&self, method: &'static str, path_end: &'static str, mishap: Mishap) {
        self.state().mishaps.push((method, path_end, mishap));
    }

    pub async fn mishaps_met(&self) {
        self.sees("each mishap to meet its request", |state| state.mishaps.is_empty().then_some(())).await;
    }

    /// Waits until `look` finds something.
    pub async fn sees<T>(&self, what: &str, look: impl Fn(&State) -> Option<T>) -> T {
        eventually(what, async || look(&self.state())).await
    }

    /// The agent's pull request, once there is one.
    pub async fn pull(&self) -> Value {
        self.sees("a pull request", |state| state.agents(&state.issues).into_iter().find(|it| it["head"].is_object()))
            .await
    }

    /// The bodies of the agent's comments on an issue or pull request, once there are `count`.
    pub async fn posts(&self, number: i64, count: usize) -> Vec<String> {
        let what = format!("{count} comment(s) on #{number}");
        self.sees(&what, |state| Some(state.posts(number)).filter(|posts| posts.len() >= count)).await
    }

    /// The ways in which these requests depart from GitHub's OpenAPI description.
    pub fn departures(requests: &Value) -> String {
        let operations = peer("octokit/operations.json");
        let mut node = Command::new("node")
            .args([concat!(env!("CARGO_MANIFEST_DIR"), "/forges/openapi.cjs"), "check"])
            .arg(&operations)
            .env("NODE_PATH", operations.with_file_name("node_modules"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("node is installed");
        node.stdin.take().expect("it is piped").write_all(requests.to_string().as_bytes()).expect("node reads");
        let output = node.wait_with_output().expect("node ends");
        assert!(output.status.success(), "the validator failed");
        String::from_utf8_lossy(&output.stdout).trim().into()
    }
}

impl State {
    /// Those of `messages` that the agent wrote.
    pub fn agents(&self, messages: &[Value]) -> Vec<Value> {
        messages.iter().filter(|it| text(&it["user"]["login"]).starts_with("agent")).cloned().collect()
    }

    pub fn posts(&self, number: i64) -> Vec<String> {
        self.agents(&self.comments).iter().filter(|it| it["on"] == number).map(|it| text(&it["body"])).collect()
    }

    pub fn calls_to(&self, method: &str, path_end: &str) -> Vec<Call> {
        self.calls.iter().filter(|call| call.method == method && call.path.ends_with(path_end)).cloned().collect()
    }
}

impl Drop for FakeGitHub {
    fn drop(&mut self) {
        self.server.abort();
        let state = self.state();
        if std::thread::panicking() {
            let line = |call: &Call| format!("{} {} {}", call.status, call.method, call.path);
            let last = Vec::from_iter(state.calls.iter().filter(|call| call.status != 304).rev().take(30).map(line));
            return eprintln!(
                "---- GitHub's last requests, newest first ----\n{}\n{:#?}",
                last.join("\n"),
                state.violations
            );
        }
        assert_eq!(state.violations, [""; 0]);
        let mut seen = std::collections::HashSet::new();
        let requests = state.calls.iter().filter_map(|call| {
            let path = call.path.strip_prefix("/api/v3")?;
            let request = json!({"method": call.method, "path": path, "query": call.query, "body": call.body});
            seen.insert(request.to_string()).then_some(request)
        });
        assert_eq!(Self::departures(&requests.collect()), "");
    }
}
