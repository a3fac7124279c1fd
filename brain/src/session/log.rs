//! A session's append-only log, and what follows from it. What comes next is a pure function of the entries.

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::{
    error::Result,
    ids::SessionId,
    model::{Call, Image, Reply, ToolResult},
    store::{Conn, sessions},
};

/// As many of the largest as fit one request.
const IMAGES_PER_INPUT: usize = 5;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Input(Input),
    /// Its calls have the operation numbers from `first_op` on.
    Reply {
        reply: Reply,
        first_op: i64,
    },
    /// Of the first call that has none yet.
    Result(Answer),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Input {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

impl From<String> for Input {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

impl Input {
    /// Adds a line that names the file, and the picture if it is one that a model can be shown.
    pub fn attach(&mut self, name: &str, bytes: &[u8]) {
        let image = match self.images.len() {
            ..IMAGES_PER_INPUT => Image::new(bytes),
            _ => Err(format!("only {IMAGES_PER_INPUT} images are shown at a time")),
        };
        self.text += &match &image {
            Ok(_) => format!("\nImage {} below is {name}.", self.images.len() + 1),
            Err(why) => format!("\n{name} is not shown: {why}."),
        };
        self.images.extend(image);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ends_turn: bool,
}

impl Answer {
    pub fn ok(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn failed(text: impl std::fmt::Display) -> Self {
        Self { text: format!("Error: {text}"), failed: true, ..Self::default() }
    }

    pub fn last(text: impl Into<String>) -> Self {
        Self { ends_turn: true, ..Self::ok(text) }
    }
}

impl Entry {
    pub fn decode(body: &str) -> Result<Self> {
        Ok(serde_json::from_str(body).context("a log entry cannot be read")?)
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("an entry has no map keys")
    }
}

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
}

impl Log {
    pub fn push(&mut self, entry: Entry) {
        self.unanswered_input = matches!(entry, Entry::Input(_));
        match entry {
            Entry::Input(input) => {
                self.inputs.push(input.text);
                self.fruitless_replies = 0;
            }
            Entry::Reply { reply, first_op } => {
                self.reply = Some((reply, first_op));
                self.answers.clear();
            }
            Entry::Result(answer) => {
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

    /// Those of `facts` that no input of this context has as a whole line. Quoted words never match.
    pub fn news(&self, mut facts: Vec<String>) -> Vec<String> {
        facts.retain(|fact| !self.inputs.iter().flat_map(|input| input.lines()).any(|line| line == fact));
        facts
    }
}

/// Gives each call of a session that will never run again its one result.
pub async fn cancel_open_calls(conn: &mut Conn, session: SessionId) -> Result<()> {
    let (first, bodies) = sessions::context(conn, session).await?;
    let mut log = Log::default();
    for body in &bodies {
        log.push(Entry::decode(body)?);
    }
    let cancelled = Entry::Result(Answer::failed("cancelled, because the ticket was stopped")).encode();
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
                        Entry::Result(Answer { text: "\0".into(), failed: choice % 2 == 0, ends_turn: choice == 1, images: Vec::new() })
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
