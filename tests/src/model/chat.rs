//! Chat Completions, as strict as OpenAI, DeepSeek and llama.cpp together.

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::{
    Answer, Call, Message, Quirk, Request, ToolResult,
    dialect::{Dialect, content, fragments, items, require, string, tool_name},
};

pub struct Chat;

impl Dialect for Chat {
    fn read(&self, _: &HeaderMap, request: &mut Request) -> Result<(), String> {
        for tool in items(&request.raw, "tools")? {
            require(tool["type"] == "function", "a tool's 'type' must be 'function'")?;
            request.tools.push(tool_name(&tool["function"], "parameters")?);
        }
        for (position, message) in items(&request.raw, "messages")?.iter().enumerate() {
            match string(message, "role")?.as_str() {
                "system" if position == 0 => request.system = content(&message["content"])?,
                "user" => request.messages.push(Message::User(content(&message["content"])?)),
                "assistant" => {
                    require(
                        !request.model.contains("deepseek") || message["reasoning_content"].is_string(),
                        "The `reasoning_content` in the thinking mode must be passed back to the API.",
                    )?;
                    request.messages.push(assistant(message)?);
                }
                "tool" => {
                    let (id, text) = (string(message, "tool_call_id")?, content(&message["content"])?);
                    request.messages.push(Message::Result(ToolResult { id, text, failed: false }));
                }
                role => return Err(format!("messages[{position}]: unexpected role '{role}'")),
            }
        }
        Ok(())
    }

    fn reasoning(&self, answer: &Answer, _: usize) -> Option<Value> {
        answer.reasoning.as_ref().filter(|text| !text.is_empty()).map(|text| json!({reasoning_field(answer): text}))
    }

    fn events(&self, request: &Request, answer: &Answer, serial: usize) -> Vec<String> {
        let chunk = |choices: Value, usage: Value| {
            let (id, object, model) = (format!("chatcmpl-{serial}"), "chat.completion.chunk", &request.model);
            format!(
                "data: {}\n\n",
                json!({"id": id, "object": object, "model": model, "choices": choices, "usage": usage})
            )
        };
        let choice = |delta: Value, finish: Option<&str>| {
            chunk(json!([{"index": 0, "delta": delta, "finish_reason": finish}]), Value::Null)
        };
        let finish = match answer.calls.is_empty() || answer.has(Quirk::FinishWithStop) {
            _ if answer.cut_by_limit => "length",
            true => "stop",
            false => "tool_calls",
        };
        let mut events: Vec<_> = deltas(answer).into_iter().map(|delta| choice(delta, None)).collect();
        events.push(choice(json!({}), Some(finish)));
        if let Some(usage) = answer.usage.filter(|_| request.raw["stream_options"]["include_usage"] == true) {
            let usage = json!({
                "prompt_tokens": usage.input,
                "completion_tokens": usage.output,
                "prompt_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
            });
            events.push(chunk(json!([]), usage));
        }
        events.push("data: [DONE]\n\n".into());
        events
    }

    fn error_event(&self, body: Value) -> String {
        format!("data: {body}\n\n")
    }
}

fn reasoning_field(answer: &Answer) -> &'static str {
    if answer.has(Quirk::ReasoningField) { "reasoning" } else { "reasoning_content" }
}

fn assistant(message: &Value) -> Result<Message, String> {
    let mut calls = Vec::new();
    for call in items(message, "tool_calls")? {
        require(call["type"] == "function", "a tool call's 'type' must be 'function'")?;
        let (name, arguments) = (string(&call["function"], "name")?, string(&call["function"], "arguments")?);
        let parses = serde_json::from_str::<Value>(&arguments).is_ok_and(|arguments| arguments.is_object());
        require(parses, "Failed to parse tool call arguments as JSON")?;
        calls.push(Call { id: string(call, "id")?, name, arguments });
    }
    let text = if message["content"].is_null() { String::new() } else { content(&message["content"])? };
    require(!text.is_empty() || !calls.is_empty(), "Invalid assistant message: content or tool_calls must be set")?;
    let reasoning = ["reasoning_content", "reasoning"]
        .into_iter()
        .find_map(|field| message[field].as_str().filter(|text| !text.is_empty()).map(|text| json!({field: text})));
    Ok(Message::Assistant { text, calls, reasoning })
}

fn deltas(answer: &Answer) -> Vec<Value> {
    let mut deltas = vec![json!({"role": "assistant", "content": null})];
    let reasoning = fragments(answer.reasoning.as_deref().unwrap_or_default());
    deltas.extend(reasoning.iter().map(|piece| json!({"content": null, reasoning_field(answer): piece})));
    deltas.extend(fragments(&answer.text).iter().map(|piece| json!({"content": piece})));
    for (position, call) in answer.calls.iter().enumerate() {
        let mut opening = json!({"type": "function", "function": {"name": call.name, "arguments": ""}});
        if !call.id.is_empty() {
            opening["id"] = json!(call.id);
        }
        let rest = fragments(&call.arguments).into_iter().map(|piece| json!({"function": {"arguments": piece}}));
        for mut part in [opening].into_iter().chain(rest) {
            if answer.has(Quirk::SameIndex) {
                part["index"] = json!(0);
            } else if !answer.has(Quirk::NoIndex) {
                part["index"] = json!(position + usize::from(answer.has(Quirk::IndexFromOne)));
            }
            deltas.push(json!({"tool_calls": [part]}));
        }
    }
    deltas
}
