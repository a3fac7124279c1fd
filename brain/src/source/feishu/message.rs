//! A Feishu message, which events and the history give in two shapes, and what it means for the agent.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    source::{
        Event, Revision,
        chat::{self, News, OWN_MENTION},
    },
    states::Sender,
    store::Time,
    text::parse_json,
};

/// What is missing is empty.
pub struct Message {
    pub id: String,
    pub chat: String,
    root: String,
    /// Feishu's own id for its thread, by which the history lists replies.
    pub thread: String,
    pub account: String,
    is_from_a_person: bool,
    pub is_direct: bool,
    kind: String,
    body: Value,
    mentions: Vec<Mention>,
    pub created: Option<Time>,
    edited: Option<Time>,
    pub is_deleted: bool,
}

struct Mention {
    /// What stands for it in the text, such as `@_user_1`.
    key: String,
    account: String,
    name: String,
}

#[derive(Serialize, Deserialize)]
pub struct File {
    pub message: String,
    pub key: String,
    pub name: String,
    pub is_image: bool,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn time(millis: &Value) -> Option<Time> {
    Time::from_timestamp_millis(millis.as_i64().or(text(millis).parse().ok())?)
}

impl Message {
    pub fn from_event(event: &Value) -> Self {
        let (message, sender) = (&event["message"], &event["sender"]);
        Self::new(message, sender, &sender["sender_id"]["open_id"], &message["message_type"], &message["content"])
    }

    pub fn from_history(item: &Value) -> Self {
        let sender = &item["sender"];
        // An event names a bot by the first of these, and a person by the second.
        let account = if text(&sender["open_bot_id"]).is_empty() { &sender["id"] } else { &sender["open_bot_id"] };
        Self::new(item, sender, account, &item["msg_type"], &item["body"]["content"])
    }

    fn new(message: &Value, sender: &Value, account: &Value, kind: &Value, content: &Value) -> Self {
        let mention = |mention: &Value| Mention {
            key: text(&mention["key"]).into(),
            account: mention["id"].as_str().unwrap_or(text(&mention["id"]["open_id"])).into(),
            name: text(&mention["name"]).into(),
        };
        Self {
            id: text(&message["message_id"]).into(),
            chat: text(&message["chat_id"]).into(),
            root: text(&message["root_id"]).into(),
            thread: text(&message["thread_id"]).into(),
            account: text(account).into(),
            is_from_a_person: sender["sender_type"] == "user",
            is_direct: message["chat_type"] == "p2p",
            kind: text(kind).into(),
            body: parse_json(text(content).as_bytes()).unwrap_or_default(),
            mentions: items(&message["mentions"]).iter().map(mention).collect(),
            created: time(&message["create_time"]),
            edited: time(&message["update_time"]).filter(|_| message["updated"] == true),
            is_deleted: message["deleted"] == true,
        }
    }

    /// When it was last written.
    pub fn time(&self) -> Option<Time> {
        self.edited.or(self.created)
    }

    /// `own` are the agent's ids. Feishu repeats events under new event ids, so a message is known by its own.
    pub fn news(self, own: &[&str]) -> Option<News> {
        if self.is_deleted {
            return Some(News::Deleted(self.id));
        }
        if self.id.is_empty() || self.account.is_empty() || own.contains(&&*self.account) || self.kind == "system" {
            return None;
        }
        let (text, files) = self.content(own);
        let addressed = self.is_direct || self.mentions.iter().any(|mention| own.contains(&&*mention.account));
        let is_reply = !self.root.is_empty() && self.root != self.id;
        let thread = format!("{}/{}", self.chat, if is_reply { &self.root } else { &self.id });
        Some(News::Said(Box::new(Event {
            sender: if self.is_from_a_person { Sender::Human } else { Sender::Bot },
            addressed,
            revision: if self.edited.is_some() { Revision::Edit } else { Revision::Original },
            at: self.time(),
            address: Some(self.id.clone()),
            details: (!files.is_empty() || addressed && is_reply).then(|| json!(files)),
            ..Event::message(self.id, thread, self.account, chat::without_greeting(&text).into())
        })))
    }

    /// Its words as Markdown, and its files.
    pub fn content(&self, own: &[&str]) -> (String, Vec<File>) {
        static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"@_(?:user_[0-9]+|all)").expect("valid"));
        let mut files = Vec::new();
        let words = match &*self.kind {
            "text" => text(&self.body["text"]).into(),
            "image" => self.element("img", &self.body, &mut files),
            "file" => self.element("file", &self.body, &mut files),
            "post" | "interactive" => self.rich(&mut files),
            other => format!("[a message of the kind `{other}`, which cannot be read]"),
        };
        let named = PLACEHOLDER.replace_all(&words, |found: &Captures| {
            match self.mentions.iter().find(|mention| mention.key == found[0]) {
                Some(mention) if own.contains(&&*mention.account) => OWN_MENTION.into(),
                Some(mention) => format!("@{}", mention.name),
                None => found[0].replace("@_all", "@all"),
            }
        });
        (named.trim().into(), files)
    }

    fn rich(&self, files: &mut Vec<File>) -> String {
        // A post may be wrapped in its language.
        let wrapped =
            self.body.as_object().into_iter().flat_map(|all| all.values()).find(|it| it["content"].is_array());
        let post = wrapped.unwrap_or(&self.body);
        let mut lines = Vec::from_iter(post["title"].as_str().map(String::from));
        for line in items(&post["content"]).iter().chain(items(&post["elements"])) {
            lines.push(items(line).iter().map(|part| self.element(text(&part["tag"]), part, files)).collect());
        }
        lines.join("\n")
    }

    fn element(&self, tag: &str, part: &Value, files: &mut Vec<File>) -> String {
        let words = text(&part["text"]);
        let mut attach = |key: &Value, name: String, is_image| {
            let mark = format!("[{name}]");
            files.push(File { message: self.id.clone(), key: text(key).into(), name, is_image });
            mark
        };
        match tag {
            "img" => attach(&part["image_key"], "image".into(), true),
            "file" => attach(&part["file_key"], text(&part["file_name"]).into(), false),
            "at" if text(&part["user_id"]).starts_with("@_") => text(&part["user_id"]).into(),
            "at" => format!("@{}", text(&part["user_name"])),
            "a" if part["href"] != part["text"] => format!("[{words}]({})", text(&part["href"])),
            "code_block" => format!("```{}\n{}\n```", text(&part["language"]).to_lowercase(), words.trim_end()),
            "emotion" => format!(":{}:", text(&part["emoji_type"])),
            // What is struck out has been taken back.
            _ if items(&part["style"]).contains(&json!("lineThrough")) => format!("~~{words}~~"),
            _ => words.into(),
        }
    }
}

#[test]
fn a_rich_post_becomes_markdown_and_files() {
    let content = json!({"title": "", "content": [
        [{"tag": "at", "user_id": "@_user_1"}, {"tag": "text", "text": " ask "}, {"tag": "at", "user_id": "@_user_10"}],
        [{"tag": "a", "text": "log", "href": "https://a.example"}, {"tag": "img", "image_key": "img_1"}],
        [{"tag": "code_block", "language": "RUST", "text": "a * b\n"}],
    ]});
    let mentions =
        json!([{"key": "@_user_1", "id": {"open_id": "ou_bot"}}, {"key": "@_user_10", "id": "ou_2", "name": "Bo"}]);
    let message = json!({"message_type": "post", "content": content.to_string(), "mentions": mentions});
    let (text, files) = Message::from_event(&json!({"message": message})).content(&["ou_bot"]);
    assert_eq!(text, "@manyhands ask @Bo\n[log](https://a.example)[image]\n```rust\na * b\n```");
    assert_eq!(Vec::from_iter(files.iter().map(|file| &*file.key)), ["img_1"]);
}
