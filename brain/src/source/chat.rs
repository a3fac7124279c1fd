//! What chats have in common: threads within rooms, messages that come in any order, and mentions.

use std::time::Duration;

use chrono::{TimeDelta, Utc};

use super::{
    Event, Fault, Outgoing, Port, Revision,
    markdown::{self, Block, Span},
};
use crate::{
    states::Sender,
    store::{
        Time, chats,
        triggers::{Receipt, Trigger},
    },
    text::clip,
};

/// What a mention of the agent becomes in a message's text.
pub const OWN_MENTION: &str = "@manyhands";
/// A chat adds to a post a mention, the pull request or branch, and the ticket. They count towards the word cap.
pub const ADDED_WORDS: usize = 3;
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Within what every chat takes. Only a word cap far above the default reaches it.
const MAX_POST_CHARS: usize = 8000;

/// A thread's key is `ROOM/ROOT`: a channel or chat, and the thread's first message. A rule may name a room alone.
pub struct Place<'a> {
    pub room: &'a str,
    pub root: Option<&'a str>,
}

impl<'a> Place<'a> {
    pub fn of(thread_key: &'a str) -> Self {
        let (room, root) = thread_key.split_once('/').unzip();
        Self { room: room.unwrap_or(thread_key), root }
    }
}

/// A post to a room starts a thread. Its id at the service must be that thread's key.
pub fn thread_opened(post: &Outgoing, outside_id: &str) -> Option<String> {
    Place::of(&post.thread_key).root.is_none().then(|| outside_id.into())
}

/// Takes a mention of the agent off either end, so that `@manyhands stop` is the command `stop`.
pub fn without_greeting(text: &str) -> &str {
    let text = text.trim();
    let rest = text.strip_prefix(OWN_MENTION).map_or(text, |rest| rest.trim_start_matches([',', ':', '，', '：']));
    let rest = rest.strip_suffix(OWN_MENTION).unwrap_or(rest).trim();
    if rest.is_empty() { text } else { rest }
}

/// What a chat tells of.
pub enum News {
    Said(Box<Event>),
    /// The key of a message that is gone.
    Deleted(String),
}

pub async fn receive(port: &Port, news: News) -> Result<Option<Receipt>, Fault> {
    let tombstone = |key: &str| format!("deleted {key}");
    let event = match news {
        News::Deleted(key) => {
            let Some(Trigger { thread_key, account, sender, .. }) = port.seen(&key).await? else {
                // The message itself may still be on its way.
                port.set_cursor(&tombstone(&key), &true).await?;
                return Ok(None);
            };
            Event { sender, revision: Revision::Deletion, ..Event::message(key, thread_key, account, String::new()) }
        }
        News::Said(event) if port.cursor::<bool>(&tombstone(&event.key)).await?.is_some() => return Ok(None),
        News::Said(mut event) => {
            if !event.addressed && event.sender == Sender::Human && event.revision == Revision::Original {
                // Nobody mentions the one whose question they answer.
                let mut conn = port.brain.db.conn().await?;
                event.addressed = chats::awaits_answer(&mut conn, port.name(), &event.thread, &event.account).await?;
            }
            *event
        }
    };
    Ok(port.receive(event).await?)
}

/// A message that is refused would be refused again, and must not hold up those behind it.
pub fn settled<T>(port: &Port, received: Result<T, Fault>) -> Result<(), Fault> {
    match received {
        Err(fault @ Fault::Final(_)) => tracing::warn!("a message from {} was refused: {}", port.name(), fault.line()),
        Err(fault) => return Err(fault),
        Ok(_) => {}
    }
    Ok(())
}

/// A post, and after it its pull request or else its branch, and its ticket.
pub fn compose(port: &Port, post: &Outgoing) -> Vec<Block> {
    let mut blocks = markdown::blocks(&clip(&post.text, MAX_POST_CHARS));
    let branch = post.branch.clone().filter(|_| post.pull_request.is_none());
    blocks.extend(branch.map(|text| Block::Line(vec![Span { text, code: true, ..Span::default() }])));
    let ticket = post.ticket.map(|ticket| ticket.to_string()).zip(post.link(port));
    let links = post.pull_request.iter().map(|url| (url.clone(), url.clone())).chain(ticket);
    blocks.extend(links.map(|(text, url)| Block::Line(vec![Span { text, link: Some(url), ..Span::default() }])));
    blocks
}

/// No try at a post was made before this, whichever clock is asked.
pub fn earliest_try(post: &Outgoing) -> Time {
    post.created_at.min(Utc::now()) - TimeDelta::minutes(5)
}

#[test]
fn a_mention_is_dropped_only_where_it_is_a_greeting() {
    for (said, meant) in [
        (" @manyhands: stop", "stop"),
        ("@manyhands，停止", "停止"),
        ("stop @manyhands\n", "stop"),
        ("ask @manyhands first", "ask @manyhands first"),
        ("@manyhands", "@manyhands"),
    ] {
        assert_eq!(without_greeting(said), meant);
    }
}
