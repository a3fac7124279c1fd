//! What a chat holds, whichever service it plays.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Road, Service, delivery::Socket};

pub const ROOMS: [&str; 3] = ["general", "alerts", "direct"];
/// What a rate limit asks for.
pub const WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub id: String,
    pub room: String,
    /// The first message of the thread that it is a reply in.
    pub root: Option<String>,
    pub author: String,
    /// Of the agent's, what a reader sees.
    pub text: String,
    pub files: Vec<File>,
    /// In microseconds. Left at 0, it is the time of sending.
    pub created: i64,
    pub edited: Option<i64>,
    pub is_deleted: bool,
    pub has_reaction: bool,
    /// Of the agent's: whom it notifies, and the request that made it.
    pub pings: Vec<String>,
    pub body: Value,
}

#[derive(Clone, Debug)]
pub struct File {
    pub name: String,
    pub bytes: Vec<u8>,
    /// Slack also lists files that another server holds.
    pub elsewhere: Option<String>,
}

impl File {
    pub fn new(name: &str, bytes: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), bytes: bytes.into(), elsewhere: None }
    }
}

impl Message {
    pub fn root(&self) -> &str {
        self.root.as_deref().unwrap_or(&self.id)
    }

    pub(super) fn is_from_a_bot(&self) -> bool {
        ["bot", "agent"].iter().any(|end| self.author.to_lowercase().ends_with(end))
    }

    pub(super) fn is_direct(&self) -> bool {
        self.room.to_lowercase().ends_with("direct")
    }
}

pub enum Change {
    Said(Message),
    Edited(Message),
    Deleted(Message),
    Members,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    PostLimited,
    HistoryLimited,
    /// A post fails, and is not made.
    Outage,
    /// A post is made, and the answer is an error.
    LostAnswer,
    /// A post is made, and the answer never comes.
    NoAnswer,
    /// Feishu refuses a rich post.
    RichRefused,
    /// Feishu refuses a reply that asks to be in a thread.
    NoThreadHere,
    /// Slack hides a thread, as from an app that has just been taken out of its channel.
    ThreadHidden,
    /// Feishu's token has expired early.
    TokenExpired,
}

pub struct State {
    pub service: Service,
    pub road: Road,
    pub url: String,
    pub webhook: String,
    pub messages: Vec<Message>,
    pub members: Vec<String>,
    pub held: Option<Vec<Value>>,
    pub sockets: Vec<Socket>,
    /// Each opens one socket.
    pub socket_tickets: Vec<String>,
    pub sockets_opened: usize,
    pub most_sockets: usize,
    pub room_lists: usize,
    pub troubles: Vec<Trouble>,
    pub is_revoked: bool,
    pub token_serial: usize,
    pub complaints: Vec<String>,
    limited_until: Vec<(Trouble, String, Instant)>,
    clock: i64,
}

impl State {
    pub fn new(service: Service, road: Road, url: String) -> Self {
        let (messages, members, sockets, socket_tickets, troubles, complaints, limited_until) = Default::default();
        Self {
            service,
            road,
            url,
            webhook: String::new(),
            messages,
            members,
            held: None,
            sockets,
            socket_tickets,
            sockets_opened: 0,
            most_sockets: 0,
            room_lists: 0,
            troubles,
            is_revoked: false,
            token_serial: 0,
            complaints,
            limited_until,
            clock: 0,
        }
    }

    /// A millisecond or more after the last, since Feishu counts no finer.
    fn tick(&mut self) -> i64 {
        self.clock = chrono::Utc::now().timestamp_micros().max(self.clock) + 1000;
        self.clock
    }

    pub fn add(&mut self, mut message: Message) -> Message {
        if message.created == 0 {
            message.created = self.tick();
        }
        message.id = match self.service {
            Service::Slack => super::slack::ts(message.created),
            Service::Feishu => format!("om_{}", message.created),
        };
        self.messages.push(message.clone());
        message
    }

    pub fn find(&mut self, id: &str) -> Option<&mut Message> {
        self.messages.iter_mut().find(|message| message.id == id)
    }

    pub fn change(&mut self, message: &Message, change: impl FnOnce(&mut Message, i64)) -> Message {
        let now = self.tick();
        let message = self.find(&message.id).expect("it was sent");
        change(message, now);
        message.clone()
    }

    pub fn has_room(&self, id: &str) -> bool {
        ROOMS.iter().any(|name| self.service.room(name) == id)
    }

    pub fn replies<'a>(&'a self, root: &'a str) -> impl Iterator<Item = &'a Message> {
        self.messages.iter().filter(move |message| message.root.as_deref() == Some(root))
    }

    pub fn socket_url(&mut self) -> String {
        let ticket = fastrand::u64(..).to_string();
        self.socket_tickets.push(ticket.clone());
        format!("{}/socket?ticket={ticket}&service_id=7&device_id=1", self.url.replace("http", "ws"))
    }

    /// Whether this is the next trouble, which is then over.
    pub fn meets(&mut self, trouble: Trouble) -> bool {
        let is_next = self.troubles.first() == Some(&trouble);
        if is_next {
            self.troubles.remove(0);
        }
        is_next
    }

    pub fn is_limited(&mut self, limit: Trouble, room: &str) -> bool {
        let now = Instant::now();
        if self.limited_until.iter().any(|(kind, place, until)| (*kind, &**place) == (limit, room) && now < *until) {
            self.complaints.push(format!("{limit:?} in {room}: the next call did not wait"));
        }
        let is_limited = self.meets(limit);
        self.limited_until.extend(is_limited.then(|| (limit, room.into(), now + WAIT)));
        is_limited
    }
}

/// Two items, and where the next two begin.
pub fn page(items: Vec<Value>, cursor: Option<&String>) -> (Vec<Value>, Option<String>) {
    let start = cursor.map_or(0, |cursor| cursor.parse().expect("a cursor that was given out"));
    let next = (start + 2 < items.len()).then(|| (start + 2).to_string());
    (items.into_iter().skip(start).take(2).collect(), next)
}
