//! What each API must supply, and the pieces that they share.

use axum::http::{HeaderMap, header::AUTHORIZATION};
use serde_json::{Value, json};

use super::{Answer, Api, KEY, Request, Trouble, chat::Chat, messages::Messages, responses::Responses};

pub trait Dialect: Sync {
    fn authorized(&self, headers: &HeaderMap) -> bool {
        headers.get(AUTHORIZATION).is_some_and(|value| *value == format!("Bearer {KEY}"))
    }

    /// Fills in the system prompt, tools and messages from `request.raw`, or says why that is malformed.
    fn read(&self, headers: &HeaderMap, request: &mut Request) -> Result<(), String>;

    /// The form in which the reasoning of answer number `serial` must come back.
    fn reasoning(&self, answer: &Answer, serial: usize) -> Option<Value>;

    /// The stream, one server-sent event each.
    fn events(&self, request: &Request, answer: &Answer, serial: usize) -> Vec<String>;

    fn keep_alive(&self) -> String {
        ": keep-alive\n\n".into()
    }

    /// Status and body for a request that is at fault.
    fn invalid(&self, message: &str) -> (u16, Value) {
        (400, openai_error("invalid_request_error", None, message))
    }

    fn trouble(&self, trouble: Trouble) -> (u16, Value) {
        let (status, kind, code, message) = match trouble {
            Trouble::RateLimit { .. } => (429, "tokens", "rate_limit_exceeded", "Rate limit reached."),
            Trouble::Overloaded => (503, "server_error", "server_is_overloaded", "The server is overloaded."),
            Trouble::ServerError => (500, "server_error", "server_error", "The server had an error."),
            Trouble::NoCredit => (429, "insufficient_quota", "insufficient_quota", "You exceeded your current quota."),
            Trouble::BadKey => (401, "invalid_request_error", "invalid_api_key", "Incorrect API key provided."),
            Trouble::Overflow => {
                (400, "invalid_request_error", "context_length_exceeded", "Your input exceeds the context window.")
            }
        };
        (status, openai_error(kind, Some(code), message))
    }

    /// The error `body` as an event of a stream that has begun.
    fn error_event(&self, body: Value) -> String;
}

pub fn of(api: Api) -> &'static dyn Dialect {
    match api {
        Api::Chat => &Chat,
        Api::Responses => &Responses,
        Api::Messages => &Messages,
    }
}

fn openai_error(kind: &str, code: Option<&str>, message: &str) -> Value {
    json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
}

/// An event named after its data's type.
pub fn named_event(data: &Value) -> String {
    format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap_or_default())
}

/// Up to three pieces, cut with no regard for words or escapes.
pub fn fragments(text: &str) -> Vec<String> {
    let characters: Vec<_> = text.chars().collect();
    characters.chunks(characters.len().div_ceil(3).max(1)).map(String::from_iter).collect()
}

pub fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

pub fn string(object: &Value, field: &str) -> Result<String, String> {
    object[field].as_str().map(Into::into).ok_or_else(|| format!("'{field}' must be a string in {object:.200}"))
}

/// The items of an array that may be absent, but not empty.
pub fn items<'a>(object: &'a Value, field: &str) -> Result<&'a [Value], String> {
    match object.get(field) {
        None => Ok(&[]),
        Some(Value::Array(items)) if !items.is_empty() => Ok(items),
        Some(_) => Err(format!("'{field}' must be an array of at least one item")),
    }
}

/// Content given as a string or as parts with text.
pub fn content(content: &Value) -> Result<String, String> {
    match content {
        Value::String(text) => Ok(text.clone()),
        Value::Array(parts) => parts.iter().map(|part| string(part, "text")).collect(),
        _ => Err("content must be a string or an array of parts".into()),
    }
}

pub fn tool_name(tool: &Value, schema: &str) -> Result<String, String> {
    require(tool[schema]["type"] == "object", &format!("a tool's '{schema}' must be a schema of type 'object'"))?;
    string(tool, "name")
}

pub fn is_identifier(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
