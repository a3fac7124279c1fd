//! What the daemon remembers of a workspace. No sandbox can see it.

use std::{fs, path::Path};

use anyhow::{Context, Result, bail};
use manyhands_protocol::{message::WorkspaceId, proof::Trial};
use serde::{Deserialize, Serialize};

use crate::audit::Actor;
use crate::home::{self, Home};

const FILE: &str = "record.json";
const LONGEST_SLUG: usize = 40;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub repo: String,
    /// The name may come to mean another repository, which this workspace must then not reach.
    pub source: String,
    pub ticket: u64,
    pub branch: String,
    pub base_branch: String,
    pub base_commit: String,
    /// The trailer that credits the requester.
    pub credit: String,
    pub notes: Vec<String>,
    /// Whether the branch is that of somebody's pull request.
    pub is_taken_over: bool,
    /// What came of being asked to work on one.
    pub take_over_note: Option<String>,
    /// Whether `Open` has succeeded.
    pub is_open: bool,
    /// Whether the clone is whole. If it is not, it holds nobody's work.
    pub has_clone: bool,
    pub pushed: Option<String>,
    /// A push that began, and may or may not have arrived.
    pub pushing: Option<String>,
    /// The newest commit that somebody else put on the branch. No push may drop it.
    pub theirs: Option<String>,
    /// A commit that changes CI configuration, and waits for the owner.
    pub awaiting: Option<String>,
    /// The one such commit that may be pushed.
    pub approved: Option<String>,
    /// The last commit whose proof did not hold, and how it was tried.
    pub refuted: Option<(String, Trial)>,
}

impl Record {
    pub fn load(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE);
        let parsed = home::read_if_present(&path)?.map(|bytes| serde_json::from_slice(&bytes));
        parsed.transpose().with_context(|| format!("{} is damaged", path.display()))
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        home::private_dir(folder)?;
        home::save(&folder.join(FILE), &serde_json::to_vec_pretty(self)?)
    }

    /// With their workspaces' ids, by ticket.
    pub fn all(home: &Home) -> Vec<(WorkspaceId, Self)> {
        let folders = fs::read_dir(home.workspaces()).into_iter().flatten().flatten();
        let load = |folder: fs::DirEntry| {
            let id = hex::decode(folder.file_name().as_encoded_bytes()).ok()?.try_into().ok()?;
            Some((WorkspaceId(id), Self::load(&folder.path()).ok()??))
        };
        let mut all: Vec<_> = folders.filter_map(load).collect();
        all.sort_by_key(|(_, record)| record.ticket);
        all
    }

    /// By a ticket's name or number, or by a workspace's id.
    pub fn find(home: &Home, given: &str) -> Result<(WorkspaceId, Self)> {
        let wanted = given.trim().to_ascii_lowercase();
        let number = Self::number_in(given);
        let mut found = Self::all(home);
        found.retain(|(id, record)| Some(record.ticket) == number || id.to_string() == wanted);
        if found.len() > 1 {
            let choices: String =
                found.iter().map(|(id, record)| format!("\n  {id}  {}  {}", record.repo, record.branch)).collect();
            bail!("more than one workspace is for {given}. Give the id of one:{choices}");
        }
        found.pop().with_context(|| format!("{given} has no workspace on this machine. `hand workspaces` lists them"))
    }

    /// The number in `tkt_12`, however that is typed.
    pub fn number_in(given: &str) -> Option<u64> {
        given.trim().to_ascii_lowercase().trim_start_matches("tkt").trim_start_matches(['_', '-']).parse().ok()
    }

    pub fn actor(&self) -> Actor {
        Actor { repo: self.repo.clone(), ticket: self.ticket_name() }
    }

    pub fn ticket_name(&self) -> String {
        format!("tkt_{}", self.ticket)
    }
}

/// Whatever the title holds, the name is a valid branch under `manyhands/`.
pub fn branch_name(ticket: u64, title: &str) -> String {
    let mut slug = String::new();
    for word in title.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
        if !slug.is_empty() && slug.len() + word.len() > LONGEST_SLUG {
            break;
        }
        slug.extend(["-", &word[..word.len().min(LONGEST_SLUG)]]);
    }
    format!("manyhands/tkt-{ticket}{}", slug.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_becomes_a_short_plain_name() {
        assert_eq!(branch_name(12, "Short title!"), "manyhands/tkt-12-short-title");
        assert_eq!(branch_name(1, "../../main:refs/heads/main.lock"), "manyhands/tkt-1-main-refs-heads-main-lock");
        assert_eq!(branch_name(2, "修复"), "manyhands/tkt-2");
        assert_eq!(branch_name(3, &"long ".repeat(99)), format!("manyhands/tkt-3{}", "-long".repeat(8)));
        assert_eq!(branch_name(4, &"x".repeat(99)), format!("manyhands/tkt-4-{}", "x".repeat(40)));
    }
}
