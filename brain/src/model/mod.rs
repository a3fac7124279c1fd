//! Model APIs behind one interface. Nothing here waits between tries or knows the database.

mod adapter;
pub mod catalogue;
mod chat;
mod conversation;
mod failure;
mod image;
mod messages;
mod preset;
mod replay;
mod responses;
mod transport;

#[cfg(test)]
mod tests;

use std::time::Duration;

pub use conversation::{Conversation, FEWEST_BYTES_PER_TOKEN};
pub use failure::{Failure, FailureKind};
pub use image::Image;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Clone, Copy, Debug, PartialEq)]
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
    /// Otherwise the model is told that a picture was left out.
    pub takes_images: bool,
    /// In tokens.
    pub window: u64,
    /// The name of the model that stands in while this one is down.
    pub fallback: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Deadlines {
    pub first_byte: Duration,
    /// Any bytes count as life, keep-alives too.
    pub silence: Duration,
    pub total: Duration,
}

pub struct Tool {
    pub name: String,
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
    /// Names the API and the model, and what else the provider binds blocks to. Under any other they are left out.
    pub origin: String,
    pub raw: Box<RawValue>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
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
    pub images: &'a [Image],
    pub failed: bool,
}

pub struct Model {
    pub endpoint: Endpoint,
    http: reqwest::Client,
}

impl Endpoint {
    /// DeepSeek wants reasoning back with every reply, whatever came before it.
    fn is_deepseek(&self) -> bool {
        self.model.to_lowercase().contains("deepseek")
    }
}

impl Model {
    /// The client must follow no redirects, or one could carry `x-api-key` to another host.
    pub fn new(endpoint: Endpoint, http: reqwest::Client) -> Self {
        Self { endpoint, http }
    }

    /// `cache_key` is the same for all requests of one session.
    pub fn conversation(&self, system: &str, tools: &[Tool], cache_key: &str) -> Conversation {
        Conversation::new(&self.endpoint, system, tools, cache_key)
    }

    /// Usage is estimated when the server reports none.
    pub async fn call(&self, conversation: &Conversation) -> Result<Reply, Failure> {
        let reply = transport::call(&self.http, &self.endpoint, conversation).await;
        reply.map_err(|failure| failure.fit_to_show(self.endpoint.key.as_deref()))
    }
}
