//! The next request, kept as the bytes that will be sent.

use std::{borrow::Cow, collections::HashSet, sync::Arc};

use bytes::Bytes;
use serde::Serialize;
use serde_json::{Value, value::to_raw_value};
use sha2::{Digest, Sha256};

use super::{
    Blocks, Call, Endpoint, Image, Reply, Tool, ToolResult, Usage,
    adapter::{Adapter, Assembler},
    replay::{self, Replay},
};
use crate::text::Text;

const BYTES_PER_TOKEN: usize = 4;
/// For code and logs, which are denser than prose.
pub const FEWEST_BYTES_PER_TOKEN: usize = 3;
/// Past 20 pictures Anthropic takes only small ones, and no request may pass 32 MB.
const MOST_IMAGES: usize = 20;
const MOST_IMAGE_BYTES: usize = 24 << 20;
/// Providers scale a picture down to about this many tokens, whatever its size in bytes.
const IMAGE_TOKENS: usize = 2000;

/// The next request. Each message is serialised once, when it is added.
pub struct Conversation {
    adapter: &'static dyn Adapter,
    body: Body,
    origin: String,
    call_ids: HashSet<String>,
    reasoning_required: bool,
    output_limit: Option<u32>,
    takes_images: bool,
    images: usize,
    image_bytes: usize,
    /// The tokens up to the end of the last reply as the provider counted them, and the size at that point.
    measured: (u64, usize),
}

impl Conversation {
    pub(super) fn new(endpoint: &Endpoint, system: &str, tools: &[Tool], cache_key: &str) -> Self {
        let adapter = endpoint.api.adapter();
        Self {
            adapter,
            body: adapter.open(endpoint, system, tools, cache_key),
            origin: origin(endpoint, system, tools),
            call_ids: HashSet::new(),
            reasoning_required: endpoint.is_deepseek(),
            output_limit: endpoint.max_output_tokens,
            takes_images: endpoint.takes_images,
            images: 0,
            image_bytes: 0,
            measured: (0, 0),
        }
    }

    /// A user message. It may follow another, or results.
    pub fn push_input(&mut self, text: &str, images: &[Image]) {
        let (text, images) = self.admit(replay::or_if_blank(text, "(empty)"), images);
        self.adapter.push_input(&mut self.body, &text, images);
    }

    fn admit<'a>(&mut self, text: &'a str, images: &'a [Image]) -> (Cow<'a, str>, &'a [Image]) {
        if !self.takes_images && !images.is_empty() {
            return (format!("{text}\n[{} image(s) left out: this model takes none]", images.len()).into(), &[]);
        }
        self.images += images.len();
        self.image_bytes += images.iter().map(|image| image.base64.len()).sum::<usize>();
        (text.into(), images)
    }

    pub fn push_reply(&mut self, reply: &Reply) {
        self.call_ids.extend(reply.calls.iter().map(|call| call.id.clone()));
        let blocks = reply.blocks.as_ref().filter(|blocks| blocks.origin == self.origin).map(|blocks| &*blocks.raw);
        let text = replay::or_if_blank(&reply.text, if reply.calls.is_empty() { "(no reply)" } else { "" });
        let replay = Replay { text, calls: &reply.calls, blocks, reasoning_required: self.reasoning_required };
        self.adapter.push_reply(&mut self.body, &replay);
        // No token is shorter than a byte, whatever a gateway reports.
        self.measured = ((reply.usage.input + reply.usage.output).min(self.bytes() as u64), self.bytes());
    }

    /// One result for each call of the last reply, in the calls' order.
    pub fn push_results(&mut self, results: &[ToolResult]) {
        let admitted = results.iter().map(|it| self.admit(replay::or_if_blank(it.text, "(no output)"), it.images));
        let admitted = Vec::from_iter(admitted);
        let results = results.iter().zip(&admitted).map(|(it, (text, images))| ToolResult { text, images, ..*it });
        self.adapter.push_results(&mut self.body, &Vec::from_iter(results));
    }

    /// The size of the request, with each picture counted as text of as many tokens.
    pub fn bytes(&self) -> usize {
        self.body.json.0.len() - self.image_bytes + self.images * IMAGE_TOKENS * BYTES_PER_TOKEN
    }

    /// What the provider last counted, and a high estimate of what has come since.
    pub fn tokens(&self) -> u64 {
        let (tokens, bytes) = self.measured;
        tokens + ((self.bytes() - bytes) / FEWEST_BYTES_PER_TOKEN) as u64
    }

    pub fn has_images(&self) -> bool {
        self.images > 0
    }

    pub fn has_too_many_images(&self) -> bool {
        self.images > MOST_IMAGES || self.image_bytes > MOST_IMAGE_BYTES
    }

    /// Shares the buffer and copies nothing.
    pub(super) fn request(&self) -> Bytes {
        Bytes::from_owner(self.body.json.clone())
    }

    pub(super) fn assembler(&self) -> Box<dyn Assembler> {
        self.adapter.assembler()
    }

    /// Makes what was assembled fit to store and to push.
    pub(super) fn reply(&self, assembler: Box<dyn Assembler>) -> Reply {
        let clean = |text: String| String::from(Text::from(text));
        let size = assembler.size();
        let mut new_ids = HashSet::new();
        let mut draft = assembler.finish(&mut |Call { mut id, name, arguments }| {
            if !replay::is_portable_id(&id) || self.call_ids.contains(&id) || !new_ids.insert(id.clone()) {
                id = format!("call_{:016x}", fastrand::u64(..));
            }
            Call { id, name: clean(name), arguments: clean(arguments) }
        });
        // llama.cpp reports a Response as completed even when the limit ended it.
        let cut = draft.cut || self.output_limit.is_some_and(|limit| draft.usage.output >= limit.into());
        // No arguments mean an empty object, unless the limit came before they began.
        let whole = draft.calls.len().saturating_sub(cut.into());
        for call in draft.calls[..whole].iter_mut().filter(|call| call.arguments.trim().is_empty()) {
            call.arguments = "{}".into();
        }
        let or_estimate = |count, bytes: usize| if count > 0 { count } else { bytes.div_ceil(BYTES_PER_TOKEN) as u64 };
        let (input, output) = (or_estimate(draft.usage.input, self.bytes()), or_estimate(draft.usage.output, size));
        let blocks = draft
            .blocks
            .map(|raw| Blocks { origin: self.origin.clone(), raw: to_raw_value(&raw).expect("a value serialises") });
        let usage = Usage { input, output, ..draft.usage };
        Reply { text: clean(draft.text), calls: draft.calls, blocks, cut, usage }
    }
}

fn origin(endpoint: &Endpoint, system: &str, tools: &[Tool]) -> String {
    let name = format!("{:?} {}", endpoint.api, endpoint.model);
    if !endpoint.api.adapter().binds_blocks() || endpoint.is_deepseek() {
        return name;
    }
    // The end of the key stands for the account. It is too little to help anyone who reads the log guess the key.
    let account: String = endpoint.key.iter().flat_map(|key| key.trim().chars().rev().take(4)).collect();
    let tools: Vec<_> = tools.iter().map(|tool| (&tool.name, &tool.description, &tool.parameters)).collect();
    let binding = serde_json::to_vec(&(account, system, tools)).expect("strings and values serialise");
    format!("{name} {}", hex::encode(&Sha256::digest(binding)[..8]))
}

/// A JSON object whose last field is the list of messages. It is whole after every push.
pub struct Body {
    json: Shared,
    /// The last message was made by `push_user_block`.
    takes_user_blocks: bool,
}

#[derive(Clone)]
struct Shared(Arc<Vec<u8>>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Body {
    /// Lays the endpoint's extra fields over `fields`, and leaves out what is then null or an empty list.
    pub fn new(endpoint: &Endpoint, mut fields: Value, list: &str) -> Self {
        let fields = fields.as_object_mut().expect("every adapter gives an object");
        fields.extend(endpoint.extra.clone());
        fields.retain(|name, value| name != list && !value.is_null() && !value.as_array().is_some_and(Vec::is_empty));
        fields.insert(list.into(), Value::Array(Vec::new()));
        let json = serde_json::to_vec(fields).expect("a value serialises");
        Self { json: Shared(Arc::new(json)), takes_user_blocks: false }
    }

    pub fn push(&mut self, message: &impl Serialize) {
        self.insert_before("]}", message);
        self.takes_user_blocks = false;
    }

    /// Adds to the content of the last message if that is the user's, and else begins one.
    pub fn push_user_block(&mut self, block: &impl Serialize) {
        if !self.takes_user_blocks {
            self.push(&Turn { role: "user", content: [(); 0] });
        }
        self.insert_before("]}]}", block);
        self.takes_user_blocks = true;
    }

    fn insert_before(&mut self, closing: &str, item: &impl Serialize) {
        // This copies only while an abandoned request still holds the buffer.
        let json = Arc::make_mut(&mut self.json.0);
        json.truncate(json.len() - closing.len());
        if json.last() != Some(&b'[') {
            json.push(b',');
        }
        serde_json::to_writer(&mut *json, item).expect("messages serialise");
        json.extend_from_slice(closing.as_bytes());
    }
}

/// A message in the form that all three APIs share.
#[derive(Serialize)]
pub struct Turn<T> {
    pub role: &'static str,
    pub content: T,
}
