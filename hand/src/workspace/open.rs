//! Makes a workspace. Doing so again, after success or failure, is harmless.

use std::rc::Rc;

use anyhow::{Result, ensure};
use manyhands_protocol::action::{Checkpoint, Open, Opened, Requester};

use super::{Lease, Record, offered, record::branch_name, take_over};
use crate::{
    delivery::checkpoint,
    git::Remote,
    guides, proxy,
    sandbox::{Backend, Sandbox},
};

pub async fn open(lease: &Lease, open: Open) -> Result<Opened> {
    let workspace = &lease.workspace;
    let _exclusive = workspace.exclusive.lock().await;
    match workspace.record() {
        Some(record) if record.has_clone || record.is_open => {
            ensure!(record.repo == open.repo, "This workspace belongs to the repository `{}`", record.repo);
        }
        _ => choose_base_and_branch(lease, &open).await?,
    }
    let chosen = lease.record()?;
    let (sandbox, guides) = tokio::join!(lease.sandbox_even_if_unopened(), guides::list(&lease.daemon, &chosen));
    let (sandbox, guides) = (sandbox?, guides?);
    let arrival = match &open.handover {
        Some(handover) => Some(begin_after_move(&sandbox, &chosen, handover.checkpoint.as_ref()).await),
        None => None,
    };
    let record = workspace.update(|record| record.is_open = true)?;

    let confinement = match sandbox.plan.backend {
        Backend::Unconfined => "Commands run with no sandbox, as the machine's owner. Stay inside the workspace.",
        _ => "Commands run in a sandbox with a localhost of its own. Only the clone, $HOME and /tmp are writable.",
    };
    let origin = "`origin` is a read-only mirror, brought up to date when you deliver and when the ticket wakes. \
        Only `deliver` pushes. Background processes and /tmp last until the ticket goes idle.";
    Ok(Opened {
        branch: record.branch.clone(),
        base_branch: record.base_branch.clone(),
        base_commit: record.base_commit.clone(),
        root: sandbox.plan.root.display().to_string(),
        notes: [confinement.into(), origin.into()]
            .into_iter()
            .chain(proxy::briefing(&lease.daemon.policy(), &record.repo))
            .chain(lease.daemon.policy().mcp_briefing(&record.repo))
            .chain(record.take_over_note.clone())
            .chain(record.notes.clone())
            .chain(arrival)
            .collect(),
        guides,
    })
}

/// Says what the workspace began with.
async fn begin_after_move(sandbox: &Rc<Sandbox>, record: &Record, checkpoint: Option<&Checkpoint>) -> String {
    let start = record
        .pushed
        .as_ref()
        .map_or("the base, as nothing of it is on the remote".into(), |tip| format!("its pushed commit {tip:.12}"));
    let Some(checkpoint) = checkpoint else { return format!("When the ticket moved here, it began again at {start}.") };
    match checkpoint::restore(sandbox, checkpoint).await {
        Ok(()) => {
            "When the ticket moved here, its unpushed commits and uncommitted files came along from a checkpoint."
                .into()
        }
        Err(why) => {
            format!("When the ticket moved here, it began again at {start}. Its checkpoint could not be used: {why:#}")
        }
    }
}

async fn choose_base_and_branch(lease: &Lease, open: &Open) -> Result<()> {
    let (daemon, policy, git) = (&lease.daemon, lease.daemon.policy(), lease.daemon.git());
    let repo = offered(&policy, &open.repo)?;
    let (remote, mirror) = (Remote::of(&git, &repo.source).await?, daemon.mirrors.of(&repo.source));
    let (base_branch, base_commit) = mirror.fetch_base(&git, &remote, repo.branch.as_deref()).await?;

    // Ticket numbers start again with a new database, and a ticket must never take over another's branch.
    let listing =
        git.at(mirror.path()).text(&["for-each-ref", "--format=%(refname:strip=2)", "refs/heads/manyhands/"]).await?;
    let others = Record::all(&daemon.home);
    let own_id = lease.workspace.id;
    let is_taken = |name: &String| {
        *name == base_branch
            || listing.lines().any(|line| line == name)
            || others.iter().any(|(id, other)| *id != own_id && other.source == repo.source && other.branch == *name)
    };
    let plain = branch_name(open.ticket, &open.title);
    // A pull request's branch is taken over anew, by this machine's own policy.
    let handover = open.handover.as_ref().filter(|it| Some(&it.branch) != open.take_over.as_ref());
    let (branch, tip) = match handover {
        Some(handover) => {
            let branch = &handover.branch;
            let is_count = |rest: &str| rest.strip_prefix('-').is_some_and(|count| count.parse::<u16>().is_ok());
            let is_its_own = branch.strip_prefix(&plain).is_some_and(|rest| rest.is_empty() || is_count(rest));
            ensure!(is_its_own && *branch != base_branch, "A ticket that moves here can continue only {plain}");
            (Some(branch.clone()), mirror.tip(&git, branch).await?)
        }
        None => (
            [plain.clone()].into_iter().chain((2..).map(|n| format!("{plain}-{n}"))).find(|name| !is_taken(name)),
            None,
        ),
    };

    let mut theirs = None;
    let mut take_over_note = None;
    if let Some(wanted) = open.take_over.as_ref().filter(|_| handover.is_none()) {
        let head = take_over::head(repo, &git, &remote, &mirror, &base_branch, wanted).await;
        (take_over_note, theirs) = (Some(take_over::note(wanted, &head)), head.ok());
    }
    let branch = if theirs.is_some() { open.take_over.clone() } else { branch };

    lease.workspace.update(|record| {
        *record = Record {
            repo: open.repo.clone(),
            source: repo.source.clone(),
            ticket: open.ticket,
            branch: branch.expect("there are endless names"),
            base_branch,
            base_commit,
            credit: open.requester.as_ref().map(credit).unwrap_or_default(),
            is_taken_over: theirs.is_some(),
            take_over_note,
            pushed: theirs.clone().or(tip.clone()),
            // After a move only the brain says whose commits these are, so they are kept as a person's would be.
            theirs: theirs.or(tip),
            ..Record::default()
        }
    })?;
    Ok(())
}

/// A trailer of one line, whatever the name holds.
fn credit(requester: &Requester) -> String {
    let plain =
        |text: &str| -> String { text.chars().filter(|c| !c.is_control() && !"<>".contains(*c)).take(200).collect() };
    match &requester.email {
        Some(email) => format!("Co-authored-by: {} <{}>", plain(&requester.name), plain(email)),
        None => format!("Requested-by: {}", plain(&requester.name)),
    }
}
