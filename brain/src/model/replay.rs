//! A stored reply on its way back to a provider, which refuses much of what its own models write.

use std::borrow::Cow;

use serde_json::{Map, Value, value::RawValue};

use super::Call;
use crate::text;

/// The lowest limits among the providers, so that a conversation can move between them.
const ID_LIMIT: usize = 40;
const NAME_LIMIT: usize = 64;
/// Well inside what JSON parsers take, even within a request.
const DEPTH_LIMIT: usize = 64;

pub struct Replay<'a> {
    /// Never blank, and empty only beside calls.
    pub text: &'a str,
    pub calls: &'a [Call],
    /// Present only where they hold.
    pub blocks: Option<&'a RawValue>,
    pub reasoning_required: bool,
}

impl Call {
    pub(super) fn replayed_name(&self) -> &str {
        if is_identifier(&self.name, NAME_LIMIT) { &self.name } else { "invalid_name" }
    }

    /// Always a JSON object. The call's result has told the model what was wrong with any other.
    pub(super) fn replayed_arguments(&self) -> Cow<'_, str> {
        if serde_json::from_str(&self.arguments).is_ok_and(|input| is_shallow_object(&input)) {
            Cow::Borrowed(&self.arguments)
        } else {
            self.replayed_input().to_string().into()
        }
    }

    pub(super) fn replayed_input(&self) -> Value {
        text::parse_json(self.arguments.as_bytes()).ok().filter(is_shallow_object).unwrap_or(Map::new().into())
    }
}

fn is_shallow_object(value: &Value) -> bool {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    value.is_object() && depth(value) <= DEPTH_LIMIT
}

pub fn is_portable_id(id: &str) -> bool {
    is_identifier(id, ID_LIMIT)
}

fn is_identifier(text: &str, limit: usize) -> bool {
    (1..=limit).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

pub fn or_if_blank<'a>(text: &'a str, otherwise: &'a str) -> &'a str {
    if text.trim().is_empty() { otherwise } else { text }
}
