//! Anthropic Messages.

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::{
    Answer, Call, KEY, Message, Quirk, Request, ToolResult, Trouble,
    dialect::{Dialect, content, fragments, items, named_event, require, string, tool_name},
};

pub struct Messages;

impl Dialect for Messages {
    fn authorized(&self, headers: &HeaderMap) -> bool {
        headers.get("x-api-key").is_some_and(|key| key == KEY)
    }

    fn read(&self, headers: &HeaderMap, request: &mut Request) -> Result<(), String> {
        let raw = &request.raw;
        let version = headers.get("anthropic-version");
        require(version.is_some_and(|version| version == "2023-06-01"), "anthropic-version: header is required")?;
        require(raw["max_tokens"].is_u64(), "max_tokens: Field required")?;
        require(raw["thinking"]["type"] != "enabled", "thinking.type: 'enabled' is not supported for this model")?;
        require(raw["temperature"].is_null() && raw["top_p"].is_null(), "this model takes no sampling parameters")?;
        request.system = raw.get("system").map(content).transpose()?.unwrap_or_default();
        for tool in items(raw, "tools")? {
            request.tools.push(tool_name(tool, "input_schema")?);
        }
        for message in items(raw, "messages")? {
            let blocks = match &message["content"] {
                Value::String(text) => &[json!({"type": "text", "text": text})],
                _ => items(message, "content")?,
            };
            match string(message, "role")?.as_str() {
                "user" => request.messages.extend(blocks.iter().map(user).collect::<Result<Vec<_>, _>>()?),
                "assistant" => request.messages.push(assistant(blocks)?),
                role => return Err(format!("messages: Unexpected role '{role}'")),
            }
        }
        Ok(())
    }

    fn reasoning(&self, answer: &Answer, serial: usize) -> Option<Value> {
        Some(json!({"type": "thinking", "thinking": answer.reasoning.as_ref()?, "signature": format!("Eq-{serial}")}))
    }

    fn events(&self, request: &Request, answer: &Answer, serial: usize) -> Vec<String> {
        let usage = answer.usage.map(|usage| {
            json!({
                "input_tokens": usage.input - usage.cache_read - usage.cache_write,
                "cache_read_input_tokens": usage.cache_read,
                "cache_creation_input_tokens": usage.cache_write,
                "output_tokens": 1,
            })
        });
        let (id, model) = (format!("msg_{serial}"), &request.model);
        let message = json!({"id": id, "role": "assistant", "model": model, "content": [], "usage": usage});
        let mut events = vec![json!({"type": "message_start", "message": message}), json!({"type": "ping"})];
        for (index, (start, deltas)) in blocks(answer, serial).into_iter().enumerate() {
            events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
            events.extend(deltas.iter().map(|it| json!({"type": "content_block_delta", "index": index, "delta": it})));
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        let stop = match answer.calls.is_empty() || answer.has(Quirk::FinishWithStop) {
            _ if answer.cut_by_limit => "max_tokens",
            true => "end_turn",
            false => "tool_use",
        };
        let usage = answer.usage.map(|usage| json!({"output_tokens": usage.output}));
        events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}));
        events.push(json!({"type": "message_stop"}));
        events.iter().map(named_event).collect()
    }

    fn keep_alive(&self) -> String {
        named_event(&json!({"type": "ping"}))
    }

    fn invalid(&self, message: &str) -> (u16, Value) {
        error(400, "invalid_request_error", message)
    }

    fn trouble(&self, trouble: Trouble) -> (u16, Value) {
        match trouble {
            Trouble::RateLimit { .. } => error(429, "rate_limit_error", "This request would exceed your rate limit."),
            Trouble::Overloaded => error(529, "overloaded_error", "Overloaded"),
            Trouble::ServerError => error(500, "api_error", "Internal server error"),
            Trouble::NoCredit => self.invalid("Your credit balance is too low to access the Anthropic API."),
            Trouble::BadKey => error(401, "authentication_error", "invalid x-api-key"),
            Trouble::Overflow => self.invalid("prompt is too long: 1000417 tokens > 1000000 maximum"),
        }
    }

    fn error_event(&self, body: Value) -> String {
        named_event(&body)
    }
}

fn error(status: u16, kind: &str, message: &str) -> (u16, Value) {
    (status, json!({"type": "error", "error": {"type": kind, "message": message}}))
}

/// Each block as it starts, with its deltas.
fn blocks(answer: &Answer, serial: usize) -> Vec<(Value, Vec<Value>)> {
    let deltas = |kind: &str, field: &str, whole: &str| -> Vec<Value> {
        fragments(whole).iter().map(|piece| json!({"type": kind, field: piece})).collect()
    };
    let mut blocks = Vec::new();
    if let Some((text, block)) = answer.reasoning.as_ref().zip(Messages.reasoning(answer, serial)) {
        let mut deltas = deltas("thinking_delta", "thinking", text);
        deltas.push(json!({"type": "signature_delta", "signature": block["signature"]}));
        blocks.push((json!({"type": "thinking", "thinking": "", "signature": ""}), deltas));
    }
    if !answer.text.is_empty() {
        blocks.push((json!({"type": "text", "text": ""}), deltas("text_delta", "text", &answer.text)));
    }
    for call in &answer.calls {
        let arguments = if call.arguments == "{}" { "" } else { &call.arguments };
        let mut parts = vec![json!({"type": "input_json_delta", "partial_json": ""})];
        parts.extend(deltas("input_json_delta", "partial_json", arguments));
        blocks.push((json!({"type": "tool_use", "id": call.id, "name": call.name, "input": {}}), parts));
    }
    blocks
}

fn text(block: &Value) -> Result<String, String> {
    let text = string(block, "text")?;
    require(!text.trim().is_empty(), "messages: text content blocks must contain non-whitespace text")?;
    Ok(text)
}

fn user(block: &Value) -> Result<Message, String> {
    if block["type"] == "text" {
        return text(block).map(Message::User);
    }
    require(block["type"] == "tool_result", "a user block must be 'text' or 'tool_result'")?;
    let (text, failed) =
        (block.get("content").map(content).transpose()?.unwrap_or_default(), block["is_error"] == true);
    require(!failed || !text.is_empty(), "tool_result: content cannot be empty if `is_error` is true")?;
    Ok(Message::Result(ToolResult { id: string(block, "tool_use_id")?, text, failed }))
}

fn assistant(blocks: &[Value]) -> Result<Message, String> {
    let (mut said, mut calls, mut reasoning) = (String::new(), Vec::new(), None);
    for (position, block) in blocks.iter().enumerate() {
        match string(block, "type")?.as_str() {
            "thinking" if position == 0 => {
                require(blocks.len() > 1, "The final block in an assistant message cannot be `thinking`.")?;
                reasoning = Some(block.clone());
            }
            "text" => said += &text(block)?,
            "tool_use" => {
                require(block["input"].is_object(), "tool_use.input: Input should be a valid dictionary")?;
                let (id, name) = (string(block, "id")?, string(block, "name")?);
                calls.push(Call { id, name, arguments: block["input"].to_string() });
            }
            kind => return Err(format!("unexpected `{kind}` block at position {position} of an assistant message")),
        }
    }
    Ok(Message::Assistant { text: said, calls, reasoning })
}
