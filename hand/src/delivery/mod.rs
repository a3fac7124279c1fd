//! Delivery: commit in the sandbox, take the commits out, inspect and try them, and push one branch against an expected head.

pub mod approval;
pub mod checkpoint;
mod inspect;
mod lfs;
mod scan;
mod staging;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use inspect::Candidate;
pub use inspect::name_some;
use manyhands_protocol::{
    action::{Bounds, Delivered, Outcome},
    message::OpId,
    proof::Trial,
};
use staging::Staging;

use crate::{
    audit::Kind,
    git::{Git, without_credentials},
    proof::{self, Commit},
    workspace::{Lease, Record, SCRIPT_DEADLINE, Upstream, still_offered, take_over},
};

/// Each travels as one argument of a command.
const LONGEST_TEXT: usize = 100_000;

pub async fn deliver(
    lease: &Lease,
    seq: u64,
    title: &str,
    body: &str,
    bounds: &Bounds,
    trial: &Trial,
) -> Result<Outcome> {
    let _exclusive = lease.workspace.exclusive.lock().await;
    ensure!(!title.trim().is_empty(), "Nothing was pushed: the title is empty");
    ensure!(
        title.len() + body.len() <= LONGEST_TEXT,
        "Nothing was pushed: the title and body are over {LONGEST_TEXT} bytes"
    );
    match prepare(lease, seq, title, body, bounds, trial).await.context("Nothing was pushed")? {
        Ok(ready) => {
            lease.daemon.outlet.until_wanted(OpId { workspace: lease.workspace.id, seq }).await;
            push(lease, &ready).await.map(|()| Outcome::Delivered(ready.delivered))
        }
        Err(refuted) => Ok(refuted),
    }
}

/// A branch that has passed inspection.
struct Ready {
    staging: Staging,
    upstream: Upstream,
    large_files: Vec<PathBuf>,
    delivered: Delivered,
}

/// The inner error is a proof that does not hold.
async fn prepare(
    lease: &Lease,
    seq: u64,
    title: &str,
    body: &str,
    bounds: &Bounds,
    trial: &Trial,
) -> Result<Result<Ready, Outcome>> {
    let (daemon, record, sandbox) = (&lease.daemon, lease.record()?, lease.sandbox().await?);
    lease.fetch().await?;
    let mut upstream = lease.upstream().await?;
    lease.fetch_parts(&mut upstream).await;
    let (git, mirror, base, expected) =
        (daemon.git(), &upstream.recipe.mirror, &upstream.recipe.base.clone(), &upstream.tip);

    let arguments: [&str; _] = [&record.branch, &title.replace('\0', ""), &body.replace('\0', ""), &record.credit];
    let said = sandbox.script(include_str!("commit.sh"), &arguments, Some(seq), SCRIPT_DEADLINE).await?;
    let head = commit_named(&said)?;

    let known: Vec<&str> = [base.as_str()].into_iter().chain(expected.as_deref()).collect();
    let staging = Staging::new(&daemon.home, &git, mirror).await?;
    staging.import(&sandbox, seq, head, &known).await?;
    let git = &staging.git;

    let Some(fork) = git.find(&["merge-base", base, head]).await? else {
        bail!("The branch shares no history with origin/{}. Put your changes on top of that", record.base_branch)
    };
    let changes = inspect::changes(git, &fork, head).await?;
    ensure!(
        !changes.is_empty() || (expected.is_some() && fork != head) || expected.as_deref() == Some(head),
        "The branch changes nothing against origin/{}",
        record.base_branch
    );
    keep_their_commits(lease, git, &record, expected.as_deref(), head).await?;
    let large_files = lfs::import(&staging, mirror, &sandbox, seq, head, &known).await?;
    let candidate = Candidate { git, head, known: &known, changes: &changes, large_files: &large_files };
    let is_new = expected.as_deref() != Some(head);
    if is_new {
        let (policy, vault) = (daemon.policy(), &daemon.proxy.vault);
        vault.learn(&policy, &record.repo).await;
        inspect::inspect(&candidate, bounds, &vault.detector(&policy, &record.repo)).await?;
    }
    let added = match trial.reproduction {
        Some(_) => git.text(&["diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", &fork, head]).await?,
        None => String::new(),
    };
    let (changed, added) = (changes.iter().map(|change| &*change.path).collect(), added.split('\0').collect());
    let commit = Commit { id: head, fork: &fork, changed, added, staging: staging.folder.path() };
    let proof = proof::gather(lease, &mut upstream.recipe, &commit, trial).await?;
    let attempt = Some((head.to_owned(), trial.clone()));
    if !(proof.holds() || trial.may_insist && record.refuted == attempt) {
        lease.workspace.update(|record| record.refuted = attempt)?;
        return Ok(Err(Outcome::Refuted { commit: head.into(), proof }));
    }
    if is_new {
        // Last, so that the owner is asked only about a commit that can go.
        approval::require(lease, &candidate, &fork).await?;
    }

    let sum = |count: fn(&inspect::Change) -> u32| changes.iter().map(count).fold(0, u32::saturating_add);
    let delivered = Delivered {
        branch: record.branch.clone(),
        commit: head.into(),
        files: sum(|_| 1),
        added: sum(|change| change.added),
        removed: sum(|change| change.removed),
        patch: inspect::patch(git, &fork, head).await,
        proof,
    };
    Ok(Ok(Ready { staging, upstream, large_files, delivered }))
}

fn is_object_id(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A ticket may rewrite its own commits, and never drop a person's.
async fn keep_their_commits(lease: &Lease, git: &Git, record: &Record, tip: Option<&str>, head: &str) -> Result<()> {
    let is_ours = tip == record.pushed.as_deref() || tip == record.pushing.as_deref();
    let theirs = tip.and(if is_ours { record.theirs.as_deref() } else { tip });
    if let Some(theirs) = theirs {
        ensure!(
            git.is_ancestor(theirs, head).await?,
            "Somebody else pushed {theirs:.12} to {0}, and this would drop it. Run `git merge origin/{0}`, then deliver again",
            record.branch
        );
    }
    // This also settles whether an interrupted push arrived.
    let pushed = if is_ours && tip.is_some() { tip } else { record.pushed.as_deref() };
    if theirs != record.theirs.as_deref() || pushed != record.pushed.as_deref() {
        lease.workspace.update(|it| (it.theirs, it.pushed) = (theirs.map(Into::into), pushed.map(Into::into)))?;
    }
    Ok(())
}

async fn push(lease: &Lease, ready: &Ready) -> Result<()> {
    let Delivered { branch, commit, .. } = &ready.delivered;
    let record = lease.record()?;
    take_over::still_allowed(still_offered(&lease.daemon.policy(), &record)?, &record)?;
    let Upstream { recipe, remote, tip: expected } = &ready.upstream;
    if expected.as_ref() != Some(commit) {
        recipe
            .caller
            .record(Kind::Push, &format!("{commit} to {branch} at {}", without_credentials(&remote.push_url)))?;
        let uploaded = lfs::push(&ready.staging, &recipe.mirror, remote, &recipe.base, &ready.large_files).await;
        uploaded.context("Nothing was pushed: the Git LFS files could not be uploaded")?;
        // Written first, so that after a crash this commit is not taken for a person's.
        lease.workspace.update(|record| record.pushing = Some(commit.clone()))?;
        let lock = format!("--force-with-lease=refs/heads/{branch}:{}", expected.as_deref().unwrap_or_default());
        let what = format!("{commit}:refs/heads/{branch}");
        let push =
            ["push", "--quiet", "--no-follow-tags", "--recurse-submodules=no", &lock, "--", &remote.push_url, &what];
        if let Err(error) = ready.staging.git.towards(remote).text(&push).await {
            let complaint = format!("{error:#}");
            let advice = if complaint.contains("stale info") {
                "The branch moved on the remote just now. Deliver again to see how"
            } else if complaint.contains("currently checked out") {
                "The machine's owner has this branch checked out, and must switch to another before it can be updated"
            } else {
                "The push failed. Your commits are kept, and it is safe to deliver again"
            };
            bail!("{advice}.\n{complaint}");
        }
    }
    lease.workspace.update(|record| {
        record.pushed = Some(commit.clone());
        (record.pushing, record.awaiting, record.approved) = (None, None, None);
    })?;
    // If this fails, the next fetch makes up for it.
    let _ = recipe.mirror.note_push(&lease.daemon.git(), ready.staging.folder.path(), commit, branch).await;
    Ok(())
}

/// The last line that a script in the clone printed.
fn commit_named(said: &str) -> Result<&str> {
    said.lines().last().filter(|line| is_object_id(line)).context("The clone did not name its commit")
}
