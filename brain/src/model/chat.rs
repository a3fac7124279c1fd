//! Chat Completions, as OpenAI, DeepSeek, vLLM, llama.cpp and Ollama speak it.

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};

use super::{
    Call, Endpoint, Failure, FailureKind, Image, Tool, ToolResult,
    adapter::{Adapter, Assembler, Draft, Progress, openai_usage, string},
    conversation::{Body, Turn},
    replay::Replay,
    transport::{CALL_LIMIT, too_large},
};

pub struct Chat;

#[derive(Serialize)]
struct AssistantMessage<'a> {
    role: &'static str,
    content: &'a str,
    #[serde(flatten)]
    reasoning: Reasoning<&'a RawValue>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Value>,
}

/// It goes back under the name that it came by.
#[derive(Default, Serialize, Deserialize)]
struct Reasoning<T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<T>,
}

#[derive(Serialize)]
struct ToolMessage<'a> {
    role: &'static str,
    tool_call_id: &'a str,
    content: &'a str,
}

impl Adapter for Chat {
    fn path(&self, _: &str) -> &'static str {
        "/chat/completions"
    }

    fn binds_blocks(&self) -> bool {
        false
    }

    fn open(&self, endpoint: &Endpoint, system: &str, tools: &[Tool], cache_key: &str) -> Body {
        let tools = tools.iter().map(|Tool { name, description, parameters }| {
            json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}})
        });
        // OpenAI's reasoning models refuse `max_tokens`, and some other servers know nothing newer.
        let host = endpoint.url.host_str().unwrap_or_default();
        let openai = host.ends_with(".openai.com") || host.ends_with(".openai.azure.com");
        let limit = if openai { "max_completion_tokens" } else { "max_tokens" };
        let fields = json!({
            "model": endpoint.model,
            "stream": true,
            "stream_options": {"include_usage": true},
            limit: endpoint.max_output_tokens,
            "prompt_cache_key": openai.then_some(cache_key),
            "tools": Value::from_iter(tools),
        });
        let mut body = Body::new(endpoint, fields, "messages");
        body.push(&Turn { role: "system", content: system });
        body
    }

    fn push_input(&self, body: &mut Body, text: &str, images: &[Image]) {
        if images.is_empty() {
            return body.push(&Turn { role: "user", content: text });
        }
        let images = images.iter().map(|image| json!({"type": "image_url", "image_url": {"url": image.url()}}));
        let content = Vec::from_iter([json!({"type": "text", "text": text})].into_iter().chain(images));
        body.push(&Turn { role: "user", content });
    }

    fn push_reply(&self, body: &mut Body, reply: &Replay) {
        let stored = reply.blocks.and_then(|blocks| serde_json::from_str(blocks.get()).ok());
        let mut reasoning = stored.unwrap_or(Reasoning { reasoning_content: None, reasoning: None });
        if reply.reasoning_required && reasoning.reasoning.is_none() {
            reasoning.reasoning_content.get_or_insert_with(|| serde_json::from_str(r#""""#).expect("an empty string"));
        }
        let tool_calls = reply.calls.iter().map(|call| {
            let function = json!({"name": call.replayed_name(), "arguments": call.replayed_arguments()});
            json!({"id": call.id, "type": "function", "function": function})
        });
        let tool_calls = tool_calls.collect();
        body.push(&AssistantMessage { role: "assistant", content: reply.text, reasoning, tool_calls });
    }

    /// A tool's message holds only text, so its pictures follow the last of them.
    fn push_results(&self, body: &mut Body, results: &[ToolResult]) {
        for result in results {
            body.push(&ToolMessage { role: "tool", tool_call_id: &result.call.id, content: result.text });
        }
        for result in results.iter().filter(|result| !result.images.is_empty()) {
            self.push_input(body, &format!("Part of the result of {}:", result.call.id), result.images);
        }
    }

    fn assembler(&self) -> Box<dyn Assembler> {
        Box::<Completion>::default()
    }
}

#[derive(Default)]
struct Completion {
    draft: Draft,
    reasoning: Reasoning<String>,
    /// Each with the index that it came under.
    calls: Vec<(Option<u64>, Call)>,
    size: usize,
}

impl Assembler for Completion {
    fn feed(&mut self, chunk: Value) -> Result<Progress, Failure> {
        if chunk["usage"].is_object() {
            self.draft.usage = openai_usage(&chunk["usage"], "prompt_tokens", "completion_tokens");
        }
        let choice = &chunk["choices"][0];
        let delta = &choice["delta"];
        for piece in [string(&delta["content"]), string(&delta["refusal"])] {
            self.draft.text.push_str(piece);
            self.size += piece.len();
        }
        let Reasoning { reasoning_content, reasoning } = &mut self.reasoning;
        for (whole, field) in [(reasoning_content, "reasoning_content"), (reasoning, "reasoning")] {
            if let Some(piece) = delta[field].as_str() {
                whole.get_or_insert_default().push_str(piece);
                self.size += piece.len();
            }
        }
        for part in delta["tool_calls"].as_array().into_iter().flatten() {
            self.add_to_calls(part)?;
        }
        match string(&choice["finish_reason"]) {
            "" => Ok(Progress::Partial),
            "content_filter" => Err(Failure::filtered()),
            "insufficient_system_resource" => {
                Err(Failure::new(FailureKind::Busy, "the model server ran out of capacity during the reply"))
            }
            "abort" | "error" => Err(Failure::broken("the model server gave up during the reply")),
            reason => {
                self.draft.cut = reason == "length";
                Ok(Progress::Whole)
            }
        }
    }

    fn done_mark(&self) -> Progress {
        Progress::Ended
    }

    fn size(&self) -> usize {
        self.size
    }

    fn finish(self: Box<Self>, settle: &mut dyn FnMut(Call) -> Call) -> Draft {
        let mut reasoning = self.reasoning;
        // An empty `reasoning_content` stays: a server that sends it wants it back.
        reasoning.reasoning.take_if(|text| text.is_empty());
        let blocks = (reasoning.reasoning_content.is_some() || reasoning.reasoning.is_some()).then(|| json!(reasoning));
        Draft { calls: self.calls.into_iter().map(|(_, call)| settle(call)).collect(), blocks, ..self.draft }
    }
}

impl Completion {
    fn add_to_calls(&mut self, part: &Value) -> Result<(), Failure> {
        let arguments = match &part["function"]["arguments"] {
            Value::Null => String::new(),
            Value::String(piece) => piece.clone(),
            parsed => parsed.to_string(),
        };
        let piece = Call { id: string(&part["id"]).into(), name: string(&part["function"]["name"]).into(), arguments };
        if piece.id.is_empty() && piece.name.is_empty() && piece.arguments.is_empty() {
            return Ok(());
        }
        let index = part["index"].as_u64();
        self.size += piece.arguments.len();
        let under_index = |(its_index, _): &(Option<u64>, Call)| index.is_none() || *its_index == index;
        let by_id = self.calls.iter().rposition(|it| under_index(it) && !piece.id.is_empty() && it.1.id == piece.id);
        match by_id.or_else(|| self.calls.iter().rposition(under_index)) {
            Some(position) if !begins_another(&self.calls[position].1, &piece) => {
                let call = &mut self.calls[position].1;
                call.arguments.push_str(&piece.arguments);
                for (field, value) in [(&mut call.id, piece.id), (&mut call.name, piece.name)] {
                    if field.is_empty() {
                        self.size += value.len();
                        *field = value;
                    }
                }
            }
            _ if self.calls.len() == CALL_LIMIT => return Err(too_large()),
            _ => {
                self.size += piece.id.len() + piece.name.len();
                self.calls.push((index, piece));
            }
        }
        Ok(())
    }
}

/// Some servers give every call the same index or none, and some repeat the id and the name in every piece.
fn begins_another(call: &Call, piece: &Call) -> bool {
    if piece.name.is_empty() || call.name.is_empty() {
        return false;
    }
    let opens = piece.arguments.starts_with('{') || (piece.arguments.is_empty() && piece.id.is_empty());
    let closed = || call.arguments.ends_with('}') && serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok();
    piece.name != call.name || (!piece.id.is_empty() && piece.id != call.id) || (opens && closed())
}
