//! A request as a script sees it, whichever API it came by.

use std::{fmt, sync::LazyLock, time::Instant};

use regex::Regex;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Chat,
    Responses,
    Messages,
}

impl Api {
    pub const ALL: [Self; 3] = [Self::Chat, Self::Responses, Self::Messages];

    /// As `BRAIN_MODEL_API` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Responses => "responses",
            Self::Messages => "messages",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Router,
    Worker,
    Assessor,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub api: Api,
    pub role: Role,
    pub model: String,
    pub system: String,
    /// The tools' names.
    pub tools: Vec<String>,
    pub messages: Vec<Message>,
    /// How many replies the conversation holds so far.
    pub replies: usize,
    /// The files of all pictures, which are in neither `messages` nor `raw`.
    pub images: Vec<Vec<u8>>,
    pub raw: Value,
    pub bytes: usize,
    pub received: Instant,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    User(String),
    /// `reasoning` is the provider's own form of it.
    Assistant {
        text: String,
        calls: Vec<Call>,
        reasoning: Option<Value>,
    },
    Result(ToolResult),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolResult {
    pub id: String,
    pub text: String,
    /// Only Messages can say so.
    pub failed: bool,
}

/// A message or a report, as the brain shows it to a model.
#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    /// A trigger for a message, a ticket for a report.
    pub id: String,
    /// A report's state, such as `done`. A message has none.
    pub state: Option<String>,
    /// The quoted words.
    pub text: String,
}

impl Request {
    pub(super) fn new(api: Api, role: Role, replies: usize, bytes: usize) -> Self {
        let (model, system, tools, messages, images, raw) = Default::default();
        Self { api, role, model, system, tools, messages, replies, images, raw, bytes, received: Instant::now() }
    }

    pub fn user_texts(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.messages.iter().filter_map(|message| match message {
            Message::User(text) => Some(text.as_str()),
            _ => None,
        })
    }

    /// For a Worker, this quotes what was asked.
    pub fn first_user_text(&self) -> &str {
        self.user_texts().next().unwrap_or_default()
    }

    pub fn newest_user_text(&self) -> &str {
        self.user_texts().next_back().unwrap_or_default()
    }

    /// All tool results, oldest first.
    pub fn results(&self) -> Vec<&ToolResult> {
        results_in(&self.messages)
    }

    /// The results of the last reply's calls.
    pub fn last_results(&self) -> Vec<&ToolResult> {
        results_in(self.messages.rsplit(|message| matches!(message, Message::Assistant { .. })).next().unwrap_or(&[]))
    }

    /// Whether a user message or a tool result holds `words`.
    pub fn mentions(&self, words: &str) -> bool {
        self.user_texts().any(|text| text.contains(words)) || self.results().iter().any(|one| one.text.contains(words))
    }

    /// The cards of the newest user message: for the Router, those that still need a disposition.
    pub fn cards(&self) -> Vec<Card> {
        cards_in(self.newest_user_text())
    }

    /// A card's words where they were last shown, since a reminder repeats only its heading.
    pub fn words_of(&self, id: &str) -> String {
        let cards = self.user_texts().flat_map(cards_in);
        cards.rev().find(|card| card.id == id && !card.text.is_empty()).map(|card| card.text).unwrap_or_default()
    }

    /// The trivial call by which the brain asks whether the model is down.
    pub fn is_probe(&self) -> bool {
        self.tools == ["present"]
    }

    /// The same for all requests of a session: `router`, or else the trigger that the conversation began with.
    pub fn session(&self) -> String {
        match (self.role, cards_in(self.first_user_text()).into_iter().next()) {
            (Role::Router, _) => "router".into(),
            (_, Some(card)) => card.id,
            (_, None) => self.first_user_text().into(),
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} after {} replies: {:.400}", self.role, self.replies, format!("{:?}", self.messages.last()))
    }
}

fn results_in(messages: &[Message]) -> Vec<&ToolResult> {
    let results = messages.iter().filter_map(|message| match message {
        Message::Result(result) => Some(result),
        _ => None,
    });
    results.collect()
}

fn cards_in(text: &str) -> Vec<Card> {
    static HEAD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:Message (trg_[0-9]+)|Report from (tkt_[0-9]+) \(([a-z_]+)\))").expect("valid")
    });
    let mut cards: Vec<Card> = Vec::new();
    for line in text.lines() {
        if let Some(quoted) = line.strip_prefix('>') {
            if let Some(card) = cards.last_mut() {
                card.text += if card.text.is_empty() { "" } else { "\n" };
                card.text += quoted.strip_prefix(' ').unwrap_or(quoted);
            }
        } else if let Some(head) = HEAD.captures(line) {
            let part = |group| head.get(group).map(|found| found.as_str().to_owned());
            cards.push(Card { id: part(1).or(part(2)).unwrap_or_default(), state: part(3), text: String::new() });
        }
    }
    cards
}
