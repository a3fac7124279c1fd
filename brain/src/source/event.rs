//! What a source hands in.

use serde_json::Value;

use super::attachment::Attachment;
use crate::{states::Sender, store::Time};

/// The kinds of event that revise another.
pub const EDITED: &str = "edited";
pub const DELETED: &str = "deleted";

pub struct Event {
    /// The service's own name for the message: the same by every road, and for its edits and its deletion.
    pub key: String,
    pub thread: String,
    /// Who sent, edited or deleted it.
    pub account: String,
    pub sender: Sender,
    /// What a rule's `events` match.
    pub kind: String,
    pub addressed: bool,
    /// It may be empty, and is cut if it is too long.
    pub text: String,
    pub revision: Revision,
    /// When it was sent or edited, by the clock of a service that may deliver out of order.
    pub at: Option<Time>,
    /// Comes back with the receipt and with each answer.
    pub address: Option<String>,
    /// A space other than the source's own. It is created if need be.
    pub space: Option<String>,
    /// The repository that the thread is about, as `host/path`.
    pub remote: Option<String>,
    pub attachments: Vec<Attachment>,
    /// If set, the trigger waits before the gate until [`Source::complete`](super::Source::complete) has had this.
    pub details: Option<Value>,
    /// Why it is only put on record.
    pub void: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Revision {
    Original,
    /// A trigger of its own if the text has changed. It addresses the agent only if the text before it did not. An
    /// edit of a message that was never seen stands for that message.
    Edit,
    /// Withdraws a message that nobody has acted on, and is news for a Worker that has.
    Deletion,
}

impl Event {
    /// A person's message that does not address the agent.
    pub fn message(key: String, thread: String, account: String, text: String) -> Self {
        Self {
            key,
            thread,
            account,
            sender: Sender::Human,
            kind: "message".into(),
            addressed: false,
            text,
            revision: Revision::Original,
            at: None,
            address: None,
            space: None,
            remote: None,
            attachments: Vec::new(),
            details: None,
            void: None,
        }
    }
}

/// What is None stays as it was stored.
#[derive(Default)]
pub struct Completion {
    pub account: Option<String>,
    pub sender: Option<Sender>,
    pub addressed: Option<bool>,
    pub text: Option<String>,
    pub address: Option<String>,
    pub attachments: Vec<Attachment>,
    /// Why the trigger goes no further, if the service's present state shows that it is void.
    pub void: Option<String>,
}
