//! OpenAI Responses, with nothing stored at the provider.

use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    Call, Endpoint, Failure, Image, Tool, ToolResult,
    adapter::{Adapter, Assembler, Draft, Progress, openai_usage, string, take},
    conversation::{Body, Turn},
    replay::Replay,
    transport::{CALL_LIMIT, too_large},
};

pub struct Responses;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item<'a> {
    Message { role: &'static str, content: &'a str },
    FunctionCall { call_id: &'a str, name: &'a str, arguments: &'a str },
    FunctionCallOutput { call_id: &'a str, output: Value },
}

fn content(text: &str, images: &[Image]) -> Value {
    if images.is_empty() {
        return text.into();
    }
    let images = images.iter().map(|image| json!({"type": "input_image", "image_url": image.url(), "detail": "auto"}));
    [json!({"type": "input_text", "text": text})].into_iter().chain(images).collect()
}

impl Adapter for Responses {
    fn path(&self, _: &str) -> &'static str {
        "/responses"
    }

    fn open(&self, endpoint: &Endpoint, system: &str, tools: &[Tool], cache_key: &str) -> Body {
        // A strict tool could have no optional arguments.
        let tools = tools.iter().map(|Tool { name, description, parameters }| {
            json!({"type": "function", "name": name, "description": description, "parameters": parameters, "strict": false})
        });
        let fields = json!({
            "model": endpoint.model,
            "stream": true,
            "store": false,
            "include": ["reasoning.encrypted_content"],
            "max_output_tokens": endpoint.max_output_tokens,
            "prompt_cache_key": cache_key,
            "instructions": system,
            "tools": Value::from_iter(tools),
        });
        Body::new(endpoint, fields, "input")
    }

    fn push_input(&self, body: &mut Body, text: &str, images: &[Image]) {
        body.push(&Turn { role: "user", content: content(text, images) });
    }

    fn push_reply(&self, body: &mut Body, reply: &Replay) {
        if let Some(items) = reply.blocks.and_then(|blocks| serde_json::from_str::<Vec<&RawValue>>(blocks.get()).ok()) {
            return items.iter().for_each(|item| body.push(item));
        }
        if !reply.text.is_empty() {
            body.push(&Item::Message { role: "assistant", content: reply.text });
        }
        for call in reply.calls {
            let (name, arguments) = (call.replayed_name(), &call.replayed_arguments());
            body.push(&Item::FunctionCall { call_id: &call.id, name, arguments });
        }
    }

    fn push_results(&self, body: &mut Body, results: &[ToolResult]) {
        for ToolResult { call, text, images, .. } in results {
            body.push(&Item::FunctionCallOutput { call_id: &call.id, output: content(text, images) });
        }
    }

    fn assembler(&self) -> Box<dyn Assembler> {
        Box::<Output>::default()
    }
}

/// Items are taken whole, when they are done: only then is their encrypted content complete.
#[derive(Default)]
struct Output {
    draft: Draft,
    items: Vec<Value>,
    calls: usize,
    kept: usize,
    streamed: usize,
}

impl Assembler for Output {
    fn feed(&mut self, mut event: Value) -> Result<Progress, Failure> {
        let (item, mut response) = (take(&mut event, "item"), take(&mut event, "response"));
        match string(&event["type"]) {
            "response.output_item.done" => self.keep(item)?,
            "response.failed" => return Err(Failure::of_error(None, &response["error"])),
            kind @ ("response.completed" | "response.incomplete") => {
                if response["incomplete_details"]["reason"] == "content_filter" {
                    return Err(Failure::filtered());
                }
                if let Value::Array(output) = take(&mut response, "output") {
                    output.into_iter().skip(self.items.len()).try_for_each(|never_done| self.keep(never_done))?;
                }
                self.draft.cut = kind == "response.incomplete" || response["status"] == "incomplete";
                self.draft.usage = openai_usage(&response["usage"], "input_tokens", "output_tokens");
                return Ok(Progress::Ended);
            }
            _ => self.streamed += string(&event["delta"]).len(),
        }
        Ok(Progress::Partial)
    }

    fn size(&self) -> usize {
        self.kept.max(self.streamed)
    }

    fn finish(self: Box<Self>, settle: &mut dyn FnMut(Call) -> Call) -> Draft {
        let Self { mut draft, mut items, .. } = *self;
        // Reasoning is refused without the item that followed it.
        while items.pop_if(|item| item["type"] == "reasoning").is_some() {}
        for item in &mut items {
            if item["type"] == "function_call" {
                let [id, name, arguments] = ["call_id", "name", "arguments"].map(|field| string(&item[field]).into());
                let call = settle(Call { id, name, arguments });
                item["call_id"] = call.id.as_str().into();
                item["name"] = call.replayed_name().into();
                item["arguments"] = call.replayed_arguments().into();
                draft.calls.push(call);
            } else if item["type"] == "message" {
                let parts = item["content"].as_array().into_iter().flatten();
                draft.add_paragraph(&String::from_iter(parts.flat_map(|it| [&it["text"], &it["refusal"]]).map(string)));
            }
        }
        let plain =
            |item: &Value| item["type"] == "function_call" || (item["type"] == "message" && item["phase"].is_null());
        draft.blocks = (!draft.is_blank() && !items.iter().all(plain)).then(|| items.into());
        draft
    }
}

impl Output {
    fn keep(&mut self, item: Value) -> Result<(), Failure> {
        self.calls += usize::from(item["type"] == "function_call");
        self.kept += item.to_string().len();
        self.items.extend(Some(item).filter(Value::is_object));
        if self.calls > CALL_LIMIT { Err(too_large()) } else { Ok(()) }
    }
}
