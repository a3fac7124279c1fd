//! The one place where a delivery is examined before it leaves the machine.

use anyhow::{Context, Result, ensure};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use manyhands_protocol::action::Bounds;

use crate::{git::Git, redact::Redactor};

const MOST_PATHS_NAMED: usize = 20;

/// A branch that is about to be pushed, in a repository that only the daemon has written.
pub struct Candidate<'a> {
    pub git: &'a Git,
    pub head: &'a str,
    /// Commits that the remote has. `git rev-list HEAD --not KNOWN...` lists every commit that the push adds.
    pub known: &'a [&'a str],
    /// The branch against its base.
    pub changes: &'a [Change],
    /// The content of new Git LFS files, which the commits only point to.
    pub large_files: &'a [std::path::PathBuf],
}

#[derive(Debug, PartialEq)]
pub struct Change {
    pub path: String,
    pub added: u32,
    pub removed: u32,
}

/// An error refuses the delivery, and tells the model why.
pub async fn inspect(candidate: &Candidate<'_>, bounds: &Bounds, secrets: &Redactor) -> Result<()> {
    let new_commits = [&["rev-list", "--count", candidate.head, "--not"], candidate.known].concat();
    let count: u64 = candidate.git.text(&new_commits).await?.parse()?;
    ensure!(count <= 1000, "The branch has {count} new commits, and at most 1000 are delivered. Squash them");
    within_bounds(candidate.changes, bounds)?;
    super::scan::refuse_secrets(candidate, secrets).await
}

/// A renamed file counts under both its names.
pub async fn changes(git: &Git, from: &str, to: &str) -> Result<Vec<Change>> {
    let options = ["diff-tree", "-r", "-z", "--numstat", "--no-renames", "--ignore-submodules=none", from, to];
    let listing = git.text(&options).await?;
    let change = |entry: &str| {
        let (added, rest) = entry.split_once('\t')?;
        let (removed, path) = rest.split_once('\t')?;
        // A binary file has dashes for its counts.
        Some(Change { path: path.into(), added: added.parse().unwrap_or(0), removed: removed.parse().unwrap_or(0) })
    };
    Ok(listing.split('\0').filter_map(change).collect())
}

/// For people to read, so a delivery does not fail for the lack of it.
pub async fn patch(git: &Git, from: &str, to: &str) -> String {
    let options = ["-c", "core.quotePath=false", "diff-tree", "-r", "--patch", "--no-renames", from, to];
    let patch = git.text(&options).await;
    let patch = patch.unwrap_or_else(|_| "\\ The diff is too large to show. It is on the branch.".into());
    match patch.as_bytes().get(..manyhands_protocol::limits::PATCH_BYTES) {
        Some(start) => {
            let lines = &patch[..start.iter().rposition(|byte| *byte == b'\n').unwrap_or(0)];
            format!("{lines}\n\\ The diff is cut here. The rest is on the branch.")
        }
        None => patch,
    }
}

fn within_bounds(changes: &[Change], bounds: &Bounds) -> Result<()> {
    if !bounds.paths.is_empty() {
        let allowed = globs(&bounds.paths)?;
        let outside: Vec<_> =
            changes.iter().map(|change| &*change.path).filter(|path| !allowed.is_match(path)).collect();
        ensure!(
            outside.is_empty(),
            "This ticket may change only {}, and the branch also changes {}. Undo those changes, or report that you are blocked",
            bounds.paths.join(", "),
            name_some(&outside)
        );
    }
    let lines: u64 = changes.iter().map(|change| u64::from(change.added) + u64::from(change.removed)).sum();
    if let Some(most) = bounds.max_lines {
        ensure!(
            lines <= most.into(),
            "This ticket may change at most {most} lines, and the branch changes {lines}. Make it smaller, or report that you are blocked"
        );
    }
    Ok(())
}

fn globs(patterns: &[String]) -> Result<GlobSet> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let glob =
            GlobBuilder::new(pattern.trim_start_matches("./").trim_start_matches('/')).literal_separator(true).build();
        set.add(glob.context("One of the ticket's path bounds is not a valid glob")?);
    }
    Ok(set.build()?)
}

pub fn name_some(paths: &[&str]) -> String {
    let named: Vec<_> = paths.iter().take(MOST_PATHS_NAMED).map(|path| path.escape_debug().to_string()).collect();
    match paths.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
