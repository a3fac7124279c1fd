//! CI runs a pushed branch's configuration with the repository's secrets, before anybody has reviewed it. So a change
//! to that configuration waits for the machine's owner.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use globset::{GlobBuilder, GlobSet};

use super::inspect::{self, Candidate, name_some};
use crate::{
    daemon::Daemon,
    home,
    workspace::{Lease, Workspace, still_offered},
};

const CI_CONFIGURATION: &[&str] = &[
    ".{github,gitea,forgejo,gitlab}",
    ".{github,gitea,forgejo}/{workflows,actions}",
    ".{azure-pipelines,buildkite,builds,ci,circleci,semaphore,teamcity,tekton,woodpecker}",
    ".gitlab/ci",
    "**/*.gitlab-ci.{yml,yaml}",
    ".{appveyor,cirrus,drone,travis,woodpecker}.*",
    "{appveyor,azure-pipelines*,bitbucket-pipelines,bitrise,buildspec,cloudbuild,codemagic}.{yml,yaml}",
    "**/Jenkinsfile*",
];

fn ci_configuration() -> GlobSet {
    let patterns = CI_CONFIGURATION.iter().flat_map(|pattern| {
        // The forges' own folders also hold templates and owners' files, so only a link in their place counts.
        let is_forge = pattern.ends_with("gitlab}");
        [Some(pattern.to_string()), (!is_forge).then(|| format!("{pattern}/**"))].into_iter().flatten()
    });
    let globs = patterns.map(|it| GlobBuilder::new(&it).literal_separator(true).case_insensitive(true).build());
    GlobSet::new(globs.map(|glob| glob.expect("a valid glob"))).expect("valid globs")
}

/// The difference that the owner is shown.
pub fn diff_file(workspace_folder: &Path) -> PathBuf {
    workspace_folder.join("awaiting.diff")
}

/// `fork` is where the branch leaves its base.
pub async fn require(lease: &Lease, candidate: &Candidate<'_>, fork: &str) -> Result<()> {
    let (record, Candidate { git, head, .. }) = (lease.record()?, candidate);
    if still_offered(&lease.daemon.policy(), &record)?.allow_ci_changes || record.approved.as_deref() == Some(head) {
        return Ok(());
    }
    // Going back to before the ticket began would bring old configuration back to life, with no change to show for it.
    let went_back = fork != record.base_commit && !git.is_ancestor(&record.base_commit, fork).await?;
    let from = if went_back { &record.base_commit } else { fork };
    let earlier = if went_back { inspect::changes(git, from, head).await? } else { Vec::new() };
    let is_ci = ci_configuration();
    let changes = if went_back { &earlier } else { candidate.changes };
    let mut paths: Vec<_> =
        changes.iter().map(|change| change.path.as_str()).filter(|path| is_ci.is_match(path)).collect();
    // What the remote already has, on the base or on this branch, needs nobody's word.
    for commit in candidate.known {
        if !paths.is_empty() {
            let differences = inspect::changes(git, commit, head).await?;
            let differing: std::collections::HashSet<_> = differences.iter().map(|it| it.path.as_str()).collect();
            paths.retain(|path| differing.contains(path));
        }
    }
    if paths.is_empty() {
        return Ok(());
    }

    ensure!(
        paths.len() <= 200,
        "The branch changes {} files of CI configuration, which is too many to approve",
        paths.len()
    );
    let show = ["--literal-pathspecs", "diff-tree", "-r", "--patch", "--text", "--no-renames", from, head, "--"];
    home::save(&diff_file(&lease.workspace.folder), git.text(&[&show[..], &paths].concat()).await?.as_bytes())?;
    lease.workspace.update(|record| record.awaiting = Some(head.to_string()))?;
    let ticket = record.ticket_name();
    if record.awaiting.as_deref() != Some(head) {
        tracing::warn!("{ticket} changes CI configuration, and waits for you. See it with `hand approve {ticket}`");
    }
    bail!(
        "The branch changes CI configuration ({}), so the owner of this machine must first run `hand approve {ticket}` \
         on it. Ask for that with a question, and change nothing meanwhile: an approval is for commit {head:.12} alone. \
         You will be told when it is given. Or undo those changes and deliver the rest",
        name_some(&paths)
    )
}

pub fn grant(daemon: &Daemon, workspace: &Workspace, commit: &str) -> Result<()> {
    ensure!(
        workspace.record().is_some_and(|record| record.awaiting.as_deref() == Some(commit)),
        "that is not the whole id of the commit that waits. Leave it out to see what waits now"
    );
    workspace.update(|record| record.approved = record.awaiting.take())?;
    let text = format!(
        "The machine's owner approved the CI changes in commit {commit:.12}. Deliver again, with no further change."
    );
    daemon.notice(workspace.id, text);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ci_configuration_is_told_from_its_neighbours() {
        let is_ci = ci_configuration();
        let ci =
            ".github .github/workflows/a.yml .GitHub/Actions/a/b.js .gitlab-ci.yml .ci/run ops/Jenkinsfile .travis.yml";
        ci.split(' ').for_each(|path| assert!(is_ci.is_match(path), "{path}"));
        let other = ".github/CODEOWNERS docs/.github/workflows/a.yml src/ci/run .citation";
        other.split(' ').for_each(|path| assert!(!is_ci.is_match(path), "{path}"));
    }
}
