//! What one API must supply.

use serde_json::Value;

use super::{
    Api, Call, Endpoint, Failure, Image, Tool, ToolResult, Usage, chat::Chat, conversation::Body, messages::Messages,
    replay::Replay, responses::Responses,
};

pub trait Adapter: Sync {
    /// What goes after `base`, a path with no final slash.
    fn path(&self, base: &str) -> &'static str;

    /// The name of the header for the key, and what goes before the key in it.
    fn key_header(&self) -> (&'static str, &'static str) {
        ("authorization", "Bearer ")
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Whether the provider signs or seals its blocks, so that they hold only for one account and prefix.
    fn binds_blocks(&self) -> bool {
        true
    }

    /// The request before its first user message.
    fn open(&self, endpoint: &Endpoint, system: &str, tools: &[Tool], cache_key: &str) -> Body;

    fn push_input(&self, body: &mut Body, text: &str, images: &[Image]);

    fn push_reply(&self, body: &mut Body, reply: &Replay);

    fn push_results(&self, body: &mut Body, results: &[ToolResult]);

    fn assembler(&self) -> Box<dyn Assembler>;
}

/// Builds one reply from the events of its stream.
pub trait Assembler: Send {
    fn feed(&mut self, event: Value) -> Result<Progress, Failure>;

    /// What `[DONE]` means. Gateways add it to every API, even to a stream that broke.
    fn done_mark(&self) -> Progress {
        Progress::Partial
    }

    /// About how many bytes of reply have come.
    fn size(&self) -> usize;

    /// `settle` makes each call fit to keep, in order.
    fn finish(self: Box<Self>, settle: &mut dyn FnMut(Call) -> Call) -> Draft;
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Partial,
    /// Only usage can still come.
    Whole,
    Ended,
}

#[derive(Default)]
pub struct Draft {
    pub text: String,
    pub calls: Vec<Call>,
    pub blocks: Option<Value>,
    pub cut: bool,
    pub usage: Usage,
}

impl Draft {
    pub fn is_blank(&self) -> bool {
        self.calls.is_empty() && self.text.trim().is_empty()
    }

    pub fn add_paragraph(&mut self, text: &str) {
        if !self.text.is_empty() && !text.is_empty() {
            self.text.push_str("\n\n");
        }
        self.text.push_str(text);
    }
}

impl Api {
    pub(super) fn adapter(self) -> &'static dyn Adapter {
        match self {
            Self::Chat => &Chat,
            Self::Responses => &Responses,
            Self::Messages => &Messages,
        }
    }
}

/// Servers differ in whether an absent string is missing, null or empty.
pub fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Capped, so that no sum of counts overflows.
pub fn tokens(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0).min(i32::MAX as u64)
}

/// Both OpenAI APIs count alike, under different names.
pub fn openai_usage(usage: &Value, input: &str, output: &str) -> Usage {
    let details = &usage[format!("{input}_details")];
    Usage {
        input: tokens(&usage[input]),
        cache_read: tokens(&details["cached_tokens"]).max(tokens(&usage["prompt_cache_hit_tokens"])),
        cache_write: tokens(&details["cache_write_tokens"]),
        output: tokens(&usage[output]),
    }
}

/// Takes a field out of an object. Anything else has no fields.
pub fn take(object: &mut Value, field: &str) -> Value {
    object.get_mut(field).map(Value::take).unwrap_or_default()
}
