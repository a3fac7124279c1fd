//! The one redactor: for command output, for frames, for what bound hosts answer, and for commits.

mod encodings;
mod frames;
mod pattern;
mod stream;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, cell::OnceCell, collections::BTreeSet};

use aho_corasick::{AhoCorasick, Input, MatchKind};
use anyhow::{Result, bail};
use manyhands_protocol::action::Action;
use pattern::{ANCHOR_BYTES, Pattern, Probe};
pub use stream::{Piece, Stream};

/// With more, the library's vector search spends longer on false alarms than another pass would take.
const ANCHORS_PER_FINDER: usize = 16;

pub struct Redactor {
    /// By first byte, and values before shapes.
    patterns: Vec<Pattern>,
    finders: OnceCell<Vec<AhoCorasick>>,
}

#[derive(Clone, Copy)]
pub enum Style {
    /// A named mark, and as many line ends as it hides, so that line numbers stay right.
    Mark,
    /// Exactly as many bytes as it hides, for where lengths or offsets have been promised.
    SameLength,
}

impl Redactor {
    /// Finds each labelled value in its common encodings.
    pub fn of_values<'a>(values: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self::new(values, Vec::new())
    }

    /// Also finds well-known tokens and private keys.
    pub fn with_shapes<'a>(values: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self::new(values, Pattern::well_known())
    }

    fn new<'a>(values: impl IntoIterator<Item = (&'a str, &'a str)>, shapes: Vec<Pattern>) -> Self {
        let spelled = |(label, value)| encodings::of(value).into_iter().map(move |text| Pattern::exactly(label, text));
        let mut patterns: Vec<_> = values.into_iter().flat_map(spelled).chain(shapes).collect();
        patterns.sort_by_key(|pattern| pattern.anchor()[0]);
        Self { patterns, finders: OnceCell::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    pub fn bytes(&self, text: &[u8], style: Style) -> Vec<u8> {
        let mut clean = Vec::with_capacity(text.len());
        Stream::default().push(self, text, true, |piece| clean.extend_from_slice(&piece.shown(style)));
        clean
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes(), Style::Mark)).into()
    }

    /// A model that has read a mark may take it for the file's own text, and write it back over the real thing.
    pub fn refuse_marks(&self, action: &Action) -> Result<()> {
        let texts: &[&String] = match action {
            Action::Write { content, .. } => &[content],
            Action::Edit { old, new, .. } => &[old, new],
            _ => return Ok(()),
        };
        for text in texts.iter().filter(|text| text.contains(MARK_START)) {
            let labels: BTreeSet<_> = self.patterns.iter().map(|pattern| pattern.label.as_str()).collect();
            if let Some(mark) = labels.into_iter().map(mark).find(|mark| text.contains(mark)) {
                bail!(
                    "Nothing was changed. {mark} is not in the file: it is shown to you in place of a credential, \
                     and writing it would destroy that. Use `edit` on the text around it. If you really mean these \
                     characters, write them with a command"
                );
            }
        }
        Ok(())
    }

    /// Every position at which a pattern may begin, in order.
    fn candidates(&self, text: &[u8]) -> Vec<usize> {
        // An anchor may be cut off by the end of the text.
        let mut positions: Vec<_> = (text.len().saturating_sub(ANCHOR_BYTES - 1)..text.len()).collect();
        for finder in self.finders.get_or_init(|| self.build_finders()) {
            let mut from = 0;
            while let Some(found) = finder.find(Input::new(text).range(from..)) {
                positions.push(found.start());
                from = found.start() + 1;
            }
        }
        positions.sort();
        positions.dedup();
        positions
    }

    fn build_finders(&self) -> Vec<AhoCorasick> {
        let mut anchors: Vec<_> = self.patterns.iter().map(Pattern::anchor).collect();
        anchors.sort_by_key(|anchor| (anchor.len(), *anchor));
        anchors.dedup();
        let build = |group| AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(group);
        // Even groups, since a very small one is searched by its first bytes, which are everywhere.
        let size = anchors.len().div_ceil(anchors.len().div_ceil(ANCHORS_PER_FINDER).max(1)).max(1);
        anchors.chunks(size).map(|group| build(group).expect("a few short anchors")).collect()
    }

    /// The longest pattern at the start of `text`. It is undecided for as long as any pattern is.
    fn probe(&self, text: &[u8], starts_word: bool, is_last: bool) -> Probe<(usize, &str)> {
        let first = self.patterns.partition_point(|pattern| pattern.anchor()[0] < text[0]);
        let mut longest = Probe::No;
        for pattern in self.patterns[first..].iter().take_while(|pattern| pattern.anchor()[0] == text[0]) {
            match (pattern.probe(text, starts_word, is_last), &longest) {
                (Probe::Undecided, _) => return Probe::Undecided,
                (Probe::Found(length), Probe::Found((most, _))) if length <= *most => {}
                (Probe::Found(length), _) => longest = Probe::Found((length, pattern.label.as_str())),
                (Probe::No, _) => {}
            }
        }
        longest
    }
}

const MARK_START: &str = "[redacted:";

fn mark(label: &str) -> String {
    format!("{MARK_START}{label}]")
}

impl<'a> Piece<'a> {
    pub fn shown(&self, style: Style) -> Cow<'a, [u8]> {
        let Some(label) = self.hidden_as else { return self.bytes.into() };
        let mut shown = mark(label).into_bytes();
        match style {
            Style::Mark => shown.extend(self.bytes.iter().filter(|byte| **byte == b'\n')),
            Style::SameLength if shown.len() <= self.bytes.len() => shown.resize(self.bytes.len(), b'*'),
            Style::SameLength => shown = vec![b'*'; self.bytes.len()],
        }
        shown.into()
    }
}
