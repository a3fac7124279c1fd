//! What was answered after which prefix, and the checks on a conversation that hold for every API.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use serde_json::Value;

use super::{
    Answer, Api, Call, LONE_SURROGATE, Message, Request,
    dialect::{is_identifier, require},
};

#[derive(Default)]
pub struct Ledger(HashMap<u64, Vec<Issued>>);

struct Issued {
    api: Api,
    model: String,
    text: String,
    calls: Vec<Call>,
    reasoning: Option<Value>,
}

impl Ledger {
    pub fn record(&mut self, request: &Request, answer: &Answer, reasoning: Option<Value>) {
        let mut prefix = Prefix::new(request);
        request.messages.iter().for_each(|message| prefix.extend(message));
        let (model, text, calls) = (request.model.clone(), answer.text.clone(), answer.calls.clone());
        self.0.entry(prefix.key()).or_default().push(Issued { api: request.api, model, text, calls, reasoning });
    }

    /// Each reply in the request must be one that was issued after exactly what now comes before it.
    pub fn check(&self, request: &Request) -> Result<(), String> {
        check_pairs(&request.messages)?;
        let mut prefix = Prefix::new(request);
        for (position, message) in request.messages.iter().enumerate() {
            if let Message::Assistant { text, calls, reasoning } = message {
                let at = |problem| format!("messages.{position}: {problem}");
                let issued = self.0.get(&prefix.key()).ok_or_else(|| {
                    at("this reply is bound to a different conversation: the system prompt, the tools or an earlier \
                        message changed")
                })?;
                let same: Vec<_> = issued.iter().filter(|issued| issued.says(text, calls)).collect();
                require(!same.is_empty(), &at("this reply was modified"))?;
                if !same.iter().any(|issued| issued.reasoning_due(request) == reasoning.as_ref()) {
                    return Err(at(match reasoning {
                        None => "the reasoning of this reply must be passed back to the API",
                        Some(_) => "the reasoning of this reply was modified, or comes from another model",
                    }));
                }
            }
            prefix.extend(message);
        }
        Ok(())
    }
}

impl Issued {
    fn is_blank(&self) -> bool {
        self.text.trim().is_empty() && self.calls.is_empty()
    }

    /// What could not be sent back as it came, such as a blank reply or broken arguments, may have been mended.
    fn says(&self, text: &str, calls: &[Call]) -> bool {
        let sound = |text: &str| !text.contains(['\0', LONE_SURROGATE]) && !text.contains("\\u0000");
        let object = |call: &Call| serde_json::from_str::<Value>(&call.arguments).ok().filter(Value::is_object);
        let same_call = |(issued, replayed): (&Call, &Call)| {
            (issued.name == replayed.name || !is_identifier(&issued.name))
                && (object(issued) == object(replayed) || object(issued).is_none() || !sound(&issued.arguments))
        };
        (self.text.trim() == text.trim() || self.is_blank() || !sound(&self.text))
            && self.calls.len() == calls.len()
            && self.calls.iter().zip(calls).all(same_call)
    }

    /// Reasoning goes only to the model that gave it, and only Chat takes it back with nothing after it.
    fn reasoning_due(&self, request: &Request) -> Option<&Value> {
        let same_model = self.api == request.api && self.model == request.model;
        self.reasoning.as_ref().filter(|_| same_model && (self.api == Api::Chat || !self.is_blank()))
    }
}

/// A hash of a conversation so far that survives a change of model or API.
struct Prefix(DefaultHasher);

impl Prefix {
    fn new(request: &Request) -> Self {
        let mut hasher = DefaultHasher::new();
        request.system.hash(&mut hasher);
        for tool in request.raw["tools"].as_array().into_iter().flatten() {
            let tool = tool.get("function").unwrap_or(tool);
            let schema = tool.get("parameters").unwrap_or(&tool["input_schema"]);
            (&tool["name"], &tool["description"], schema.to_string()).hash(&mut hasher);
        }
        Self(hasher)
    }

    fn extend(&mut self, message: &Message) {
        match message {
            Message::User(text) => text.hash(&mut self.0),
            Message::Result(result) => (&result.id, &result.text).hash(&mut self.0),
            Message::Assistant { text, calls, .. } => {
                text.trim().hash(&mut self.0);
                calls.iter().for_each(|call| (&call.id, &call.name).hash(&mut self.0));
            }
        }
    }

    fn key(&self) -> u64 {
        self.0.finish()
    }
}

fn check_pairs(messages: &[Message]) -> Result<(), String> {
    require(matches!(messages.first(), Some(Message::User(_))), "the conversation must begin with a user message")?;
    let ends_with_reply = matches!(messages.last(), Some(Message::Assistant { .. }));
    require(!ends_with_reply, "the conversation must end with a user message or tool results")?;
    let (mut seen, mut open) = (HashSet::new(), HashSet::new());
    let unanswered = |open: &HashSet<&String>| format!("tool calls have no result right after them: {open:?}");
    for message in messages {
        if let Message::Result(result) = message {
            require(open.remove(&result.id), &format!("the result for '{}' answers no open tool call", result.id))?;
            continue;
        }
        require(open.is_empty(), &unanswered(&open))?;
        if let Message::Assistant { calls, .. } = message {
            for Call { id, name, .. } in calls {
                require(is_identifier(id) && id.len() <= 40, &format!("'{id}' is not a valid tool call id"))?;
                require(is_identifier(name), &format!("'{name}' is not a valid tool name"))?;
                require(seen.insert(id), &format!("tool call ids must be unique, and '{id}' is not"))?;
                open.insert(id);
            }
        }
    }
    require(open.is_empty(), &unanswered(&open))
}
