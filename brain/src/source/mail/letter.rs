//! What a mail says, who it is from, and whether it may be answered.

use std::sync::LazyLock;

use mail_parser::{HeaderValue, Message, MessageParser, MimeHeaders, PartType, decoders::html::html_to_text};
use regex::Regex;

use super::{Identity, address, domain, imap::MAX_MAIL_BYTES, inbox::digest, quoting, reply::ReturnAddress, vouching};
use crate::{
    mask::mask,
    source::attachment::Attachment,
    states::Sender,
    text::{headline, quote},
};

/// Of a longer chain, the first and the latest.
const MAX_REFERENCES: usize = 20;

pub struct Letter {
    /// A Message-ID can be missing, repeated or copied, so this covers the content too.
    pub key: String,
    pub id: Option<String>,
    /// Oldest first.
    pub references: Vec<String>,
    pub from: String,
    pub is_vouched_for: bool,
    is_automatic: bool,
    pub is_to_us: bool,
    pub subject: String,
    pub words: String,
    /// What was trimmed from the words.
    pub history: String,
    pub attachments: Vec<Attachment>,
}

impl Letter {
    /// None for what is no mail, or is the agent's own.
    pub fn read(bytes: &[u8], identity: &Identity) -> Option<Self> {
        let mail = MessageParser::new().parse(bytes)?;
        let authors = Vec::from_iter(mail.from().into_iter().flat_map(|from| from.iter()));
        let from = match authors[..] {
            [author] if headers(&mail, "From").count() == 1 => author.address().and_then(address),
            _ => None,
        };
        if from.as_ref() == identity.addresses.first() {
            return None;
        }
        // Only the topmost can be our own server's: the sender can write any below it.
        let results = headers(&mail, "Authentication-Results").next().unwrap_or_default();
        let is_vouched_for =
            from.as_deref().is_some_and(|from| vouching::vouches(results, &identity.authserv_id, domain(from)));
        let from = from.unwrap_or("nobody@invalid".into());

        let (id, references) = (mail.message_id().filter(|id| is_id(id)).map(String::from), references(&mail));
        let subject = headline(&mask(mail.subject().unwrap_or_default()), 300);
        let body = body(&mail);
        let is_reply = !references.is_empty() && !quoting::is_forward(&subject);
        let (words, history) = quoting::split(&body, is_reply);
        let mut recipients = mail.all_to().flat_map(|to| to.iter()).filter_map(|to| address(to.address()?));
        let date = mail.date().map(|date| date.to_timestamp());
        Some(Self {
            key: digest(&format!("{:?}", (&from, is_vouched_for, &id, date, &subject, &body))),
            is_automatic: is_automatic(&mail, &from),
            is_to_us: recipients.any(|to| identity.addresses.contains(&to)),
            attachments: attachments(&mail, bytes.len() >= MAX_MAIL_BYTES),
            id,
            references,
            from,
            is_vouched_for,
            subject,
            words,
            history,
        })
    }

    /// One that nobody vouches for is no address, and so is on no list.
    pub fn account(&self) -> String {
        if self.is_vouched_for { self.from.clone() } else { format!("unverified {}", self.from) }
    }

    pub fn sender(&self) -> Sender {
        if self.is_automatic { Sender::Bot } else { Sender::Human }
    }

    /// Never `Reply-To`, for which nobody vouches.
    pub fn return_address(&self) -> Option<String> {
        let references = self.references.iter().chain(&self.id).cloned().collect();
        let address = ReturnAddress { to: self.from.clone(), subject: self.subject.clone(), references };
        (self.is_vouched_for && !self.is_automatic).then(|| serde_json::json!(address).to_string())
    }
}

/// Topmost first. One that is not UTF-8 is empty, and keeps its place.
fn headers<'a>(mail: &'a Message, name: &'a str) -> impl Iterator<Item = &'a str> {
    let named = mail.headers().iter().filter(move |header| header.name().eq_ignore_ascii_case(name));
    named.map(|header| {
        let bytes = mail.raw_message().get(header.offset_start as usize..header.offset_end as usize);
        str::from_utf8(bytes.unwrap_or_default()).unwrap_or_default().trim()
    })
}

fn is_id(id: &str) -> bool {
    (1..=250).contains(&id.len()) && id.chars().all(|c| c.is_ascii_graphic() && !"<>".contains(c))
}

fn references(mail: &Message) -> Vec<String> {
    let ids = |value: &HeaderValue| Vec::from_iter(value.as_text_list().into_iter().flatten().map(ToString::to_string));
    let mut all = ids(mail.references());
    all.extend(ids(mail.in_reply_to()).pop().filter(|parent| all.last() != Some(parent)));
    all.retain(|id| is_id(id));
    if all.len() > MAX_REFERENCES {
        all.drain(1..=all.len() - MAX_REFERENCES);
    }
    all
}

fn is_automatic(mail: &Message, from: &str) -> bool {
    const MARKS: [&str; 6] = ["List-Id", "List-Post", "List-Unsubscribe", "X-Autoreply", "X-Autorespond", "X-Loop"];
    const NAMES: [&str; 5] = ["mailerdaemon", "postmaster", "noreply", "donotreply", "bounce"];
    let has = |name, test: fn(&str) -> bool| headers(mail, name).any(|value| test(&value.to_lowercase()));
    let name = from.split(['@', '+']).next().unwrap_or_default().replace(['-', '_', '.'], "");
    has("Auto-Submitted", |value| value.split([';', ' ', '(']).next() != Some("no"))
        || has("Return-Path", |value| value.trim_matches(['<', '>', ' ']).is_empty())
        || has("Precedence", |value| ["bulk", "junk", "list", "auto_reply"].contains(&value))
        || has("X-Auto-Response-Suppress", |value| value.contains("all") || value.contains("autoreply"))
        || has("Content-Type", |value| value.starts_with("multipart/report"))
        || MARKS.iter().any(|mark| has(mark, |_| true))
        || NAMES.contains(&&*name)
}

fn body(mail: &Message) -> String {
    let parts = mail.text_bodies().filter_map(|part| match &part.body {
        PartType::Text(text) => Some(text.to_string()),
        PartType::Html(html) => Some(from_html(html)),
        _ => None,
    });
    parts.collect::<Vec<_>>().join("\n")
}

/// The converter knows neither the blocks that make lines nor quotations.
fn from_html(html: &str) -> String {
    static BREAK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?i)<(div|li|tr|h[1-6]|hr)\b").expect("valid"));
    static QUOTATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?is)^(.*?)(<blockquote\b.*</blockquote>)(.*)$").expect("valid"));
    let html = BREAK.replace_all(html, "<br>$0");
    let Some((_, parts)) = QUOTATION.captures(&html).map(|found| found.extract()) else { return html_to_text(&html) };
    let [before, quoted, after] = parts.map(html_to_text);
    format!("{before}\n{}\n{after}", quote(&quoted))
}

fn attachments(mail: &Message, is_cut: bool) -> Vec<Attachment> {
    let mut all = Vec::from_iter(mail.attachments().map(|part| Attachment {
        name: part.attachment_name().unwrap_or("an unnamed part").into(),
        content: Ok(part.contents().into()),
    }));
    if is_cut {
        // The last of them has lost its end.
        let name = all.pop().map_or("the rest".into(), |last| last.name + " and what follows it");
        all.push(Attachment { name, content: Err(format!("the mail is over {MAX_MAIL_BYTES} bytes")) });
    }
    all
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PASS: &str = "Authentication-Results: mx.ours.example; dmarc=pass header.from=team.example\r\n";
    const FROM: &str = "From: Ada <Ada@Team.example>\r\n";

    fn read(mail: impl AsRef<[u8]>) -> Option<Letter> {
        let identity = Identity { addresses: vec!["agent@ours.example".into()], authserv_id: "mx.ours.example".into() };
        Letter::read(mail.as_ref(), &identity)
    }

    #[test]
    fn only_the_topmost_result_and_a_single_author_count() {
        let account = |head: String| read(head + "\r\nHello").unwrap().account();
        assert_eq!(account(format!("{PASS}{FROM}")), "ada@team.example");
        assert_eq!(
            account(format!("authentication-results: mx.ours.example; none\r\n{PASS}{FROM}")),
            "unverified ada@team.example"
        );
        assert_eq!(account(format!("{PASS}From: eve@team.example\r\n{FROM}")), "unverified nobody@invalid");
        assert_eq!(account(format!("{PASS}From: ada@team.example, eve@else.example\r\n")), "unverified nobody@invalid");
        assert_eq!(
            account(format!("{PASS}From: \"ada@team.example\" <eve@else.example>\r\n")),
            "unverified eve@else.example"
        );
        let above =
            [b"Authentication-Results: mx.ours.example; none (\xff)\r\n", PASS.as_bytes(), FROM.as_bytes(), b"\r\nHi"];
        assert!(!read(above.concat()).unwrap().is_vouched_for);
    }

    #[test]
    fn automatic_mail_has_no_return_address() {
        let is_answered =
            |header: &str| read(format!("{PASS}{header}\r\n{FROM}\r\nHi")).unwrap().return_address().is_some();
        assert!(is_answered("Auto-Submitted: No") && is_answered("Return-Path: <ada@team.example>"));
        for header in ["auto-submitted: Auto-Replied", "Return-Path: <>", "Precedence: Bulk", "List-Id: <a.example>"] {
            assert!(!is_answered(header), "{header}");
        }
    }

    #[test]
    fn a_reply_in_html_and_gbk_is_read_and_trimmed() {
        let head = format!("{FROM}In-Reply-To: <a@b>\r\nContent-Type: text/html; charset=gbk\r\n\r\n");
        let html =
            b"<div>\xcd\xa3\xd6\xb9<!-- hidden --></div><div>On Monday, X wrote:</div><BLOCKQUOTE>old</blockquote>";
        let letter = read([head.as_bytes(), html].concat()).unwrap();
        assert_eq!((&*letter.words, &*letter.references), ("停止", &["a@b".to_owned()][..]));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_header_can_put_a_line_into_our_reply(value in "([<>@ \r\n\"a.]|=\\?utf-8\\?q\\?=0D=0A\\?=|\r\n ){0,20}") {
            let mail = format!("{PASS}{FROM}Subject: {value}\r\nMessage-ID: {value}\r\nReferences: {value}\r\n\r\nHi");
            let address = read(mail).and_then(|letter| letter.return_address()).unwrap_or_default();
            prop_assert!(!address.contains("\\r") && !address.contains("\\n"), "{address}");
        }
    }
}
