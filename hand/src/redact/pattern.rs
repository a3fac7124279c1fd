//! One thing to hide, and whether a text begins with it.

use manyhands_protocol::shapes::{SHAPES, Shape};
use memchr::memmem;

/// Patterns are searched for by this many of their first bytes.
pub const ANCHOR_BYTES: usize = 4;
/// These bound what a stream holds back.
const LONGEST_TOKEN: usize = 4 << 10;
const LONGEST_KEY: usize = 16 << 10;
const LONGEST_KEY_HEADER: usize = 48;
/// Shorter than a line of a key, and longer than a word.
const KEY_LINE: usize = 40;

pub enum Probe<T = usize> {
    No,
    /// The text ran out first.
    Undecided,
    Found(T),
}

pub struct Pattern {
    pub label: String,
    lead: String,
    kind: Kind,
}

enum Kind {
    Value,
    Token(&'static Shape),
    PrivateKey,
}

impl Pattern {
    pub fn exactly(label: &str, text: String) -> Self {
        Self { label: label.into(), lead: text, kind: Kind::Value }
    }

    pub fn well_known() -> Vec<Self> {
        let new = |label: &str, lead: &str, kind| Self { label: label.into(), lead: lead.into(), kind };
        let tokens = SHAPES
            .iter()
            .flat_map(|shape| shape.prefixes.iter().map(move |prefix| new(shape.name, prefix, Kind::Token(shape))));
        // The first dashes are left out, since lines of dashes are everywhere.
        tokens.chain([new("private key", "BEGIN ", Kind::PrivateKey)]).collect()
    }

    pub fn anchor(&self) -> &[u8] {
        &self.lead.as_bytes()[..self.lead.len().min(ANCHOR_BYTES)]
    }

    /// An answer other than `Undecided` holds whatever follows the text. With `is_last`, nothing does.
    pub fn probe(&self, text: &[u8], starts_word: bool, is_last: bool) -> Probe {
        let lead = self.lead.as_bytes();
        let (length, ran_out) = match (&self.kind, text.strip_prefix(lead)) {
            (Kind::Value, _) => value(lead, text),
            _ if !starts_word => (None, false),
            (_, None) => (None, lead.starts_with(text)),
            (Kind::Token(shape), Some(rest)) => {
                let run = rest.iter().take(LONGEST_TOKEN).take_while(|byte| shape.allows(**byte)).count();
                ((run >= shape.min_len).then_some(lead.len() + run), run == rest.len())
            }
            (Kind::PrivateKey, Some(rest)) => {
                let (length, ran_out) = private_key(rest);
                (length.map(|length| lead.len() + length), ran_out)
            }
        };
        if ran_out && !is_last { Probe::Undecided } else { length.map_or(Probe::No, Probe::Found) }
    }
}

/// The length of a match in the text so far, and whether more text could change that.
type Reading = (Option<usize>, bool);

/// After its anchor, a value may be broken across lines.
fn value(wanted: &[u8], text: &[u8]) -> Reading {
    let mut at = 0;
    for (index, byte) in wanted.iter().enumerate() {
        if index >= ANCHOR_BYTES {
            at += text[at..].iter().take(2).take_while(|byte| b"\r\n".contains(byte)).count();
        }
        match text.get(at) {
            Some(found) if found == byte => at += 1,
            other => return (None, other.is_none()),
        }
    }
    (Some(at), false)
}

/// What follows `BEGIN `. The body may be in a JSON string, a diff or numbered lines, and may lack its end. A header
/// with no body is only code that deals with keys.
fn private_key(text: &[u8]) -> Reading {
    let is_in_name = |byte: &&u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || **byte == b' ';
    let name = text.iter().take(LONGEST_KEY_HEADER).take_while(is_in_name).count();
    if name == text.len() || text[name] != b'-' || memmem::find(&text[..name], b"PRIVATE KEY").is_none() {
        return (None, name == text.len());
    }
    let (mut run, mut end) = (0, None);
    for (at, byte) in text.iter().enumerate().take(LONGEST_KEY).skip(name) {
        if byte.is_ascii_alphanumeric() || b"+/=".contains(byte) {
            run += 1;
            end = if run >= KEY_LINE { Some(at + 1) } else { end };
        } else if *byte == b'-' && text[name..at].ends_with(&text[..name]) {
            return (end.and(Some(at)), false);
        } else if byte.is_ascii_whitespace() || b"\\-:,\"'".contains(byte) {
            // Stop at the next header, or each of thousands would be read to the limit.
            if text[..at].ends_with(b"BEGIN") {
                return (end, false);
            }
            run = 0;
        } else {
            return (end, false);
        }
    }
    (end, text.len() < LONGEST_KEY)
}
