//! A session's append-only log, and what follows from it. What comes next is a pure function of the entries.

use std::collections::HashSet;

pub use super::entry::{Answer, Entry, Input, Mark};
use crate::{
    error::Result,
    ids::SessionId,
    model::{Call, Reply, ToolResult},
    store::{Conn, sessions},
};

#[derive(Debug, PartialEq)]
pub enum Next {
    /// Run this call, whose operation has this number.
    Call(Call, i64),
    /// The model has something to answer.
    Ask,
    /// A tool has ended the turn, or there has been none.
    Rest,
    /// The model has ended the turn by calling no tool.
    Silent,
}

/// The current context, of which only the last reply is needed whole.
#[derive(Default)]
pub struct Log {
    inputs: Vec<String>,
    reply: Option<(Reply, i64)>,
    answers: Vec<Answer>,
    unanswered_input: bool,
    /// Replies in a row, since the last input, whose every call failed.
    pub fruitless_replies: u32,
    /// Those that were not notes.
    pub replies: u32,
    /// What this context was opened with, until the model has written new ones.
    pub notes: String,
    /// See [`Mark::Opening`].
    pub tries: u32,
    asked_for_notes: bool,
    /// The repository's instructions that results have shown.
    pub guides: HashSet<String>,
}

impl Log {
    pub fn push(&mut self, entry: Entry) {
        self.unanswered_input = matches!(entry, Entry::Input(_));
        match entry {
            Entry::Input(input) => {
                match input.mark {
                    Some(Mark::AsksForNotes) => self.asked_for_notes = true,
                    Some(Mark::Opening { notes, tries }) => (self.notes, self.tries) = (notes, tries),
                    Some(Mark::ImagesRefused) | None => {}
                }
                self.inputs.push(input.text);
                self.fruitless_replies = 0;
            }
            Entry::Reply { reply, first_op } => {
                if !self.asked_for_notes {
                    self.replies += 1;
                } else if !reply.text.trim().is_empty() {
                    self.notes.clone_from(&reply.text);
                }
                self.reply = Some((reply, first_op));
                self.answers.clear();
            }
            Entry::Result(answer) => {
                self.guides.extend(answer.guides.iter().cloned());
                self.answers.push(answer);
                if self.answers.len() == self.calls().len() {
                    let fruitless = self.answers.iter().all(|answer| answer.failed);
                    self.fruitless_replies = if fruitless { self.fruitless_replies + 1 } else { 0 };
                }
            }
        }
    }

    pub fn next(&self) -> Next {
        let Some((reply, first_op)) = self.reply.as_ref().filter(|_| !self.unanswered_input) else {
            return if self.unanswered_input { Next::Ask } else { Next::Rest };
        };
        match reply.calls.get(self.answers.len()) {
            Some(call) => Next::Call(call.clone(), first_op + self.answers.len() as i64),
            None if reply.calls.is_empty() => Next::Silent,
            None if self.turn_has_ended() => Next::Rest,
            None => Next::Ask,
        }
    }

    /// The calls that have no result yet, each with the number of its operation.
    pub fn open_calls(&self) -> impl Iterator<Item = (&Call, i64)> {
        self.reply.iter().flat_map(|(reply, first_op)| reply.calls.iter().zip(*first_op..)).skip(self.answers.len())
    }

    pub fn awaits_notes(&self) -> bool {
        self.asked_for_notes && self.unanswered_input
    }

    pub fn has_given_notes(&self) -> bool {
        self.asked_for_notes && !self.unanswered_input
    }

    /// The last reply's results, once it has them all.
    pub fn results(&self) -> Option<Vec<ToolResult<'_>>> {
        let pairs = self.calls().iter().zip(&self.answers);
        (self.answers.len() == self.calls().len()).then(|| {
            pairs
                .map(|(call, answer)| ToolResult {
                    call,
                    text: &answer.text,
                    images: &answer.images,
                    failed: answer.failed,
                })
                .collect()
        })
    }

    pub fn last_reply(&self) -> Option<&Reply> {
        self.reply.as_ref().map(|(reply, _)| reply)
    }

    pub fn calls(&self) -> &[Call] {
        self.last_reply().map_or(&[], |reply| &reply.calls)
    }

    pub fn answers(&self) -> &[Answer] {
        &self.answers
    }

    pub fn turn_has_ended(&self) -> bool {
        self.answers.iter().any(|answer| answer.ends_turn)
    }

    /// The last entry is an input, so the model has not seen it yet.
    pub fn has_unanswered_input(&self) -> bool {
        self.unanswered_input
    }

    pub fn last_input(&self) -> Option<&str> {
        self.inputs.last().map(String::as_str)
    }

    /// Those of `facts` whose first line no input of this context has. Quoted words never match.
    pub fn news(&self, mut facts: Vec<String>) -> Vec<String> {
        facts.retain(|fact| {
            !self.inputs.iter().flat_map(|input| input.lines()).any(|line| Some(line) == fact.lines().next())
        });
        facts
    }
}

/// Gives each call of a session that will never run again its one result.
pub async fn cancel_open_calls(conn: &mut Conn, session: SessionId) -> Result<()> {
    answer_open_calls(conn, session, "cancelled, because the ticket was stopped").await
}

/// Gives each open call of a suspended session this error.
pub async fn answer_open_calls(conn: &mut Conn, session: SessionId, error: &str) -> Result<()> {
    let (first, bodies) = sessions::context(conn, session).await?;
    let mut log = Log::default();
    for body in &bodies {
        log.push(Entry::decode(body)?);
    }
    let cancelled = Entry::Result(Answer::failed(error)).encode();
    let entries = vec![cancelled; log.calls().len() - log.answers.len()];
    Ok(sessions::append(conn, session, (first + bodies.len() as i32, &entries)).await?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Plays the loop's part, and after each entry starts again from what is stored, as after a crash.
        #[test]
        fn a_reloaded_log_goes_on_alike_and_answers_each_call_once(choices in prop::collection::vec(0u8..12, 1..60)) {
            let (mut log, mut stored, mut ops, mut answered) = (Log::default(), Vec::new(), 0, Vec::new());
            for choice in choices {
                let entry = match log.next() {
                    Next::Call(_, op) => {
                        answered.push(op);
                        Entry::Result(Answer { text: "\0".into(), failed: choice % 2 == 0, ends_turn: choice == 1, ..Answer::default() })
                    }
                    Next::Ask if choice < 9 => {
                        let call = |n| Call { id: format!("c{n}"), name: "bash".into(), arguments: "{".into() };
                        let calls: Vec<_> = (0..choice % 4).map(call).collect();
                        let first_op = ops;
                        ops += calls.len() as i64;
                        let reply = Reply { text: String::new(), calls, blocks: None, cut: false, usage: Default::default() };
                        Entry::Reply { reply, first_op }
                    }
                    _ => Entry::Input(String::from("hello").into()),
                };
                stored.push(entry.encode());
                log.push(entry);
                let mut reloaded = Log::default();
                stored.iter().for_each(|body| reloaded.push(Entry::decode(body).unwrap()));
                prop_assert_eq!((reloaded.next(), reloaded.fruitless_replies), (log.next(), log.fruitless_replies));
                if !matches!(log.next(), Next::Call(..)) {
                    prop_assert_eq!(&answered, &(0..ops).collect::<Vec<_>>());
                }
            }
        }
    }
}
