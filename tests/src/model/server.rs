//! The HTTP side: check a request, ask the script, and send its answer or act out its fault.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::DefaultBodyLimit,
    http::{HeaderMap, header::CONTENT_TYPE},
    response::Response,
    routing::post,
    serve::ListenerExt,
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch};

use super::{
    Answer, Api, Fault, Gate, LONE_SURROGATE, Message, Quirk, Request, Role, Trouble, Usage,
    dialect::{self, require, string},
    ledger::Ledger,
};

const REQUEST_LIMIT: usize = 32 << 20;
const KEEP_ALIVE_EVERY: Duration = Duration::from_millis(20);
/// In the cheap mode a Worker's call ids begin so, and go on with the number of its replies.
const STEP_MARK: &str = "call_step";

type Script = Arc<dyn Fn(&Request) -> Answer + Send + Sync>;

#[derive(PartialEq)]
pub enum Mode {
    Strict,
    Cheap,
}

pub struct State {
    mode: Mode,
    ledger: Mutex<Ledger>,
    pub script: watch::Sender<Script>,
    pub requests: watch::Sender<Vec<Arc<Request>>>,
    pub refusals: watch::Sender<Vec<String>>,
    pub connections: AtomicUsize,
    pub served: AtomicUsize,
}

pub async fn serve(listener: TcpListener, state: Arc<State>) {
    let mut routes = Router::new();
    for (api, path) in Api::ALL.into_iter().zip(["/v1/chat/completions", "/v1/responses", "/v1/messages"]) {
        let state = state.clone();
        routes = routes.route(path, post(async move |headers, body| state.respond(api, headers, body).await));
    }
    let listener = listener.tap_io(move |socket| {
        state.connections.fetch_add(1, Ordering::Relaxed);
        socket.set_nodelay(true).ok();
    });
    axum::serve(listener, routes.layer(DefaultBodyLimit::max(REQUEST_LIMIT))).await.expect("serving never ends");
}

impl State {
    pub fn new(script: Script, mode: Mode) -> Self {
        let (ledger, requests, refusals, connections, served) = Default::default();
        Self { mode, ledger, script: watch::Sender::new(script), requests, refusals, connections, served }
    }

    async fn respond(&self, api: Api, headers: HeaderMap, body: Bytes) -> Response {
        let dialect = dialect::of(api);
        if self.mode == Mode::Strict && !dialect.authorized(&headers) {
            return self.refuse(dialect.trouble(Trouble::BadKey));
        }
        let request = match self.read(api, &headers, &body) {
            Ok(request) => Arc::new(request),
            Err(problem) => return self.refuse(dialect.invalid(&problem)),
        };
        let serial = self.served.fetch_add(1, Ordering::Relaxed);
        let script = self.script.borrow().clone();
        let answer = catch_unwind(AssertUnwindSafe(|| script(&request)));
        if self.mode == Mode::Strict {
            self.requests.send_modify(|requests| requests.push(request.clone()));
        }
        let Ok(mut answer) = answer else {
            return self.refuse(dialect.invalid(&format!("the script panicked on: {request}")));
        };
        while let Some(later) = answer.later.take() {
            answer = later.await;
        }
        if let Some(gate) = answer.gate.take_if(|_| !answer.keep_alive) {
            gate.opened().await;
        }
        self.complete(&request, &mut answer, serial);
        let events = dialect.events(&request, &answer, serial);
        match self.mode {
            Mode::Cheap if answer.fault.is_none() => event_stream(events.concat().into()),
            _ => act(api, answer, events).await,
        }
    }

    fn refuse(&self, (status, body): (u16, Value)) -> Response {
        self.refusals.send_modify(|refusals| refusals.push(format!("{status}: {}", body["error"]["message"])));
        plain(status, Vec::new(), body.to_string())
    }

    fn read(&self, api: Api, headers: &HeaderMap, body: &[u8]) -> Result<Request, String> {
        if self.mode == Mode::Cheap
            && let Some(replies) = newest_step(body)
        {
            let mut request = Request::new(api, Role::Worker, replies, body.len());
            request.raw = json!({"stream_options": {"include_usage": true}});
            return Ok(request);
        }
        let mut request = Request::new(api, Role::Assessor, 0, body.len());
        require(headers.get(CONTENT_TYPE).is_some_and(|it| it == "application/json"), "the body must be JSON")?;
        request.raw = serde_json::from_slice(body).map_err(|error| format!("the body is not valid JSON: {error}"))?;
        request.model = string(&request.raw, "model")?;
        require(request.raw["stream"] == true, "the scripted model only streams")?;
        request.images = super::images::take(api, &mut request.raw)?;
        dialect::of(api).read(headers, &mut request)?;
        request.replies = request.messages.iter().filter(|it| matches!(it, Message::Assistant { .. })).count();
        if request.tools.iter().any(|tool| tool == "bash") {
            request.role = Role::Worker;
        } else if request.tools.iter().any(|tool| tool == "reply") {
            request.role = Role::Router;
        }
        if self.mode == Mode::Strict {
            self.ledger.lock().expect("no check panics").check(&request)?;
        }
        Ok(request)
    }

    /// Fills in what the script left open, and enters the answer in the ledger.
    fn complete(&self, request: &Request, answer: &mut Answer, serial: usize) {
        let stem = match request.role {
            _ if answer.has(Quirk::NoIds) => None,
            _ if answer.has(Quirk::RepeatedIds) => Some("call".into()),
            Role::Worker if self.mode == Mode::Cheap => Some(format!("{STEP_MARK}{}", request.replies + 1)),
            _ => Some(format!("call_{serial}")),
        };
        for (position, call) in answer.calls.iter_mut().enumerate() {
            call.id = stem.as_ref().map(|stem| format!("{stem}_{position}")).unwrap_or_default();
        }
        let counted = Usage { input: request.bytes as u64 / 4, output: 20, ..Usage::default() };
        answer.usage = (!answer.has(Quirk::NoUsage)).then(|| answer.usage.unwrap_or(counted));
        if self.mode == Mode::Cheap {
            answer.reasoning = None;
        } else {
            let reasoning = dialect::of(request.api).reasoning(answer, serial);
            self.ledger.lock().expect("no check panics").record(request, answer, reasoning);
        }
    }
}

/// Searches from the end, where the newest result is.
fn newest_step(body: &[u8]) -> Option<usize> {
    let start = body.windows(STEP_MARK.len()).rposition(|window| window == STEP_MARK.as_bytes())? + STEP_MARK.len();
    str::from_utf8(body[start..].split(|byte| *byte == b'_').next()?).ok()?.parse().ok()
}

async fn act(api: Api, answer: Answer, mut events: Vec<String>) -> Response {
    let dialect = dialect::of(api);
    if answer.fault.is_some() {
        events.truncate(events.len() / 2);
    }
    let ending = match answer.fault {
        None | Some(Fault::EndEarly) => stream::empty().boxed(),
        Some(Fault::Status { status, headers, body }) => return plain(status, headers, body),
        Some(Fault::Refuse(trouble)) => {
            let (status, body) = dialect.trouble(trouble);
            let headers = match trouble {
                Trouble::RateLimit { retry_after_seconds: Some(wait) } => vec![("retry-after", wait.to_string())],
                _ => Vec::new(),
            };
            return plain(status, headers, body.to_string());
        }
        Some(Fault::InStream(trouble)) => {
            events.push(dialect.error_event(dialect.trouble(trouble).1));
            stream::empty().boxed()
        }
        Some(Fault::Hang) => std::future::pending().await,
        Some(Fault::Stall) => stream::pending().boxed(),
        Some(Fault::Cut) => stream::once(async {
            // The server flushes what it has only when the body makes it wait.
            tokio::task::yield_now().await;
            Err(io::Error::other("cut by the script"))
        })
        .boxed(),
    };
    // Each event travels as two chunks, split anywhere, even inside a character.
    let chunks = events.into_iter().flat_map(|event| {
        let mut event = Bytes::from(event.replace(LONE_SURROGATE, r"\ud83d"));
        [event.split_to(event.len() * 2 / 3), event]
    });
    let waiting = stream::unfold(answer.gate, move |gate: Option<Gate>| async move {
        tokio::time::timeout(KEEP_ALIVE_EVERY, gate.as_ref()?.opened()).await.err()?;
        Some((Bytes::from(dialect::of(api).keep_alive()), gate))
    });
    event_stream(Body::from_stream(waiting.chain(stream::iter(chunks)).map(Ok).chain(ending)))
}

fn event_stream(body: Body) -> Response {
    Response::builder().header(CONTENT_TYPE, "text/event-stream").body(body).expect("the header is valid")
}

fn plain(status: u16, headers: Vec<(&'static str, String)>, body: String) -> Response {
    let start = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
    let response = headers.into_iter().fold(start, |response, (name, value)| response.header(name, value));
    response.body(body.into()).expect("the script gives a valid status and headers")
}
