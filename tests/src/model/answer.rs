//! What a script answers, whichever API carries it.

use futures_util::future::{BoxFuture, FutureExt, Shared};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::Call;

/// Wherever an answer holds this character, the wire holds half a surrogate pair.
pub const LONE_SURROGATE: char = '\u{e000}';

#[derive(Clone)]
pub struct Answer {
    pub(super) text: String,
    pub(super) calls: Vec<Call>,
    pub(super) reasoning: Option<String>,
    pub(super) usage: Option<Usage>,
    pub(super) cut_by_limit: bool,
    pub(super) quirks: Vec<Quirk>,
    pub(super) fault: Option<Fault>,
    pub(super) gate: Option<Gate>,
    pub(super) keep_alive: bool,
    pub(super) later: Option<Shared<BoxFuture<'static, Answer>>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// All input tokens, cached or not.
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// An error status in the API's own shape.
    Refuse(Trouble),
    Status {
        status: u16,
        headers: Vec<(&'static str, String)>,
        body: String,
    },
    /// Status 200 and half the stream, then the error as an event.
    InStream(Trouble),
    /// Not a byte, for ever.
    Hang,
    /// Half the stream, then silence for ever.
    Stall,
    /// Half the stream, then the connection drops.
    Cut,
    /// Half the stream, then a clean end of the body.
    EndEarly,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    RateLimit { retry_after_seconds: Option<u32> },
    Overloaded,
    ServerError,
    NoCredit,
    BadKey,
    Overflow,
}

/// Ways in which compatible servers stray. Those about indexes and fields are for Chat Completions only.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    NoIndex,
    IndexFromOne,
    /// Every call has index 0.
    SameIndex,
    NoIds,
    /// The calls of every reply are numbered from `call_0`.
    RepeatedIds,
    /// A turn with calls ends as if it had none.
    FinishWithStop,
    NoUsage,
    /// vLLM's `reasoning` in place of `reasoning_content`.
    ReasoningField,
}

impl Fault {
    /// A proxy's page for a server that is down. It asks for this wait, so that a long outage need not take long.
    pub fn bad_gateway(wait_ms: u32) -> Self {
        let headers = vec![("retry-after-ms", wait_ms.to_string())];
        Self::Status { status: 502, headers, body: "<h1>Bad gateway</h1>".into() }
    }
}

impl Answer {
    /// Every answer has reasoning unless told otherwise, so that every test checks its replay.
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            calls: Vec::new(),
            reasoning: Some("Let me think this through.".into()),
            usage: None,
            cut_by_limit: false,
            quirks: Vec::new(),
            fault: None,
            gate: None,
            keep_alive: false,
            later: None,
        }
    }

    pub fn empty() -> Self {
        Self::text("")
    }

    pub fn call(name: &str, arguments: Value) -> Self {
        Self::empty().and_call(name, arguments)
    }

    pub fn bash(command: &str) -> Self {
        Self::call("bash", json!({"command": command}))
    }

    pub fn deliver(title: &str, body: &str) -> Self {
        Self::call("deliver", json!({"title": title, "body": body}))
    }

    pub fn report(state: &str, summary: &str) -> Self {
        Self::call("report", json!({"state": state, "summary": summary}))
    }

    pub fn fault(fault: Fault) -> Self {
        Self::text("This answer never arrives whole.").with_fault(fault)
    }

    pub fn refuse(trouble: Trouble) -> Self {
        Self::fault(Fault::Refuse(trouble))
    }

    /// Sends nothing until `answer` is ready.
    pub fn later(answer: impl Future<Output = Self> + Send + 'static) -> Self {
        Self { later: Some(answer.boxed().shared()), ..Self::empty() }
    }

    pub fn and_call(self, name: &str, arguments: Value) -> Self {
        self.and_raw_call(name, &arguments.to_string())
    }

    /// The arguments need not be JSON.
    pub fn and_raw_call(mut self, name: &str, arguments: &str) -> Self {
        self.calls.push(Call { id: String::new(), name: name.into(), arguments: arguments.into() });
        self
    }

    pub fn with_reasoning(self, reasoning: &str) -> Self {
        Self { reasoning: Some(reasoning.into()), ..self }
    }

    pub fn without_reasoning(self) -> Self {
        Self { reasoning: None, ..self }
    }

    /// Otherwise a token is counted for every four bytes of the request, and 20 for the answer.
    pub fn with_usage(self, usage: Usage) -> Self {
        Self { usage: Some(usage), ..self }
    }

    pub fn with_quirk(mut self, quirk: Quirk) -> Self {
        self.quirks.push(quirk);
        self
    }

    pub fn with_fault(self, fault: Fault) -> Self {
        Self { fault: Some(fault), ..self }
    }

    /// Ends as the token limit would end it.
    pub fn cut_by_limit(self) -> Self {
        Self { cut_by_limit: true, ..self }
    }

    /// Sends nothing until the gate opens.
    pub fn held(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }

    /// Sends status 200 at once, then keep-alives until the gate opens.
    pub fn held_with_keep_alives(self, gate: &Gate) -> Self {
        Self { keep_alive: true, ..self.held(gate) }
    }

    pub(super) fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }
}

/// Holds answers until a test lets them go. Once open, it stays open.
#[derive(Clone, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub async fn opened(&self) {
        self.0.subscribe().wait_for(|open| *open).await.expect("the gate holds its sender");
    }
}
