//! Model APIs behind one interface. Nothing here waits between tries or knows the database.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Chat,
    Responses,
    Messages,
}

/// One model at one provider.
#[derive(Clone)]
pub struct Endpoint {
    pub api: Api,
    /// A base such as `https://api.openai.com/v1`.
    pub url: url::Url,
    pub key: Option<String>,
    pub model: String,
    /// Unset, the limit is left to the server where the API allows that.
    pub max_output_tokens: Option<u32>,
    /// Fields laid over each request, such as `reasoning_effort`. A null removes one.
    pub extra: serde_json::Map<String, serde_json::Value>,
    pub deadlines: Deadlines,
}

#[derive(Clone, Copy)]
pub struct Deadlines {
    pub first_byte: Duration,
    /// Any bytes count as life, keep-alives too.
    pub silence: Duration,
    pub total: Duration,
}

pub struct Tool {
    pub name: &'static str,
    pub description: String,
    /// A JSON Schema.
    pub parameters: serde_json::Value,
}

/// Stored in the session's log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    /// Absent when the text and the calls say all that the provider needs back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocks: Option<Blocks>,
    /// The token limit ended it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// Never empty, and unique within its conversation.
    pub id: String,
    pub name: String,
    /// As the model wrote them, so perhaps not JSON.
    pub arguments: String,
}

/// The provider's own form of a reply, reasoning included, untouched and in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blocks {
    /// Names the API, model, system prompt and tools that the blocks are bound to. Under any other they are left out.
    pub origin: String,
    pub raw: Box<RawValue>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// All input tokens, cached or not.
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
}

pub struct ToolResult<'a> {
    pub call: &'a Call,
    pub text: &'a str,
    pub failed: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    /// One short line for a person, with no key and no NUL in it.
    pub message: String,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// A rate limit, an overload or no connection. It passes, and until then it holds for every user of the key.
    Busy,
    /// The key is refused or the account is empty. Only a person can mend it.
    Account,
    /// This call broke: a server error, a cut stream or a deadline. It may have been billed.
    Broken,
    /// The request is larger than the model's window.
    Overflow,
    /// The provider will never take this request.
    Rejected,
}

pub struct Model {
    pub endpoint: Endpoint,
    http: reqwest::Client,
}

/// The next request. Each message is serialised once, when it is added.
pub struct Conversation {}

impl Model {
    pub fn new(endpoint: Endpoint, http: reqwest::Client) -> Self {
        Self { endpoint, http }
    }

    /// `cache_key` is the same for all requests of one session.
    pub fn conversation(&self, system: &str, tools: &[Tool], cache_key: &str) -> Conversation {
        unimplemented!()
    }

    /// Usage is estimated when the server reports none.
    pub async fn call(&self, conversation: &Conversation) -> Result<Reply, Failure> {
        unimplemented!()
    }
}

impl Conversation {
    /// A user message. It may follow another, or results.
    pub fn push_input(&mut self, text: &str) {}

    pub fn push_reply(&mut self, reply: &Reply) {}

    /// One result for each call of the last reply, in the calls' order.
    pub fn push_results(&mut self, results: &[ToolResult]) {}

    /// The size of the request.
    pub fn bytes(&self) -> usize {
        0
    }
}
