//! Working on the branch of somebody's pull request, where the machine's policy allows that.

use anyhow::{Result, ensure};

use super::Record;
use crate::{
    git::{Git, Mirror, Remote},
    policy::Repo,
};

/// The commit to start from, or why the ticket must use a branch of its own.
pub async fn head(
    repo: &Repo,
    git: &Git,
    remote: &Remote,
    mirror: &Mirror,
    base: &str,
    branch: &str,
) -> Result<String> {
    let is_name = !branch.starts_with(['-', '@'])
        && git.find(&["check-ref-format", &format!("refs/heads/{branch}")]).await?.is_some();
    ensure!(is_name, "that is not a branch's name");
    ensure!(repo.lets_take_over(branch), "the machine's policy does not list it under `take_over`");
    ensure!(branch != base && branch != remote.default_branch(git).await?, "it is the branch that work starts from");
    mirror.tip(git, branch).await?.ok_or_else(|| anyhow::anyhow!("it no longer exists"))
}

/// What the Worker is told.
pub fn note(branch: &str, outcome: &Result<String>) -> String {
    let branch = branch[..branch.floor_char_boundary(200)].escape_debug();
    match outcome {
        Ok(_) => format!(
            "You are on `{branch}`, the branch of the pull request that you were asked on. `deliver` adds to it."
        ),
        Err(why) => format!(
            "The pull request that you were asked on is at `origin/{branch}`. You cannot push to it: {why:#}. \
             What you deliver becomes a pull request of its own, so say that in your report."
        ),
    }
}

/// The owner may have changed the policy since.
pub fn still_allowed(repo: &Repo, record: &Record) -> Result<()> {
    ensure!(
        !record.is_taken_over || repo.lets_take_over(&record.branch),
        "Nothing was pushed: the machine's policy no longer lists {} under `take_over`",
        record.branch
    );
    Ok(())
}
