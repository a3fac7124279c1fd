//! Anthropic Messages.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Call, Endpoint, Failure, Image, Tool, ToolResult, Usage,
    adapter::{Adapter, Assembler, Draft, Progress, string, take, tokens},
    conversation::{Body, Turn},
    replay::Replay,
    transport::{CALL_LIMIT, too_large},
};

/// The API requires a limit, and thinking counts towards it.
const DEFAULT_OUTPUT_TOKENS: u32 = 32_000;

pub struct Messages;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text { text: &'a str },
    ToolUse { id: &'a str, name: &'a str, input: Value },
    ToolResult { tool_use_id: &'a str, content: Value, is_error: bool },
}

fn image_block(image: &Image) -> Value {
    json!({"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64}})
}

impl Adapter for Messages {
    /// Anthropic's clients take a base without `/v1`, and OpenAI's with it.
    fn path(&self, base: &str) -> &'static str {
        if base.ends_with("/v1") { "/messages" } else { "/v1/messages" }
    }

    fn key_header(&self) -> (&'static str, &'static str) {
        ("x-api-key", "")
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("anthropic-version", "2023-06-01")]
    }

    /// `thinking` is left to the model's default, since no one setting suits both old and new models.
    fn open(&self, endpoint: &Endpoint, system: &str, tools: &[Tool], _: &str) -> Body {
        let tools = tools.iter().map(|Tool { name, description, parameters }| {
            json!({"name": name, "description": description, "input_schema": parameters})
        });
        // The mark on the system prompt serves all sessions of a role. The one at the top moves with the conversation.
        let cache = json!({"type": "ephemeral"});
        let fields = json!({
            "model": endpoint.model,
            "stream": true,
            "max_tokens": endpoint.max_output_tokens.unwrap_or(DEFAULT_OUTPUT_TOKENS),
            "cache_control": cache,
            "system": [{"type": "text", "text": system, "cache_control": cache}],
            "tools": Value::from_iter(tools),
        });
        Body::new(endpoint, fields, "messages")
    }

    fn push_input(&self, body: &mut Body, text: &str, images: &[Image]) {
        body.push_user_block(&Block::Text { text });
        images.iter().for_each(|image| body.push_user_block(&image_block(image)));
    }

    fn push_reply(&self, body: &mut Body, reply: &Replay) {
        if let Some(content) = reply.blocks {
            return body.push(&Turn { role: "assistant", content });
        }
        let text = (!reply.text.is_empty()).then_some(Block::Text { text: reply.text });
        let calls = reply.calls.iter().map(|call| Block::ToolUse {
            id: &call.id,
            name: call.replayed_name(),
            input: call.replayed_input(),
        });
        body.push(&Turn { role: "assistant", content: Vec::from_iter(text.into_iter().chain(calls)) });
    }

    fn push_results(&self, body: &mut Body, results: &[ToolResult]) {
        for &ToolResult { call, text, images, failed } in results {
            let content = match images {
                [] => text.into(),
                _ => [json!(Block::Text { text })].into_iter().chain(images.iter().map(image_block)).collect(),
            };
            body.push_user_block(&Block::ToolResult { tool_use_id: &call.id, content, is_error: failed });
        }
    }

    fn assembler(&self) -> Box<dyn Assembler> {
        Box::<Message>::default()
    }
}

#[derive(Default)]
struct Message {
    draft: Draft,
    /// By index: each block, and the JSON of its input so far.
    blocks: BTreeMap<u64, (Value, String)>,
    uncached_input: u64,
    calls: usize,
    size: usize,
}

impl Assembler for Message {
    fn feed(&mut self, mut event: Value) -> Result<Progress, Failure> {
        let (index, block) = (event["index"].as_u64().unwrap_or(0), take(&mut event, "content_block"));
        match string(&event["type"]) {
            "message_start" => self.count(&event["message"]["usage"]),
            "content_block_start" if block.is_object() => {
                self.size += block.to_string().len();
                self.calls += usize::from(block["type"] == "tool_use");
                self.blocks.insert(index, (block, String::new()));
            }
            "content_block_delta" => self.extend(index, &event["delta"])?,
            "message_delta" => {
                self.count(&event["usage"]);
                match string(&event["delta"]["stop_reason"]) {
                    "" => return Ok(Progress::Partial),
                    "refusal" => return Err(Failure::filtered()),
                    reason => self.draft.cut = matches!(reason, "max_tokens" | "model_context_window_exceeded"),
                }
                return Ok(Progress::Whole);
            }
            "message_stop" => return Ok(Progress::Ended),
            _ => {}
        }
        if self.calls > CALL_LIMIT { Err(too_large()) } else { Ok(Progress::Partial) }
    }

    fn size(&self) -> usize {
        self.size
    }

    fn finish(self: Box<Self>, settle: &mut dyn FnMut(Call) -> Call) -> Draft {
        let mut draft = self.draft;
        let mut blocks = Vec::new();
        for (mut block, mut arguments) in self.blocks.into_values() {
            match string(&block["type"]) {
                "text" if string(&block["text"]).trim().is_empty() => continue,
                "text" => draft.add_paragraph(string(&block["text"])),
                "tool_use" => {
                    if arguments.is_empty() && block["input"].as_object().is_some_and(|input| !input.is_empty()) {
                        arguments = block["input"].to_string();
                    }
                    let [id, name] = ["id", "name"].map(|field| string(&block[field]).into());
                    let call = settle(Call { id, name, arguments });
                    block["id"] = call.id.as_str().into();
                    block["name"] = call.replayed_name().into();
                    block["input"] = call.replayed_input();
                    draft.calls.push(call);
                }
                _ => {}
            }
            blocks.push(block);
        }
        // A message may not end in thinking, which is also where one that was cut before its signature stands.
        while blocks.pop_if(|block| string(&block["type"]).ends_with("thinking")).is_some() {}
        let plain = blocks.iter().all(|block| block["type"] == "text" || block["type"] == "tool_use");
        draft.blocks = (!draft.is_blank() && !plain).then(|| blocks.into());
        draft
    }
}

impl Message {
    fn extend(&mut self, index: u64, delta: &Value) -> Result<(), Failure> {
        let Some((block, arguments)) = self.blocks.get_mut(&index) else {
            return Err(Failure::broken("the model server went on with a block that it never began"));
        };
        for field in ["text", "thinking", "signature", "partial_json"] {
            let Some(piece) = delta[field].as_str() else { continue };
            self.size += piece.len();
            if field == "partial_json" {
                arguments.push_str(piece);
            } else if let Value::String(whole) = &mut block[field] {
                whole.push_str(piece);
            } else {
                block[field] = piece.into();
            }
        }
        Ok(())
    }

    /// Counts are cumulative, any may be absent, and `input_tokens` leaves out the cached ones.
    fn count(&mut self, reported: &Value) {
        let Usage { input, cache_read, cache_write, output } = &mut self.draft.usage;
        for (count, field) in [
            (&mut self.uncached_input, "input_tokens"),
            (&mut *cache_read, "cache_read_input_tokens"),
            (&mut *cache_write, "cache_creation_input_tokens"),
            (output, "output_tokens"),
        ] {
            if reported[field].is_u64() {
                *count = tokens(&reported[field]);
            }
        }
        *input = self.uncached_input + *cache_read + *cache_write;
    }
}
