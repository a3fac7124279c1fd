//! The versioned texts that operators edit: a space's Policy, and its own instructions for the Router and for Workers.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use similar::TextDiff;

use crate::{
    error::{Error, Result, not_found, refuse},
    ids::SpaceId,
    mask::mask,
    policy::{
        self,
        apply::{self, Applied},
    },
    space::Tx,
    states::RoleName,
    store::{Conn, Time, audit::Actor, prompts, spaces},
    text::quote,
};

const MAX_PROMPT_CHARS: usize = 8000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "TextName")]
pub enum Kind {
    Policy,
    RouterPrompt,
    WorkerPrompt,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Policy, Self::RouterPrompt, Self::WorkerPrompt];

    pub fn name(self) -> &'static str {
        ["policy", "router-prompt", "worker-prompt"][self as usize]
    }

    fn reader(self) -> Option<RoleName> {
        [None, Some(RoleName::Router), Some(RoleName::Worker)][self as usize]
    }
}

impl std::str::FromStr for Kind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|kind| kind.name() == name);
        found.ok_or_else(|| format!("the texts are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// Version 0 is what a space starts with.
#[derive(Serialize, JsonSchema)]
pub struct Version {
    pub version: i32,
    pub source: String,
    pub applied_by: Option<String>,
    pub applied_at: Option<Time>,
}

/// The given version, or the one in force.
pub async fn get(conn: &mut Conn, space: SpaceId, kind: Kind, version: Option<i32>) -> Result<Version> {
    let (stored, first) = match kind.reader() {
        None => (spaces::policy(conn, space, version).await?, policy::BUILT_IN),
        Some(role) => (prompts::get(conn, space, role, version).await?, ""),
    };
    match (stored, version) {
        (Some(it), _) => Ok(Version {
            version: it.version,
            source: it.source,
            applied_by: Some(it.applied_by),
            applied_at: Some(it.applied_at),
        }),
        (None, None | Some(0)) => Ok(Version { version: 0, source: first.into(), applied_by: None, applied_at: None }),
        (None, Some(version)) => Err(not_found(format!("version {version} of the {}", kind.name()))),
    }
}

pub fn check_prompt(source: &str) -> Result<()> {
    let length = source.chars().count();
    if length > MAX_PROMPT_CHARS {
        refuse!("a prompt has up to {MAX_PROMPT_CHARS} characters, and this has {length}");
    }
    if mask(source) != source {
        refuse!("this holds what looks like a secret, which every model call would carry. Take it out");
    }
    Ok(())
}

/// With `based_on`, it refuses to overwrite a version that its author has not seen.
pub async fn apply(tx: &mut Tx, actor: Actor<'_>, kind: Kind, source: &str, based_on: Option<i32>) -> Result<Applied> {
    let space = tx.space;
    let current = get(tx, space, kind, None).await?;
    if based_on.is_some_and(|seen| seen != current.version) {
        let (author, version) = (current.applied_by.unwrap_or_default(), current.version);
        return Err(Error::Refused(format!(
            "{author} applied version {version} while you were editing. Copy your changes, reload, and make them again"
        )));
    }
    let applied = match kind.reader() {
        None => apply::apply(tx, source, actor.name).await?,
        Some(role) => {
            if role == RoleName::Router {
                tx.restart_router().await?;
            }
            Applied { version: prompts::add(tx, space, role, source, actor.name).await?, parked: Vec::new() }
        }
    };
    let parked = String::from_iter(applied.parked.iter().map(|ticket| format!(", parked {ticket}")));
    actor.did(tx, "text.applied", kind.name(), &format!("version {}{parked}", applied.version)).await?;
    Ok(applied)
}

/// A unified diff, in which line endings do not count.
pub fn patch(old: &str, new: &str) -> String {
    let (old, new) = (Vec::from_iter(old.lines()), Vec::from_iter(new.lines()));
    let diff = TextDiff::configure().timeout(Duration::from_millis(200)).diff_slices(&old, &new);
    diff.unified_diff().missing_newline_hint(false).to_string()
}

/// The team's prompt as a model is told it. It comes with an input, so a running context only grows by it. Its first
/// line differs for each version.
pub async fn instructions(tx: &mut Tx, role: RoleName) -> Result<Option<String>> {
    let space = tx.space;
    Ok(prompts::get(tx, space, role, None).await?.map(|prompt| {
        let heading = format!("The team's instructions to you (version {}, in place of any earlier)", prompt.version);
        match prompt.source.trim_start_matches('\u{feff}').trim() {
            "" => format!("{heading}: none."),
            // Marked, so that no line passes for a card, yet not as quoted words, which are only information.
            text => format!("{heading}:{}", format!("\n{}", quote(text)).replace("\n> ", "\n| ")),
        }
    }))
}
