//! What the agent says in Slack. It goes as rich text, in which no character has a meaning.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    api::{Api, is_about},
    message::{Message, escape},
};
use crate::{
    source::{
        Fault, Outgoing, Port,
        catch_up::Patience,
        chat::{self, Place},
        markdown::{self, Block, Span},
    },
    text::clip,
};

/// Slack takes about one post a second in a channel.
const PACE: Duration = Duration::from_secs(1);
const MAX_NOTIFICATION_CHARS: usize = 3000;

pub async fn react(api: &Api, post: &Outgoing) -> Result<(), Fault> {
    let channel = Place::of(&post.thread_key).room;
    let body = json!({"channel": channel, "timestamp": post.address, "name": "eyes"});
    match api.write("reactions.add", channel, body).await {
        Err(fault) if !is_about(&fault, &["already_reacted", "message_not_found"]) => Err(fault),
        _ => Ok(()),
    }
}

pub async fn send(api: &Api, port: &Port, post: &Outgoing) -> Result<String, Fault> {
    let Place { room, root } = Place::of(&post.thread_key);
    // The Policy keeps accounts in lower case.
    let (blocks, mention) = (chat::compose(port, post), post.mention.as_deref().map(str::to_uppercase));
    let greeting = mention.as_ref().map(|user| format!("<@{}> ", escape(user))).unwrap_or_default();
    let mut body = json!({
        "channel": room,
        "text": greeting + &escape(&clip(&markdown::plain(&blocks), MAX_NOTIFICATION_CHARS)),
        "blocks": [{"type": "rich_text", "block_id": post.marker, "elements": rich_text(&blocks, mention)}],
        "unfurl_links": false,
        "unfurl_media": false,
    });
    if let Some(root) = root {
        body["thread_ts"] = root.into();
    }
    api.limits.pace(room, PACE).await;
    let sent = api.write("chat.postMessage", room, body).await?;
    Ok(format!("{}/{}", sent["channel"].as_str().unwrap_or(room), sent["ts"].as_str().unwrap_or_default()))
}

pub async fn find(api: &Api, post: &Outgoing) -> Result<Option<String>, Fault> {
    let Place { room, root } = Place::of(&post.thread_key);
    let oldest = chat::earliest_try(post).timestamp().to_string();
    let mut arguments = vec![("channel", room), ("oldest", &oldest)];
    arguments.extend(root.map(|root| ("ts", root)));
    let method = if root.is_some() { "conversations.replies" } else { "conversations.history" };
    let messages: Vec<Message> = api.list(method, &arguments, "messages", Patience::GivesWay).await?.items;
    let found = messages.iter().find(|message| message.blocks[0]["block_id"] == *post.marker);
    Ok(found.map(|message| format!("{room}/{}", message.ts)))
}

fn rich_text(blocks: &[Block], mention: Option<String>) -> Vec<Value> {
    let text = |text: &str| json!({"type": "text", "text": text});
    let section = |kind: &str, elements: Vec<Value>| json!({"type": kind, "elements": elements});
    let mut sections = Vec::new();
    let mut open = mention.map_or(Vec::new(), |user| vec![json!({"type": "user", "user_id": user}), text(" ")]);
    for (index, block) in blocks.iter().enumerate() {
        match block {
            Block::Line(spans) => {
                let follows_a_line = matches!(blocks[..index].last(), Some(Block::Line(_)));
                open.extend(follows_a_line.then(|| text("\n")).into_iter().chain(spans.iter().map(element)));
            }
            Block::Code { text: code, .. } => {
                sections.push(section("rich_text_section", std::mem::take(&mut open)));
                sections.push(section("rich_text_preformatted", vec![text(code)]));
            }
        }
    }
    sections.push(section("rich_text_section", open));
    sections.retain(|section| !section["elements"][0].is_null());
    sections
}

fn element(span: &Span) -> Value {
    let style = json!({"bold": span.bold, "italic": span.italic, "strike": span.strike, "code": span.code});
    match &span.link {
        Some(url) => json!({"type": "link", "url": url, "text": span.text, "style": style}),
        None => json!({"type": "text", "text": span.text, "style": style}),
    }
}
