//! Feishu's events and open API.

use std::{collections::HashMap, sync::LazyLock};

use axum::{
    Json, Router,
    extract::{self, Query},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use regex::Regex;
use serde_json::{Value, json};

use super::{
    AGENT, Message, Road, Shared, Trouble,
    feishu_wire::{self, APP_ID, ENCRYPT_KEY, VERIFICATION_TOKEN},
    state::{Change, State, WAIT, page},
};

const APP_SECRET: &str = "app-secret-of-the-fake";
const OWN: &str = "ou_agent";

const INVALID: i64 = 230001;
const NOT_IN_CHAT: i64 = 230002;
const RECALLED: i64 = 230011;
const REFUSED: i64 = 230025;
const NO_THREAD_HERE: i64 = 230071;
const LIMITED: i64 = 99991400;
const BAD_TOKEN: i64 = 99991663;
/// These two are no codes of Feishu's.
const OUTAGE: i64 = -1;
const NO_ANSWER: i64 = -2;

pub fn env(url: &str, road: Road) -> Vec<(&'static str, String)> {
    let mut env =
        vec![("BRAIN_FEISHU_API_URL", url), ("BRAIN_FEISHU_APP_ID", APP_ID), ("BRAIN_FEISHU_APP_SECRET", APP_SECRET)];
    if road == Road::Webhook {
        env.extend([
            ("BRAIN_FEISHU_ENCRYPT_KEY", ENCRYPT_KEY),
            ("BRAIN_FEISHU_VERIFICATION_TOKEN", VERIFICATION_TOKEN),
        ]);
    }
    env.into_iter().map(|(name, value)| (name, value.into())).collect()
}

/// Its kind, and its content as a string of JSON. Only a rich post has both words and files.
fn content(message: &Message) -> (Value, Value) {
    if message.author == OWN {
        let sent: Value = serde_json::from_str(message.body["content"].as_str().unwrap_or("null")).expect("JSON");
        return (message.body["msg_type"].clone(), sent.get("zh_cn").unwrap_or(&sent).to_string().into());
    }
    if message.files.is_empty() {
        return ("text".into(), json!({"text": message.text.replace(AGENT, "@_user_1")}).to_string().into());
    }
    let mention = message.text.contains(AGENT).then(|| json!({"tag": "at", "user_id": "@_user_1", "user_name": ""}));
    let words =
        Vec::from_iter(mention.into_iter().chain([json!({"tag": "text", "text": message.text.replace(AGENT, "")})]));
    let files =
        Vec::from_iter(message.files.iter().enumerate().map(|(index, file)| match file.name.ends_with(".png") {
            true => json!({"tag": "img", "image_key": format!("image_{index}")}),
            false => json!({"tag": "file", "file_key": format!("file_{index}"), "file_name": file.name}),
        }));
    ("post".into(), json!({"title": "", "content": [words, files]}).to_string().into())
}

/// What events and the history have in common.
fn show(state: &State, message: &Message, own_id: Value) -> Value {
    let is_in_thread = message.root.is_some() || state.replies(&message.id).next().is_some();
    let mut shown = json!({
        "message_id": message.id,
        "root_id": message.root,
        "parent_id": message.root,
        "thread_id": is_in_thread.then(|| format!("omt_{}", message.root())),
        "chat_id": message.room,
        "create_time": (message.created / 1000).to_string(),
        "update_time": (message.edited.unwrap_or(message.created) / 1000).to_string(),
        "mentions": message.text.contains(AGENT).then(|| json!([{"key": "@_user_1", "id": own_id, "name": "Manyhands"}])),
    });
    shown.as_object_mut().expect("an object").retain(|_, value| !value.is_null());
    shown
}

fn item(state: &State, message: &Message) -> Value {
    let (mut item, (kind, content)) = (show(state, message, OWN.into()), content(message));
    let id = if message.author == OWN { APP_ID } else { &message.author };
    item["sender"] = json!({"id": id, "sender_type": if message.is_from_a_bot() { "app" } else { "user" }});
    (item["updated"], item["deleted"]) = (message.edited.is_some().into(), message.is_deleted.into());
    item["msg_type"] = kind;
    item["body"] = json!({"content": if message.is_deleted { "This message was recalled".into() } else { content }});
    item
}

pub fn events(state: &State, change: &Change) -> Vec<Value> {
    let (kind, body) = match change {
        Change::Edited(_) => return Vec::new(),
        Change::Members => ("im.chat.member.user.deleted_v1", json!({"chat_id": state.service.room("general")})),
        Change::Deleted(message) => {
            ("im.message.recalled_v1", json!({"message_id": message.id, "chat_id": message.room}))
        }
        Change::Said(message) => {
            let mut shown = show(state, message, json!({"open_id": OWN}));
            (shown["message_type"], shown["content"]) = content(message);
            shown["chat_type"] = if message.is_direct() { "p2p" } else { "group" }.into();
            let kind = if message.is_from_a_bot() { "bot" } else { "user" };
            let sender = json!({"sender_id": {"open_id": message.author}, "sender_type": kind});
            ("im.message.receive_v1", json!({"sender": sender, "message": shown}))
        }
    };
    vec![json!({"type": kind, "body": body})]
}

pub fn routes() -> Router<Shared> {
    Router::new().fallback(call)
}

async fn call(
    shared: extract::State<Shared>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    Query(query): Query<HashMap<String, String>>,
    body: Bytes,
) -> Response {
    let path = Vec::from_iter(uri.path().trim_start_matches("/open-apis").split('/').skip(1));
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let answer = {
        let state = &mut *shared.lock();
        state.token_serial += usize::from(state.meets(Trouble::TokenExpired));
        let token = format!("t-{}", state.token_serial);
        let is_app = |id: &str, secret: &str| body[id] == APP_ID && body[secret] == APP_SECRET && !state.is_revoked;
        let has_token = headers.get("authorization").is_some_and(|given| *given == format!("Bearer {token}"));
        match &path[..] {
            ["auth", "v3", "tenant_access_token", "internal"] if is_app("app_id", "app_secret") => {
                Ok(json!({"tenant_access_token": token, "expire": 7200}))
            }
            ["callback", "ws", "endpoint"] if is_app("AppID", "AppSecret") => {
                Ok(json!({"data": {"URL": state.socket_url(), "ClientConfig": feishu_wire::config()}}))
            }
            _ if !has_token || state.is_revoked => Err(BAD_TOKEN),
            ["bot", "v3", "info"] => Ok(json!({"bot": {"open_id": OWN, "app_name": "Manyhands"}})),
            ["im", "v1", "messages", id, "resources", key] => match key.split_once('_').zip(state.find(id)) {
                Some(((kind, index), message)) if query["type"] == kind => {
                    return message.files[index.parse::<usize>().expect("a key")].bytes.clone().into_response();
                }
                _ => Err(INVALID),
            },
            ["im", "v1", rest @ ..] if method == Method::GET => {
                read(state, rest, &query).map(|data| json!({"data": data}))
            }
            ["im", "v1", rest @ ..] => write(&shared, state, rest, &query, &body).map(|data| json!({"data": data})),
            _ => Err(INVALID),
        }
    };
    match answer {
        Ok(mut answer) => {
            answer["code"] = 0.into();
            Json(answer).into_response()
        }
        Err(OUTAGE) => StatusCode::BAD_GATEWAY.into_response(),
        Err(NO_ANSWER) => std::future::pending().await,
        Err(code) => {
            shared.lock().complaints.extend((code == INVALID).then(|| format!("invalid: {method} {uri} {body}")));
            let reset = [("x-ogw-ratelimit-reset", WAIT.as_secs().to_string())];
            (StatusCode::BAD_REQUEST, reset, Json(json!({"code": code, "msg": "refused"}))).into_response()
        }
    }
}

fn read(state: &mut State, path: &[&str], query: &HashMap<String, String>) -> Result<Value, i64> {
    let argument = |name: &str| query.get(name).map_or("", String::as_str);
    let listed = |items| {
        let (items, next) = page(items, query.get("page_token"));
        Ok(json!({"items": items, "has_more": next.is_some(), "page_token": next}))
    };
    let (container, start) = (argument("container_id"), argument("start_time").parse().unwrap_or(0));
    match (path, argument("container_id_type")) {
        _ if argument("page_size").parse().is_ok_and(|size: u32| size > 50) => Err(INVALID),
        (["chats"], _) => {
            state.room_lists += 1;
            listed(["general", "alerts"].map(|name| json!({"chat_id": state.service.room(name)})).into())
        }
        (["chats", chat, ..], _) if !state.has_room(chat) => Err(NOT_IN_CHAT),
        (["chats", chat], _) => Ok(json!({"chat_mode": if chat.ends_with("direct") { "p2p" } else { "group" }})),
        (["chats", _, "members"], _) => listed(state.members.iter().map(|id| json!({"member_id": id})).collect()),
        (["messages", id], _) => {
            let message = state.find(id).ok_or(INVALID)?.clone();
            Ok(json!({"items": [item(state, &message)]}))
        }
        (["messages"], "chat") if !state.has_room(container) => Err(NOT_IN_CHAT),
        (["messages"], "chat") if state.is_limited(Trouble::HistoryLimited, container) => Err(LIMITED),
        (["messages"], "chat") => {
            let is_listed =
                |it: &&Message| it.room == container && it.root.is_none() && it.created / 1_000_000 >= start;
            listed(state.messages.iter().filter(is_listed).map(|message| item(state, message)).collect())
        }
        (["messages"], "thread") if start == 0 => {
            let replies = state.replies(container.strip_prefix("omt_").ok_or(INVALID)?);
            listed(replies.map(|message| item(state, message)).collect())
        }
        _ => Err(INVALID),
    }
}

fn write(
    shared: &Shared,
    state: &mut State,
    path: &[&str],
    query: &HashMap<String, String>,
    body: &Value,
) -> Result<Value, i64> {
    let (room, root) = match path {
        ["messages"] if query["receive_id_type"] == "chat_id" => {
            (body["receive_id"].as_str().ok_or(INVALID)?.into(), None)
        }
        ["messages", id, action] => match (state.find(id).ok_or(INVALID)?, *action) {
            (message, _) if message.is_deleted => return Err(RECALLED),
            (message, "reactions") if body["reaction_type"]["emoji_type"].is_string() => {
                message.has_reaction = true;
                return Ok(json!({}));
            }
            (message, "reply") => (message.room.clone(), Some(message.root().to_owned())),
            _ => return Err(INVALID),
        },
        _ => return Err(INVALID),
    };
    let earlier = state.messages.iter().find(|it| body["uuid"].is_string() && it.body["uuid"] == body["uuid"]);
    match earlier.map(|earlier| earlier.id.clone()) {
        _ if !state.has_room(&room) => Err(NOT_IN_CHAT),
        _ if state.is_limited(Trouble::PostLimited, &room) => Err(LIMITED),
        _ if state.meets(Trouble::Outage) => Err(OUTAGE),
        _ if body["msg_type"] == "post" && state.meets(Trouble::RichRefused) => Err(REFUSED),
        _ if body["reply_in_thread"] == true && state.meets(Trouble::NoThreadHere) => Err(NO_THREAD_HERE),
        Some(id) => Ok(json!({"message_id": id})),
        None => {
            let post = state.add(Message { room, root, ..render(body).ok_or(INVALID)? });
            shared.echo(post.clone());
            match () {
                () if state.meets(Trouble::LostAnswer) => Err(OUTAGE),
                () if state.meets(Trouble::NoAnswer) => Err(NO_ANSWER),
                () => Ok(json!({"message_id": post.id})),
            }
        }
    }
}

/// What a reader sees of a post, and whom it notifies.
fn render(body: &Value) -> Option<Message> {
    static PING: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"<at [a-z_]+="?([^">]+)"?>.*?</at>"#).expect("valid"));
    let content = body["content"].as_str().filter(|content| content.len() <= 30 << 10)?;
    let content: Value =
        serde_json::from_str(content).ok().filter(|_| body["uuid"].as_str().is_none_or(|it| it.len() <= 50))?;
    let (mut text, mut pings) = (String::new(), Vec::new());
    if body["msg_type"] == "text" {
        pings.extend(PING.captures_iter(content["text"].as_str()?).map(|found| found[1].to_owned()));
        text += &PING.replace_all(content["text"].as_str()?, "");
    } else {
        for line in content["zh_cn"]["content"].as_array()? {
            for element in line.as_array()? {
                match element["tag"].as_str()? {
                    "at" => pings.push(element["user_id"].as_str()?.into()),
                    "code_block" if line.as_array()?.len() > 1 => return None,
                    "text" | "a" | "code_block" => text += element["text"].as_str()?,
                    _ => return None,
                }
            }
            text += "\n";
        }
    }
    Some(Message { author: OWN.into(), text: text.trim().into(), pings, body: body.clone(), ..Message::default() })
}
