//! What a log holds, as it is stored.

use std::borrow::Cow;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::{
    error::Result,
    model::{Image, Reply},
};

/// What one input or result may bring, which leaves a request room for others.
const MOST_IMAGES: usize = 8;
const MOST_IMAGE_BYTES: usize = 10 << 20;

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mark: Option<Mark>,
}

/// What an input means to the log, beside its words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    /// The reply to this is notes for the next context, and its calls are dropped.
    AsksForNotes,
    /// It begins a context in place of one that was full. `tries` counts such contexts in a row that came to nothing.
    Opening { notes: String, tries: u32 },
    /// The provider refused the pictures before this, so they are no longer sent.
    ImagesRefused,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// The paths of the repository's instructions that the text holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guides: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
    /// The call still runs, so those after it that must keep their order cannot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holds_up: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ends_turn: bool,
}

impl From<String> for Input {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

impl Input {
    pub fn marked(mark: Mark, text: impl Into<String>) -> Self {
        Self { mark: Some(mark), ..text.into().into() }
    }

    /// Adds a line that names the file, and the picture if it is one that a model can be shown.
    pub fn attach(&mut self, name: &str, bytes: &[u8]) {
        let held: usize = self.images.iter().map(|image| image.base64.len()).sum();
        let image = Image::new(bytes).and_then(|image| {
            let fits = self.images.len() < MOST_IMAGES && held + image.base64.len() <= MOST_IMAGE_BYTES;
            fits.then_some(image).ok_or("too many images came at once".into())
        });
        self.text += if self.text.is_empty() { "" } else { "\n" };
        self.text += &match &image {
            Ok(_) => format!("Image {} below is {name}.", self.images.len() + 1),
            Err(why) => format!("Not shown, because {why}: {name}."),
        };
        self.images.extend(image);
    }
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

    /// All that it says, with no reasoning and no pictures.
    pub fn words(&self) -> Cow<'_, str> {
        match self {
            Self::Input(Input { text, .. }) | Self::Result(Answer { text, .. }) => text.into(),
            Self::Reply { reply, .. } => {
                let calls = reply.calls.iter().map(|call| format!("{} {}", call.name, call.arguments));
                let text = Some(reply.text.clone()).filter(|text| !text.is_empty());
                Vec::from_iter(text.into_iter().chain(calls)).join("\n").into()
            }
        }
    }

    /// Returns whether it had any.
    fn drop_images(&mut self) -> bool {
        let (Self::Input(Input { images, .. }) | Self::Result(Answer { images, .. })) = self else { return false };
        !std::mem::take(images).is_empty()
    }
}

/// A context as it is sent. A refusal takes out the pictures since the last reply, which leaves all that a provider
/// has signed as it was. If there are none, the model has changed, and it takes out all.
pub fn decode_context(bodies: &[String]) -> Result<Vec<Entry>> {
    let mut entries: Vec<Entry> = Vec::with_capacity(bodies.len());
    for body in bodies {
        let entry = Entry::decode(body)?;
        if matches!(entry, Entry::Input(Input { mark: Some(Mark::ImagesRefused), .. })) {
            let unanswered = entries.iter_mut().rev().take_while(|entry| !matches!(entry, Entry::Reply { .. }));
            if unanswered.map(Entry::drop_images).filter(|had| *had).count() == 0 {
                entries.iter_mut().for_each(|entry| _ = entry.drop_images());
            }
        }
        entries.push(entry);
    }
    Ok(entries)
}
