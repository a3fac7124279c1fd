//! Redaction of a text that comes in chunks. The result does not depend on where the chunks end.

use super::{Redactor, pattern::Probe};

/// Holds back only an ending that could still turn out to be a secret, so a prompt is shown at once.
#[derive(Default)]
pub struct Stream {
    held: Vec<u8>,
    /// How much of `held` an earlier mark stands for already.
    covered: usize,
    /// Whether the byte before `held` is part of a word.
    is_in_word: bool,
}

pub struct Piece<'a> {
    pub bytes: &'a [u8],
    pub hidden_as: Option<&'a str>,
}

impl Stream {
    /// After the last chunk nothing is held back.
    pub fn push(&mut self, redactor: &Redactor, chunk: &[u8], is_last: bool, mut take: impl FnMut(Piece)) {
        let mut joined = std::mem::take(&mut self.held);
        if !joined.is_empty() {
            joined.extend_from_slice(chunk);
        }
        let text = if joined.is_empty() { chunk } else { &joined };
        if text.is_empty() {
            return;
        }
        let follows_word = |at: usize| match at.checked_sub(1) {
            Some(before) => text[before].is_ascii_alphanumeric() || text[before] == b'_',
            None => self.is_in_word,
        };
        let mut give = |bytes: &[u8], hidden_as: Option<&str>| {
            if !bytes.is_empty() {
                take(Piece { bytes, hidden_as });
            }
        };

        let (mut done, mut decided) = (self.covered, text.len());
        for at in redactor.candidates(text) {
            // A value that begins inside a match may reach beyond it, and is then hidden to its own end.
            match redactor.probe(&text[at..], at >= done && !follows_word(at), is_last) {
                Probe::Found((length, label)) if at + length > done => {
                    give(&text[done..at.max(done)], None);
                    give(&text[at.max(done)..at + length], Some(label));
                    done = at + length;
                }
                Probe::Undecided => {
                    decided = at;
                    break;
                }
                _ => {}
            }
        }
        give(&text[done..decided.max(done)], None);
        let is_in_word = follows_word(decided);
        *self = Self { held: text[decided..].into(), covered: done.saturating_sub(decided), is_in_word };
    }
}
