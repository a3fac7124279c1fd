//! A rule: work that is wanted although nobody asked for it.

use serde::Deserialize;
use toml::Spanned;

use super::{Access, Budget, Lower, Name, Paths, Scope, Source};
use crate::settings::word;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub(super) name: Spanned<Name>,
    pub source: Source,
    /// Thread keys.
    pub scope: Scope,
    /// Every kind of event, if empty.
    #[serde(default)]
    pub events: Vec<Lower>,
    /// Who can authorize: `people`, `bots`, `anyone`, or a person's or account's name.
    #[serde(default = "people_and_bots")]
    pub from: Vec<Lower>,
    /// What qualifies, for the Assessor.
    pub when: String,
    pub repo: Option<Lower>,
    #[serde(default = "read_only", deserialize_with = "word")]
    pub access: Access,
    #[serde(default)]
    pub paths: Paths,
    pub max_diff_lines: Option<u32>,
    /// When the Worker must ask a person.
    pub escalate: Option<String>,
    /// The key of the thread that gets results, if not the trigger's own. `slack:C0123` names one of another source.
    pub report_to: Option<String>,
    #[serde(default)]
    pub quiet: bool,
    /// Whether a delivery needs a reproduction that fails without the fix. Unless stated, a quiet one does.
    pub reproduce: Option<bool>,
    /// The name in brain.toml of the model for its Workers.
    pub model: Option<String>,
    #[serde(default)]
    pub budget: Budget,
}

fn read_only() -> Access {
    Access::ReadOnly
}

fn people_and_bots() -> Vec<Lower> {
    vec![Lower::of("people"), Lower::of("bots")]
}

impl Rule {
    pub fn name(&self) -> &str {
        self.name.get_ref()
    }
}
