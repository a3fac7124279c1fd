//! The one boundary where bytes from outside become text that is safe to store, cut and show.

use std::{borrow::Cow, fmt, ops::Deref, sync::LazyLock};

use regex::bytes::{Captures, Regex};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// Text that Postgres accepts: it holds no NUL.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(from = "String")]
#[schemars(with = "String", description = "")]
pub struct Text(String);

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(if text.contains('\0') { text.replace('\0', "\u{fffd}") } else { text })
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.0
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub fn from_bytes(bytes: &[u8]) -> String {
    Text::from(String::from_utf8_lossy(bytes).into_owned()).0
}

/// Parses JSON from outside. A lone surrogate, which JSON allows and Rust does not, becomes U+FFFD.
pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})").expect("valid")
    });
    let mend = |escape: &Captures| if escape.get(1).is_some() { br"\ufffd".to_vec() } else { escape[0].to_vec() };
    serde_json::from_slice(&ESCAPE.replace_all(bytes, mend))
}

/// At most `limit` characters, and a mark where more were cut.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// About `limit` bytes of its two ends, with `mark` on a line between them where more was cut.
pub fn ends<'a>(text: &'a str, limit: usize, mark: &str) -> Cow<'a, str> {
    if text.len() <= limit + mark.len() {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(limit / 2), text.ceil_char_boundary(text.len() - limit / 2));
    format!("{}\n{mark}\n{}", &text[..head], &text[tail..]).into()
}

/// One line of at most `limit` characters.
pub fn headline(text: &str, limit: usize) -> String {
    let mut words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let mut line = words.next().unwrap_or_default().to_owned();
    for word in words.take(limit) {
        line.extend([" ", word]);
    }
    clip(&line, limit).into()
}

/// Such as `1 check` and `2 checks`.
pub fn counted(number: impl std::fmt::Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// Those parts that are not empty, with a blank line between them.
pub fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n\n")
}

/// `length` characters from `offset` on, and the offset of the rest if there is any.
pub fn page(text: &str, offset: usize, length: usize) -> (String, Option<usize>) {
    let mut rest = text.chars().skip(offset);
    (rest.by_ref().take(length).collect(), rest.next().map(|_| offset + length))
}

/// Somebody's words for a model. Every line is marked, so that none can pass for one that code wrote.
pub fn quote(text: &str) -> String {
    let lines =
        text.trim_end().lines().flat_map(|line| line.split(['\r', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}']));
    lines.map(|line| format!("> {line}")).collect::<Vec<_>>().join("\n")
}

/// Text that cannot steer a terminal.
pub fn inert(text: &str) -> String {
    let steers = |c: char| {
        c.is_control() && c != '\n' && c != '\t' || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.replace("\r\n", "\n").replace(steers, "\u{fffd}")
}
