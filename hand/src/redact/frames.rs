//! Every text in a frame for the brain. No arm is a wildcard, so a new kind of frame cannot be forgotten.

use bytes::Bytes;
use manyhands_protocol::{
    action::{Content, Excerpt, Exit, Finished, Guide, GuideKind, Opened, Outcome},
    message::FromHand,
    proof::{Check, Proof},
};

use super::{Redactor, Stream, Style};

impl Redactor {
    pub fn screen(&self, frame: &mut FromHand) {
        match frame {
            FromHand::Offer(offer) => self.screen_texts(&mut offer.unavailable),
            FromHand::Done { op: _, outcome } => self.screen_outcome(outcome),
            FromHand::JobEnded { op: _, end } => self.screen_end(end),
            FromHand::Notice { op: _, text } => self.screen_texts([text]),
            FromHand::Checkpoint { op: _, taken: Err(why) } => self.screen_texts([why]),
            // A pack is compressed, so its objects are scanned before it is made.
            FromHand::Checkpoint { op: _, taken: Ok(_) } | FromHand::Halted(_) | FromHand::Ahead(_) => {}
        }
    }

    fn screen_outcome(&self, outcome: &mut Outcome) {
        match outcome {
            Outcome::Failed(text) | Outcome::Unknown(text) => self.screen_texts([text]),
            Outcome::Opened(Opened { branch: _, base_branch: _, base_commit: _, root: _, notes, guides }) => {
                self.screen_texts(notes);
                guides.iter_mut().for_each(|guide| self.screen_guide(guide));
            }
            Outcome::Finished(end) => self.screen_end(end),
            Outcome::Running(excerpt) => self.screen_excerpt(excerpt),
            Outcome::Page(page) => {
                self.screen_in_place([&mut page.bytes]);
                page.exit.iter_mut().for_each(|exit| self.screen_exit(exit));
            }
            Outcome::Lines(lines) => {
                // A line that is cut may end in the first part of a secret, which is then left out.
                let mut clean = Vec::with_capacity(lines.bytes.len());
                Stream::default().push(self, &lines.bytes, !lines.cut, |it| clean.extend(&*it.shown(Style::Mark)));
                lines.bytes = clean.into();
            }
            Outcome::Content(Content { text, images }) => {
                self.screen_texts([text]);
                self.screen_in_place(images);
            }
            Outcome::Delivered(delivered) => {
                self.screen_texts([&mut delivered.patch]);
                self.screen_proof(&mut delivered.proof);
            }
            Outcome::Refuted { commit: _, proof } => self.screen_proof(proof),
            Outcome::Ahead | Outcome::Edited { line: _ } | Outcome::Written { created: _ } => {}
        }
    }

    fn screen_guide(&self, Guide { path, kind }: &mut Guide) {
        match kind {
            GuideKind::Root(text) => self.screen_texts([path, text]),
            GuideKind::Nested => self.screen_texts([path]),
            GuideKind::Skill { name, description } => self.screen_texts([path, name, description]),
        }
    }

    fn screen_proof(&self, Proof { checks, reproduction }: &mut Proof) {
        let reproduced = reproduction.iter_mut().flat_map(|it| [&mut it.before, &mut it.after]);
        for Check { command, exit, output } in checks.iter_mut().chain(reproduced) {
            self.screen_texts([command, output]);
            self.screen_exit(exit);
        }
    }

    fn screen_end(&self, Finished { exit, output }: &mut Finished) {
        self.screen_exit(exit);
        self.screen_excerpt(output);
    }

    fn screen_exit(&self, exit: &mut Exit) {
        if let Exit::Lost(why) = exit {
            self.screen_texts([why]);
        }
    }

    /// Output was redacted as it came. This is for a secret that has been registered since.
    fn screen_excerpt(&self, Excerpt { head, skipped: _, tail }: &mut Excerpt) {
        self.screen_in_place([head, tail]);
    }

    fn screen_texts<'a>(&self, texts: impl IntoIterator<Item = &'a mut String>) {
        texts.into_iter().for_each(|text| *text = self.text(text));
    }

    fn screen_in_place<'a>(&self, parts: impl IntoIterator<Item = &'a mut Bytes>) {
        parts.into_iter().for_each(|bytes| *bytes = self.bytes(bytes, Style::SameLength).into());
    }
}
