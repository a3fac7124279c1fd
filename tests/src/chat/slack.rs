//! Slack's events, signatures, envelopes and Web API.

use std::{collections::HashMap, sync::LazyLock};

use axum::{
    Json, Router,
    extract::{self, Path, ws},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use bytes::Bytes;
use regex::Regex;
use reqwest::RequestBuilder;
use ring::hmac;
use serde_json::{Value, json};

use super::{
    AGENT, Message, Road, Shared, Trouble,
    delivery::Heard,
    state::{Change, ROOMS, State, WAIT, page},
};

const TOKEN: &str = "bot-token-of-the-fake";
const APP_TOKEN: &str = "app-token-of-the-fake";
const SIGNING_SECRET: &str = "signing-secret-of-the-fake";
const OWN: &str = "U0AGENT";
pub const HELLO: &str = r#"{"type": "hello", "num_connections": 1}"#;
pub const GOODBYE: &str = r#"{"type": "disconnect", "reason": "refresh_requested"}"#;

pub fn env(url: &str, road: Road) -> Vec<(&'static str, String)> {
    let listening = match road {
        Road::Webhook => ("BRAIN_SLACK_SIGNING_SECRET", SIGNING_SECRET.into()),
        Road::Socket => ("BRAIN_SLACK_APP_TOKEN", APP_TOKEN.into()),
    };
    vec![("BRAIN_SLACK_API_URL", format!("{url}/api")), ("BRAIN_SLACK_TOKEN", TOKEN.into()), listening]
}

pub fn ts(micros: i64) -> String {
    format!("{}.{:06}", micros / 1_000_000, micros % 1_000_000)
}

fn show(state: &State, message: &Message) -> Value {
    let text = message.text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let file = |(index, file): (usize, &super::File)| {
        let own = format!("{}/files/{}/{index}", state.url, message.id);
        json!({"name": file.name, "url_private": file.elsewhere.clone().unwrap_or(own)})
    };
    let has_files = !message.files.is_empty();
    let latest_reply = state.replies(&message.id).last().map(|reply| &reply.id);
    let mut shown = json!({
        "type": "message",
        "subtype": has_files.then_some("file_share"),
        "user": message.author,
        "bot_id": message.is_from_a_bot().then(|| message.author.replacen('U', "B", 1)),
        "text": text.replace(AGENT, &format!("<@{OWN}>")),
        "ts": message.id,
        "thread_ts": message.root.as_ref().or(latest_reply.and(Some(&message.id))),
        "latest_reply": latest_reply,
        "edited": message.edited.map(|at| json!({"user": message.author, "ts": ts(at)})),
        "files": has_files.then(|| Vec::from_iter(message.files.iter().enumerate().map(file))),
        "blocks": message.body["blocks"],
    });
    if message.is_deleted {
        shown["subtype"] = "tombstone".into();
        (shown["user"], shown["text"]) = ("USLACKBOT".into(), "This message was deleted.".into());
    }
    shown.as_object_mut().expect("an object").retain(|_, value| !value.is_null());
    shown
}

pub fn events(state: &State, change: &Change) -> Vec<Value> {
    let (Change::Said(message) | Change::Edited(message) | Change::Deleted(message)) = change else {
        return Vec::new();
    };
    let (shown, now) = (show(state, message), ts(chrono::Utc::now().timestamp_micros()));
    let changed = |subtype| json!({"type": "message", "subtype": subtype, "hidden": true, "ts": now});
    let with = |mut event: Value, name: &str, value: Value| {
        event[name] = value;
        event
    };
    let mut events = match change {
        Change::Deleted(_) => vec![with(changed("message_deleted"), "deleted_ts", json!(message.id))],
        Change::Edited(_) => vec![with(changed("message_changed"), "message", shown.clone())],
        // As when a link is unfurled.
        _ => vec![shown.clone(), with(changed("message_changed"), "message", shown.clone())],
    };
    for event in &mut events {
        event["channel_type"] = if message.is_direct() { "im" } else { "channel" }.into();
    }
    if message.text.contains(AGENT) && !message.is_direct() && !message.is_deleted {
        events.insert(fastrand::usize(..2), with(shown, "type", json!("app_mention")));
    }
    events.into_iter().map(|event| with(event, "channel", json!(message.room))).collect()
}

pub fn wrap(id: &str, event: &Value) -> Value {
    let authorizations = json!([{"team_id": "T0TEAM", "user_id": OWN, "is_bot": true}]);
    json!({"type": "event_callback", "team_id": "T0TEAM", "event_id": id, "event": event, "authorizations": authorizations})
}

pub fn sign(request: RequestBuilder, payload: &Value, tries: usize) -> RequestBuilder {
    let (time, key) = (chrono::Utc::now().timestamp(), hmac::Key::new(hmac::HMAC_SHA256, SIGNING_SECRET.as_bytes()));
    let signature = hex::encode(hmac::sign(&key, format!("v0:{time}:{payload}").as_bytes()));
    let request = if tries > 0 { request.header("x-slack-retry-num", tries) } else { request };
    request
        .header("x-slack-request-timestamp", time)
        .header("x-slack-signature", format!("v0={signature}"))
        .body(payload.to_string())
}

pub fn frames(id: &str, payload: Value) -> Vec<ws::Message> {
    let envelope =
        json!({"type": "events_api", "envelope_id": id, "accepts_response_payload": false, "payload": payload});
    vec![ws::Message::text(envelope.to_string())]
}

pub fn hear(frame: &ws::Message) -> Heard {
    let ws::Message::Text(text) = frame else { return Heard::Wrong("a binary frame".into()) };
    let id = serde_json::from_str::<Value>(text).ok().and_then(|it| it["envelope_id"].as_str().map(String::from));
    id.map_or(Heard::Wrong(format!("no acknowledgement: {}", text.as_str())), Heard::Acknowledgement)
}

pub fn routes() -> Router<Shared> {
    Router::new().route("/api/{method}", post(call)).route("/files/{ts}/{index}", get(download))
}

fn has_token(headers: &HeaderMap, token: &str) -> bool {
    headers.get("authorization").is_some_and(|given| *given == format!("Bearer {token}"))
}

async fn download(
    shared: extract::State<Shared>,
    Path((ts, index)): Path<(String, usize)>,
    headers: HeaderMap,
) -> Response {
    match shared.lock().find(&ts).filter(|_| has_token(&headers, TOKEN)) {
        Some(message) => message.files[index].bytes.clone().into_response(),
        None => Redirect::to("/sign-in").into_response(),
    }
}

async fn call(shared: extract::State<Shared>, Path(method): Path<String>, headers: HeaderMap, body: Bytes) -> Response {
    let is_json = headers.get("content-type").is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    let form: HashMap<String, String> = url::form_urlencoded::parse(&body).into_owned().collect();
    let arguments = if is_json { serde_json::from_slice(&body).unwrap_or_default() } else { json!(form) };
    let token = if method == "apps.connections.open" { APP_TOKEN } else { TOKEN };
    let answer = match &mut *shared.lock() {
        state if state.is_revoked || !has_token(&headers, token) => Err("invalid_auth"),
        // Reading methods see nothing of a JSON body.
        _ if is_json && method.contains("conversations") => Err("invalid_arguments"),
        state => answer(&shared, state, &method, &arguments, form.get("cursor")),
    };
    match answer {
        Ok(mut answer) => {
            answer["ok"] = true.into();
            Json(answer).into_response()
        }
        Err("ratelimited") => {
            (StatusCode::TOO_MANY_REQUESTS, [("retry-after", WAIT.as_secs().to_string())]).into_response()
        }
        Err("outage") => StatusCode::BAD_GATEWAY.into_response(),
        Err("no answer") => std::future::pending().await,
        Err(error) => {
            if ["invalid_arguments", "invalid_blocks", "msg_too_long", "unknown_method"].contains(&error) {
                shared.lock().complaints.push(format!("{error}: {method} {arguments}"));
            }
            Json(json!({"ok": false, "error": error})).into_response()
        }
    }
}

fn answer(
    shared: &Shared,
    state: &mut State,
    method: &str,
    arguments: &Value,
    cursor: Option<&String>,
) -> Result<Value, &'static str> {
    let argument = |name: &str| arguments[name].as_str().unwrap_or_default();
    let listed = |field: &str, items| {
        let (items, next) = page(items, cursor);
        Ok(json!({field: items, "response_metadata": {"next_cursor": next.unwrap_or_default()}}))
    };
    let (channel, oldest) = (argument("channel"), argument("oldest").parse().unwrap_or(0.0));
    // A deleted message stays, as a tombstone, for as long as it has replies.
    let answered = Vec::from_iter(state.messages.iter().filter(|it| !it.is_deleted).filter_map(|it| it.root.clone()));
    let is_there = |it: &Message| !it.is_deleted || answered.contains(&it.id);
    let is_shown = |it: &&Message| it.room == channel && is_there(it) && it.created as f64 / 1e6 > oldest;
    match method {
        "auth.test" => Ok(json!({"user_id": OWN, "user": "manyhands", "team": "Fake", "bot_id": "B0AGENT"})),
        "apps.connections.open" => Ok(json!({"url": state.socket_url()})),
        "users.conversations" => {
            state.room_lists += 1;
            let rooms =
                ROOMS.iter().filter(|name| **name != "direct" || argument("types").split(',').any(|it| it == "im"));
            listed(
                "channels",
                rooms.map(|name| json!({"id": state.service.room(name), "is_im": *name == "direct"})).collect(),
            )
        }
        _ if !state.has_room(channel) => Err("channel_not_found"),
        "conversations.history" if state.is_limited(Trouble::HistoryLimited, channel) => Err("ratelimited"),
        "conversations.history" => {
            let roots = state.messages.iter().rev().filter(is_shown).filter(|message| message.root.is_none());
            listed("messages", roots.map(|message| show(state, message)).collect())
        }
        "conversations.replies" if state.meets(Trouble::ThreadHidden) => Err("not_in_channel"),
        "conversations.replies" => {
            let root = state.find(argument("ts")).filter(|root| is_there(root)).ok_or("thread_not_found")?.clone();
            let thread = [&root].into_iter().chain(state.replies(&root.id).filter(is_shown));
            listed("messages", thread.map(|message| show(state, message)).collect())
        }
        "reactions.add" => {
            let message = state.find(argument("timestamp")).filter(|it| !it.is_deleted).ok_or("message_not_found")?;
            if std::mem::replace(&mut message.has_reaction, true) { Err("already_reacted") } else { Ok(json!({})) }
        }
        "chat.postMessage" if state.is_limited(Trouble::PostLimited, channel) => Err("ratelimited"),
        "chat.postMessage" if state.meets(Trouble::Outage) => Err("outage"),
        "chat.postMessage" => {
            let root = arguments["thread_ts"].as_str().map(String::from);
            if root.as_ref().is_some_and(|root| state.find(root).is_none_or(|first| first.root.is_some())) {
                return Err("invalid_arguments");
            }
            let post = state.add(Message { room: channel.into(), root, ..render(arguments)? });
            shared.echo(post.clone());
            match () {
                () if state.meets(Trouble::LostAnswer) => Err("internal_error"),
                () if state.meets(Trouble::NoAnswer) => Err("no answer"),
                () => Ok(json!({"channel": channel, "ts": post.id})),
            }
        }
        _ => Err("unknown_method"),
    }
}

/// What a reader sees of a post, and whom it notifies. Of blocks, only rich text is known here.
fn render(body: &Value) -> Result<Message, &'static str> {
    static PING: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"<[@!]([^>|]+)").expect("valid"));
    fn filled(list: &Value) -> Result<&Vec<Value>, &'static str> {
        list.as_array().filter(|list| !list.is_empty()).ok_or("invalid_blocks")
    }
    let fallback = body["text"].as_str().filter(|text| text.chars().count() <= 4000).ok_or("msg_too_long")?;
    let mut pings = Vec::from_iter(PING.captures_iter(fallback).map(|found| found[1].to_owned()));
    let mut text = if body["blocks"].is_null() { fallback.into() } else { String::new() };
    for block in body["blocks"].as_array().into_iter().flatten() {
        for section in filled(if block["type"] == "rich_text" { &block["elements"] } else { &Value::Null })? {
            for element in filled(&section["elements"])? {
                let field = |name: &str| element[name].as_str().filter(|it| !it.is_empty()).ok_or("invalid_blocks");
                match field("type")? {
                    "user" => pings.push(field("user_id")?.into()),
                    "link" if field("url")?.parse::<url::Url>().is_ok() => text += field("text")?,
                    "text" => text += field("text")?,
                    _ => return Err("invalid_blocks"),
                }
            }
            text += "\n";
        }
    }
    pings.dedup();
    Ok(Message { author: OWN.into(), text: text.trim().into(), pings, body: body.clone(), ..Message::default() })
}
