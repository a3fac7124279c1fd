//! OpenAI Responses, with nothing stored on the server.

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::{
    Answer, Call, Message, Request, ToolResult,
    dialect::{Dialect, content, fragments, items, named_event, require, string, tool_name},
};

pub struct Responses;

impl Dialect for Responses {
    fn read(&self, _: &HeaderMap, request: &mut Request) -> Result<(), String> {
        require(request.raw["store"] == false, "'store' must be false: this organization retains no data")?;
        request.system = request.raw["instructions"].as_str().unwrap_or_default().into();
        for tool in items(&request.raw, "tools")? {
            require(tool["type"] == "function", "a tool's 'type' must be 'function'")?;
            request.tools.push(tool_name(tool, "parameters")?);
        }
        let from_model = |item: &Value| item["role"] != "user" && item["type"] != "function_call_output";
        for group in items(&request.raw, "input")?.chunk_by(|one, next| from_model(one) && from_model(next)) {
            let item = &group[0];
            request.messages.push(if from_model(item) {
                assistant(group)?
            } else if item["role"] == "user" {
                Message::User(message_text(item, "input_text")?)
            } else {
                let (id, text) = (string(item, "call_id")?, content(&item["output"])?);
                Message::Result(ToolResult { id, text, failed: false })
            });
        }
        Ok(())
    }

    fn reasoning(&self, answer: &Answer, serial: usize) -> Option<Value> {
        Some(json!({
            "id": format!("rs_{serial}"),
            "type": "reasoning",
            "summary": [{"type": "summary_text", "text": answer.reasoning.as_ref()?}],
            "encrypted_content": format!("gAAAA-sealed-{serial}-whole"),
        }))
    }

    fn events(&self, request: &Request, answer: &Answer, serial: usize) -> Vec<String> {
        let output = output(request, answer, serial);
        let mut response =
            json!({"id": format!("resp_{serial}"), "status": "in_progress", "error": null, "output": []});
        let mut events = vec![json!({"type": "response.created", "response": response})];
        for (index, item) in output.iter().enumerate() {
            let (kind, whole, field, start) = match item["type"].as_str() {
                Some("reasoning") => {
                    ("reasoning_summary_text", &item["summary"][0]["text"], "encrypted_content", json!("gAAAA-"))
                }
                Some("message") => ("output_text", &item["content"][0]["text"], "content", json!([])),
                _ => ("function_call_arguments", &item["arguments"], "arguments", json!("")),
            };
            let mut partial = item.clone();
            partial[field] = start;
            events.push(json!({"type": "response.output_item.added", "output_index": index, "item": partial}));
            events.extend(fragments(whole.as_str().unwrap_or_default()).iter().map(|piece| {
                let kind = format!("response.{kind}.delta");
                json!({"type": kind, "output_index": index, "item_id": item["id"], "delta": piece})
            }));
            events.push(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
        }
        let status = if answer.cut_by_limit { "incomplete" } else { "completed" };
        response["status"] = json!(status);
        response["output"] = json!(output);
        response["incomplete_details"] = json!(answer.cut_by_limit.then(|| json!({"reason": "max_output_tokens"})));
        response["usage"] = json!(answer.usage.map(|usage| json!({
            "input_tokens": usage.input,
            "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
            "output_tokens": usage.output,
        })));
        events.push(json!({"type": format!("response.{status}"), "response": response}));
        events.iter().map(named_event).collect()
    }

    fn error_event(&self, body: Value) -> String {
        let error = json!({"code": body["error"]["code"], "message": body["error"]["message"]});
        named_event(&json!({"type": "response.failed", "response": {"status": "failed", "error": error}}))
    }
}

fn output(request: &Request, answer: &Answer, serial: usize) -> Vec<Value> {
    let mut output = Vec::from_iter(Responses.reasoning(answer, serial));
    if request.raw["include"] != json!(["reasoning.encrypted_content"]) {
        output.iter_mut().for_each(|reasoning| reasoning["encrypted_content"] = Value::Null);
    }
    if !answer.text.is_empty() {
        let mut message = json!({
            "id": format!("msg_{serial}"),
            "type": "message",
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "output_text", "text": answer.text, "annotations": []}],
        });
        if answer.reasoning.is_some() {
            message["phase"] = json!(if answer.calls.is_empty() { "final_answer" } else { "commentary" });
        }
        output.push(message);
    }
    output.extend(answer.calls.iter().enumerate().map(|(position, call)| {
        json!({
            "id": format!("fc_{serial}_{position}"),
            "type": "function_call",
            "status": "completed",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments,
        })
    }));
    output
}

fn message_text(message: &Value, part_type: &str) -> Result<String, String> {
    let mut parts = message["content"].as_array().into_iter().flatten();
    require(parts.all(|part| part["type"] == part_type), &format!("this role's parts must be '{part_type}'"))?;
    content(&message["content"])
}

fn assistant(group: &[Value]) -> Result<Message, String> {
    let (mut text, mut calls, mut reasoning) = (String::new(), Vec::new(), None);
    for (position, item) in group.iter().enumerate() {
        match item["type"].as_str().unwrap_or("message") {
            "reasoning" => {
                require(
                    item["encrypted_content"].is_string(),
                    "Item not found. Items are not persisted when `store` is set to false.",
                )?;
                require(
                    position == 0 && group.get(1).is_some_and(|next| next["id"].is_string()),
                    "Item of type 'reasoning' was provided without its required following item.",
                )?;
                reasoning = Some(item.clone());
            }
            "message" if item["role"] == "assistant" => {
                require(reasoning.is_none() || item["phase"].is_string(), "an assistant message lost its 'phase'")?;
                text += &message_text(item, "output_text")?;
            }
            "function_call" => {
                let (id, name) = (string(item, "call_id")?, string(item, "name")?);
                calls.push(Call { id, name, arguments: string(item, "arguments")? });
            }
            _ => return Err(format!("unexpected input item {item}")),
        }
    }
    Ok(Message::Assistant { text, calls, reasoning })
}
