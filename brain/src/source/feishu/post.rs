//! What the agent says in Feishu: a rich post in the thread, or as much of that as Feishu takes.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    api::{Api, code, is_about},
    history,
    message::text,
};
use crate::source::{
    Fault, Outgoing, Port,
    catch_up::Patience::GivesWay,
    chat::{self, Place},
    markdown::{self, Block, Span},
};

/// Feishu takes five posts a second in a chat.
const PACE: Duration = Duration::from_millis(200);
/// For an hour, Feishu itself drops a post whose `uuid` it has seen.
const DEDUPLICATED: Duration = Duration::from_secs(55 * 60);

pub async fn react(api: &Api, post: &Outgoing) -> Result<(), Fault> {
    let path = ["im", "v1", "messages", post.address.as_deref().unwrap_or_default(), "reactions"];
    match api.write(&path, &[], "reacting", &json!({"reaction_type": {"emoji_type": "OnIt"}})).await {
        Err(fault) if !is_about(&fault, &code::GONE) => Err(fault),
        _ => Ok(()),
    }
}

pub async fn send(api: &Api, port: &Port, post: &Outgoing) -> Result<String, Fault> {
    let Place { room, root } = Place::of(&post.thread_key);
    let (blocks, mention) = (chat::compose(port, post), post.mention.as_deref());
    // If the message that it answers is gone it goes to the thread, and if that is gone to the chat.
    let mut targets = Vec::from_iter(root.into_iter().chain(post.address.as_deref()));
    let (mut in_thread, mut is_rich) = (true, true);
    loop {
        let (kind, content) =
            if is_rich { ("post", rich(&blocks, mention)) } else { ("text", plain(&blocks, mention)) };
        let mut body = json!({"msg_type": kind, "content": content.to_string(), "uuid": post.marker});
        api.limits.pace(room, PACE).await;
        let sent = if let Some(target) = targets.last() {
            body["reply_in_thread"] = in_thread.into();
            api.write(&["im", "v1", "messages", target, "reply"], &[], room, &body).await
        } else {
            body["receive_id"] = room.into();
            api.write(&["im", "v1", "messages"], &[("receive_id_type", "chat_id")], room, &body).await
        };
        match sent {
            Ok(sent) => return Ok(format!("{room}/{}", text(&sent["data"]["message_id"]))),
            Err(fault) if is_about(&fault, &code::GONE) && targets.pop().is_some() => {}
            Err(fault) if is_about(&fault, &code::NO_THREAD_HERE) && in_thread => in_thread = false,
            Err(fault @ Fault::Final(_)) if is_rich && !is_about(&fault, &code::FORBIDDEN_WORDS) => is_rich = false,
            Err(fault) => return Err(fault),
        }
    }
}

/// The history does not show a `uuid`, so an old post is known by its words.
pub async fn find(api: &Api, post: &Outgoing) -> Result<Option<String>, Fault> {
    if post.overdue_s < DEDUPLICATED.as_secs_f64() {
        return Ok(None);
    }
    let (Place { room, root }, since) = (Place::of(&post.thread_key), chat::earliest_try(post));
    let messages = match root {
        Some(root) => history::around(api, root, GivesWay).await,
        None => history::of_chat(api, room, since, GivesWay).await,
    };
    let messages = match messages {
        // Twice is better than never.
        Err(Fault::Final(_)) => return Ok(None),
        messages => messages?,
    };
    let own = [&*api.identity().await?.open_id, &api.app_id];
    let blocks = markdown::blocks(&post.text);
    let parts = Vec::from_iter(blocks.iter().flat_map(|block| match block {
        Block::Line(spans) => spans.iter().map(|span| span.text.trim()).collect(),
        Block::Code { text, .. } => vec![text.trim()],
    }));
    let mut ours = messages.iter().filter(|it| own.contains(&&*it.account) && it.created >= Some(since));
    let found = ours.find(|message| {
        let words = message.content(&[]).0;
        parts.iter().all(|part| words.contains(part))
    });
    Ok(found.map(|message| format!("{room}/{}", message.id)))
}

fn rich(blocks: &[Block], mention: Option<&str>) -> Value {
    let mut lines = Vec::from_iter(blocks.iter().map(|block| match block {
        Block::Line(spans) if spans.is_empty() => vec![json!({"tag": "text", "text": ""})],
        Block::Line(spans) => spans.iter().map(element).collect(),
        Block::Code { language, text } => {
            vec![json!({"tag": "code_block", "language": language.to_uppercase(), "text": text})]
        }
    }));
    if let Some(account) = mention {
        // A code block must have its line to itself.
        if !matches!(blocks.first(), Some(Block::Line(_))) {
            lines.insert(0, Vec::new());
        }
        lines[0].splice(..0, [json!({"tag": "at", "user_id": account}), json!({"tag": "text", "text": " "})]);
    }
    json!({"zh_cn": {"content": lines}})
}

fn element(span: &Span) -> Value {
    let styles = [("bold", span.bold), ("italic", span.italic), ("lineThrough", span.strike)];
    let style = Vec::from_iter(styles.into_iter().filter_map(|(name, is_on)| is_on.then_some(name)));
    let text = if span.code { format!("`{}`", span.text) } else { span.text.clone() };
    match &span.link {
        Some(href) => json!({"tag": "a", "text": text, "href": href, "style": style}),
        None => json!({"tag": "text", "text": text, "style": style}),
    }
}

/// In plain text `<at …>` mentions people and has no escape, so an invisible character breaks every tag.
fn plain(blocks: &[Block], mention: Option<&str>) -> Value {
    let greeting = mention.map(|account| format!("<at user_id=\"{account}\"></at> ")).unwrap_or_default();
    json!({"text": greeting + &markdown::plain(blocks).replace('<', "<\u{200b}")})
}
