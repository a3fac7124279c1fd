//! A Slack message, as events and the history both give it, and what it means for the agent.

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
    text::quote,
};

#[derive(Deserialize)]
pub struct Callback {
    pub event: Message,
    #[serde(default)]
    authorizations: Vec<Value>,
}

impl Callback {
    /// The agent's own user, which spares a webhook the call that would ask for it.
    pub fn bot_user(&self) -> Option<&str> {
        self.authorizations.iter().find(|grant| grant["is_bot"] == true)?["user_id"].as_str()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Message {
    pub r#type: String,
    pub subtype: Option<String>,
    pub channel: String,
    pub channel_type: Option<String>,
    pub ts: String,
    pub thread_ts: Option<String>,
    pub latest_reply: Option<String>,
    pub user: Option<String>,
    pub bot_id: Option<String>,
    pub text: Option<String>,
    pub edited: Option<Edited>,
    pub blocks: Value,
    pub attachments: Value,
    pub files: Vec<File>,
    /// Within `message_changed`.
    pub message: Option<Box<Message>>,
    pub deleted_ts: Option<String>,
}

#[derive(Deserialize)]
pub struct Edited {
    ts: String,
}

#[derive(Serialize, Deserialize)]
pub struct File {
    pub name: Option<String>,
    pub url_private: Option<String>,
}

pub fn time(ts: &str) -> Option<Time> {
    let (seconds, micros) = ts.split_once('.')?;
    Time::from_timestamp(seconds.parse().ok()?, micros.parse::<u32>().ok()?.checked_mul(1000)?)
}

impl Message {
    pub fn account(&self) -> &str {
        self.user.as_deref().or(self.bot_id.as_deref()).unwrap_or_default()
    }

    /// What is left of a deleted message that has replies.
    pub fn is_tombstone(&self) -> bool {
        self.subtype.as_deref() == Some("tombstone")
    }

    /// When it was last written.
    pub fn time(&self) -> Option<Time> {
        time(self.edited.as_ref().map_or(&self.ts, |edited| &edited.ts))
    }

    /// A mention comes as two events, and again when it is edited, so a message is known by its channel and `ts`.
    pub fn news(self, own: &str) -> Option<News> {
        let key = |ts: &str| format!("{}/{ts}", self.channel);
        match self.subtype.as_deref() {
            Some("message_deleted") => return Some(News::Deleted(key(self.deleted_ts.as_ref()?))),
            _ if self.is_tombstone() => return Some(News::Deleted(key(&self.ts))),
            Some("message_changed") => {
                let changed = Self { channel: self.channel, channel_type: self.channel_type, ..*self.message? };
                // Slack also changes a message when it unfurls a link in it.
                let is_news = changed.edited.is_some() || changed.is_tombstone();
                return is_news.then(|| changed.news(own))?;
            }
            None | Some("file_share" | "thread_broadcast" | "me_message" | "bot_message") => {}
            Some(_) => return None,
        }
        if self.account().is_empty() || self.account() == own || self.channel.is_empty() {
            return None;
        }
        let is_direct = self.channel_type.as_deref() == Some("im");
        let text = self.text.as_deref().unwrap_or_default();
        let mentions_us = [format!("<@{own}>"), format!("<@{own}|")].iter().any(|mention| text.contains(mention));
        let addressed = is_direct || mentions_us || self.r#type == "app_mention";
        let root = self.thread_ts.as_ref().unwrap_or(&self.ts);
        let text = chat::without_greeting(&self.words(own)).into();
        Some(News::Said(Box::new(Event {
            sender: if self.is_from_a_bot() { Sender::Bot } else { Sender::Human },
            addressed,
            revision: if self.edited.is_some() { Revision::Edit } else { Revision::Original },
            at: Some(self.time()?),
            address: Some(self.ts.clone()),
            details: (!self.files.is_empty() || addressed && *root != self.ts).then(|| json!(self.files)),
            ..Event::message(key(&self.ts), key(root), self.account().into(), text)
        })))
    }

    fn is_from_a_bot(&self) -> bool {
        self.bot_id.is_some() || self.account() == "USLACKBOT"
    }

    /// Alerts put what they have to say in blocks and attachments. Of a person's, only shared messages count.
    pub fn words(&self, own: &str) -> String {
        let mut parts = Vec::from_iter(self.text.as_deref().map(|text| readable(text, own)));
        let mut more = Vec::new();
        if self.is_from_a_bot() {
            let blocks = self.blocks.as_array().into_iter().flatten().filter(|block| block["type"] != "rich_text");
            blocks.chain([&self.attachments]).for_each(|part| gather(part, &mut more));
        }
        parts.extend(
            more.into_iter().filter(|text| Some(*text) != self.text.as_deref()).map(|text| readable(text, own)),
        );
        let shared = self.attachments.as_array().into_iter().flatten().filter(|it| it["is_share"] == true);
        parts.extend(shared.filter_map(|it| Some(quote(&readable(it["text"].as_str()?, own)))));
        parts.join("\n").trim().into()
    }
}

fn gather<'a>(part: &'a Value, texts: &mut Vec<&'a str>) {
    match part {
        Value::String(text) => texts.push(text),
        Value::Array(items) => items.iter().for_each(|item| gather(item, texts)),
        Value::Object(fields) => ["pretext", "title", "title_link", "text", "value", "fields", "elements", "blocks"]
            .iter()
            .filter_map(|name| fields.get(*name))
            .for_each(|field| gather(field, texts)),
        _ => {}
    }
}

/// Undoes Slack's markup for mentions and links, and its three escapes.
fn readable(text: &str, own: &str) -> String {
    static MARKUP: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"<([@#!]?)([^<>|]*)(?:\|([^<>]*))?>").expect("valid"));
    let plain = MARKUP.replace_all(text, |found: &Captures| {
        let (target, label) = (&found[2], found.get(3).map(|label| label.as_str()).filter(|label| !label.is_empty()));
        match (&found[1], label) {
            ("@", _) if target == own => OWN_MENTION.into(),
            ("!", Some(label)) => label.into(),
            ("@" | "!", _) => format!("@{}", label.unwrap_or(target)),
            ("#", _) => format!("#{}", label.unwrap_or(target)),
            // Slack has made a link of something like `main.rs`.
            (_, Some(label)) if ["http://", "mailto:", ""].iter().any(|it| target.strip_prefix(it) == Some(label)) => {
                label.into()
            }
            (_, Some(label)) => format!("[{label}]({target})"),
            (_, None) => target.into(),
        }
    });
    plain.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn markup_becomes_what_the_person_saw() {
        let text = "<@UBOT> <@U2> <!here> <#C1|dev> <http://main.rs|main.rs> <https://a.example?x&amp;y|log> a &lt; b";
        assert_eq!(readable(text, "UBOT"), "@manyhands @U2 @here #dev main.rs [log](https://a.example?x&y) a < b");
    }

    #[test]
    fn an_alert_is_read_from_its_attachments_and_a_persons_link_preview_is_not() {
        let attachments = json!([{"title": "Disk full", "fields": [{"title": "host", "value": "db1"}]}]);
        let alert = Message { bot_id: Some("B1".into()), attachments: attachments.clone(), ..Message::default() };
        assert_eq!(alert.words(""), "Disk full\nhost\ndb1");
        assert_eq!(Message { text: Some("see".into()), attachments, ..Message::default() }.words(""), "see");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_was_typed_comes_back(text in "([<>&@!|#;]|amp|lt|UBOT|\\PC){0,30}") {
            prop_assert!(!escape(&text).contains(['<', '>']));
            prop_assert_eq!(readable(&escape(&text), "UBOT"), text);
        }
    }
}
