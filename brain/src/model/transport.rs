//! One call over HTTP: the request, the three deadlines and the stream of events.

use std::{
    pin::pin,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use humantime::format_duration;
use reqwest::{
    Client, RequestBuilder, Response,
    header::{ACCEPT, CONTENT_TYPE, HeaderValue},
};
use serde_json::Value;
use sse_stream::SseByteStream;
use tokio::time::{Instant, timeout, timeout_at};
use url::Url;

use super::{
    Conversation, Deadlines, Endpoint, Failure, FailureKind, Reply,
    adapter::{Assembler, Progress},
};
use crate::text;

pub const REPLY_LIMIT: usize = 4 << 20;
pub const CALL_LIMIT: usize = 256;
/// The last event of a Response repeats the whole reply, escaped.
const EVENT_LIMIT: usize = 4 * REPLY_LIMIT;
const ERROR_BODY_LIMIT: usize = 64 << 10;
/// A connection is used again only if its body was read to the end, which follows the last event at once.
const END_OF_BODY: Duration = Duration::from_millis(250);

pub async fn call(http: &Client, endpoint: &Endpoint, conversation: &Conversation) -> Result<Reply, Failure> {
    let total = endpoint.deadlines.total;
    let exchange = timeout(total, exchange(request(http, endpoint)?, endpoint.deadlines, conversation)).await;
    exchange.map_err(|_| late("did not finish its reply within", total, "total"))?
}

fn request(http: &Client, endpoint: &Endpoint) -> Result<RequestBuilder, Failure> {
    let adapter = endpoint.api.adapter();
    let mut request = http.post(url(endpoint));
    for (name, value) in adapter.headers() {
        request = request.header(*name, *value);
    }
    if let Some(key) = endpoint.key.as_deref().map(str::trim).filter(|key| !key.is_empty()) {
        let (name, scheme) = adapter.key_header();
        let mut value = HeaderValue::try_from(format!("{scheme}{key}")).map_err(|_| {
            Failure::new(FailureKind::Account, "the model key holds a line break or a control character; set it again")
        })?;
        value.set_sensitive(true);
        request = request.header(name, value);
    }
    Ok(request.header(CONTENT_TYPE, "application/json").header(ACCEPT, "text/event-stream"))
}

pub fn url(endpoint: &Endpoint) -> Url {
    let base = endpoint.url.path().trim_end_matches('/');
    let path = endpoint.api.adapter().path(base);
    let mut url = endpoint.url.clone();
    url.set_path(&format!("{}{path}", base.strip_suffix(path).unwrap_or(base)));
    url
}

async fn exchange(
    request: RequestBuilder,
    deadlines: Deadlines,
    conversation: &Conversation,
) -> Result<Reply, Failure> {
    let first_byte = Instant::now() + deadlines.first_byte;
    let response = timeout_at(first_byte, request.body(conversation.request()).send()).await;
    let response = response.map_err(|_| nothing_came(deadlines))?.map_err(network)?;
    let (status, headers) = (response.status(), response.headers());
    let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if status.is_success() && !content_type.starts_with("application/json") && !content_type.starts_with("text/html") {
        return read_reply(chunks(response, first_byte, deadlines), conversation).await;
    }
    let headers = headers.clone();
    let mut chunks = pin!(chunks(response, first_byte, deadlines));
    let mut body = Vec::new();
    while body.len() < ERROR_BODY_LIMIT
        && let Some(Ok(chunk)) = chunks.next().await
    {
        body.extend_from_slice(&chunk);
    }
    Err(match text::parse_json::<Value>(&body) {
        _ if !status.is_success() => Failure::of_response(status.as_u16(), &headers, &body),
        Ok(body) if is_error(&body) => Failure::of_error(None, &body),
        _ => Failure::broken("the model server answered with a page, not a stream of events; check BRAIN_MODEL_URL"),
    })
}

/// Servers send headers before they have read the prompt, so the first byte that counts is the body's.
fn chunks(response: Response, first_byte: Instant, deadlines: Deadlines) -> impl Stream<Item = Result<Bytes, Failure>> {
    stream::try_unfold((response, false), move |(mut response, begun)| async move {
        let chunk = if begun {
            let chunk = timeout(deadlines.silence, response.chunk()).await;
            chunk.map_err(|_| late("fell silent for", deadlines.silence, "silence"))?
        } else {
            timeout_at(first_byte, response.chunk()).await.map_err(|_| nothing_came(deadlines))?
        };
        Ok(chunk.map_err(network)?.map(|chunk| (chunk, (response, true))))
    })
}

pub async fn read_reply(
    chunks: impl Stream<Item = Result<Bytes, Failure>>,
    conversation: &Conversation,
) -> Result<Reply, Failure> {
    let unfinished_event = AtomicUsize::new(0);
    let mut events = pin!(SseByteStream::new(chunks.map(|chunk| {
        let chunk = chunk?;
        let size = unfinished_event.fetch_add(chunk.len(), Ordering::Relaxed);
        if size > EVENT_LIMIT { Err(too_large()) } else { Ok(chunk) }
    })));
    let mut assembler = conversation.assembler();
    let mut progress = Progress::Partial;
    while progress != Progress::Ended {
        match events.next().await {
            Some(Ok(event)) => {
                unfinished_event.store(0, Ordering::Relaxed);
                progress = progress.max(feed(&mut *assembler, &event.data.unwrap_or_default())?);
            }
            _ if progress == Progress::Whole => break,
            Some(Err(sse_stream::Error::Body(cause))) => return Err(Failure::broken(cause.to_string())),
            Some(Err(error)) => return Err(Failure::broken(format!("the model server's stream is garbled: {error}"))),
            None => return Err(Failure::broken("the model server's stream ended before the reply was whole")),
        }
    }
    timeout(END_OF_BODY, events.count()).await.ok();
    Ok(conversation.reply(assembler))
}

fn feed(assembler: &mut dyn Assembler, data: &str) -> Result<Progress, Failure> {
    let event = match data.trim() {
        "" => return Ok(Progress::Partial),
        "[DONE]" => return Ok(assembler.done_mark()),
        data => text::parse_json(data.as_bytes())
            .map_err(|error| Failure::broken(format!("the model server sent an event that is not JSON: {error}")))?,
    };
    if is_error(&event) {
        return Err(Failure::of_error(None, &event));
    }
    let progress = assembler.feed(event)?;
    if assembler.size() > REPLY_LIMIT { Err(too_large()) } else { Ok(progress) }
}

fn is_error(body: &Value) -> bool {
    !body["error"].is_null() || body["type"] == "error" || body["object"] == "error"
}

pub fn too_large() -> Failure {
    let size = REPLY_LIMIT >> 20;
    Failure::broken(format!("the model's reply passed {size} MiB or {CALL_LIMIT} calls; set model.max_output_tokens"))
}

fn nothing_came(deadlines: Deadlines) -> Failure {
    late("sent nothing within", deadlines.first_byte, "first_byte")
}

fn late(what: &str, deadline: Duration, setting: &str) -> Failure {
    let deadline = format_duration(deadline);
    Failure::broken(format!("the model server {what} {deadline}; if it is only slow, raise model.{setting}"))
}

fn network(error: reqwest::Error) -> Failure {
    // The rest of the URL may hold a password or a key.
    let server = error.url().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    let unreachable = error.is_connect();
    let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
    if unreachable && cause.contains("invalid peer certificate") {
        let advice = "if it has a private CA, set BRAIN_CA_FILE";
        Failure::new(FailureKind::Account, format!("the model server at {server} is not trusted ({cause}); {advice}"))
    } else if unreachable {
        Failure::new(FailureKind::Busy, format!("cannot reach the model server at {server}: {cause}"))
    } else {
        Failure::broken(format!("the connection to the model server broke: {cause}"))
    }
}
