mod failures;
mod requests;
mod streams;

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use serde_json::{Value, json};

use super::*;

const APIS: [Api; 3] = [Api::Chat, Api::Responses, Api::Messages];

fn endpoint(api: Api) -> Endpoint {
    let minute = Duration::from_secs(60);
    Endpoint {
        api,
        url: "http://127.0.0.1/v1".parse().unwrap(),
        key: Some("sk-secret-1234".into()),
        model: "model".into(),
        max_output_tokens: None,
        extra: Default::default(),
        takes_images: true,
        window: 200_000,
        fallback: None,
        deadlines: Deadlines { first_byte: minute, silence: minute, total: minute },
    }
}

fn begin(endpoint: &Endpoint, system: &str) -> Conversation {
    let tool = Tool { name: "bash".into(), description: "Runs it.".into(), parameters: json!({"type": "object"}) };
    let mut conversation = Conversation::new(endpoint, system, &[tool], "ses_1");
    conversation.push_input("Go.", &[]);
    conversation
}

fn conversation(api: Api) -> Conversation {
    begin(&endpoint(api), "Be brief.")
}

fn sent(conversation: &Conversation) -> Value {
    serde_json::from_slice(&conversation.request()).unwrap()
}

fn wire(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

fn read_chunks(conversation: &Conversation, chunks: impl IntoIterator<Item = Bytes>) -> Result<Reply, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(transport::read_reply(stream::iter(chunks.into_iter().map(Ok)), conversation))
}

fn read(conversation: &Conversation, events: &[Value]) -> Result<Reply, Failure> {
    read_chunks(conversation, [wire(events).into()])
}

fn chat_delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn chat_finish(reason: &str) -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": reason}]})
}

/// What a model says, to be streamed on any API.
#[derive(Clone, Debug, Default)]
struct Said {
    reasoning: Option<String>,
    text: String,
    calls: Vec<Call>,
    cut: bool,
}

impl Said {
    fn calling(calls: &[(&str, &str, &str)]) -> Self {
        let call = |&(id, name, arguments): &(&str, &str, &str)| Call {
            id: id.into(),
            name: name.into(),
            arguments: arguments.into(),
        };
        Self { calls: calls.iter().map(call).collect(), ..Self::default() }
    }

    fn thinking(self) -> Self {
        Self { reasoning: Some("hmm".into()), ..self }
    }

    /// Every string comes in pieces of `step` characters. The usage is always 100 in, 60 read, 30 written, 7 out.
    fn events(&self, api: Api, step: usize) -> Vec<Value> {
        let pieces = |text: &str| Vec::from_iter(Vec::from_iter(text.chars()).chunks(step).map(String::from_iter));
        match api {
            Api::Chat => self.chat(pieces),
            Api::Responses => self.responses(),
            Api::Messages => self.messages(pieces),
        }
    }

    fn chat(&self, pieces: impl Fn(&str) -> Vec<String>) -> Vec<Value> {
        let reasoning = self.reasoning.iter().flat_map(|text| pieces(text));
        let mut deltas = Vec::from_iter(reasoning.map(|piece| json!({"reasoning_content": piece})));
        deltas.extend(pieces(&self.text).iter().map(|piece| json!({"content": piece})));
        for (index, call) in self.calls.iter().enumerate() {
            deltas.push(json!({"tool_calls": [{"index": index, "id": call.id, "function": {"name": call.name}}]}));
            let part = |piece| json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]});
            deltas.extend(pieces(&call.arguments).into_iter().map(part));
        }
        let details = json!({"cached_tokens": 60, "cache_write_tokens": 30});
        let usage = json!({"prompt_tokens": 100, "prompt_tokens_details": details, "completion_tokens": 7});
        let end = [chat_finish(if self.cut { "length" } else { "stop" }), json!({"choices": [], "usage": usage})];
        deltas.into_iter().map(chat_delta).chain(end).collect()
    }

    fn responses(&self) -> Vec<Value> {
        let reasoning = self.reasoning.iter().map(|it| json!({"type": "reasoning", "encrypted_content": it}));
        let message = json!({"type": "message", "content": [{"type": "output_text", "text": self.text}]});
        let calls = self.calls.iter().map(|Call { id, name, arguments }| {
            json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments})
        });
        let items = reasoning.chain((!self.text.is_empty()).then_some(message)).chain(calls);
        let details = json!({"cached_tokens": 60, "cache_write_tokens": 30});
        let usage = json!({"input_tokens": 100, "input_tokens_details": details, "output_tokens": 7});
        let end = if self.cut { "response.incomplete" } else { "response.completed" };
        let done = items.map(|item| json!({"type": "response.output_item.done", "item": item}));
        done.chain([json!({"type": end, "response": {"error": null, "usage": usage}})]).collect()
    }

    fn messages(&self, pieces: impl Fn(&str) -> Vec<String>) -> Vec<Value> {
        let thinking = self.reasoning.iter().map(|it| (json!({"type": "thinking", "signature": "Eq"}), "thinking", it));
        let calls = self.calls.iter().map(|Call { id, name, arguments }| {
            (json!({"type": "tool_use", "id": id, "name": name, "input": {}}), "partial_json", arguments)
        });
        let blocks = thinking.chain([(json!({"type": "text", "text": ""}), "text", &self.text)]).chain(calls);
        let usage = json!({"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30});
        let mut events = vec![json!({"type": "message_start", "message": {"usage": usage}}), json!({"type": "ping"})];
        for (index, (block, field, whole)) in blocks.enumerate() {
            events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
            let delta = |piece| json!({"type": "content_block_delta", "index": index, "delta": {field: piece}});
            events.extend(pieces(whole).into_iter().map(delta));
        }
        let stop = json!({"stop_reason": if self.cut { "max_tokens" } else { "end_turn" }});
        events
            .push(json!({"type": "message_delta", "delta": stop, "usage": {"input_tokens": null, "output_tokens": 7}}));
        events.push(json!({"type": "message_stop"}));
        events
    }

    fn read(&self, conversation: &Conversation, api: Api) -> Reply {
        read(conversation, &self.events(api, 3)).unwrap()
    }
}
