//! Makes a workspace. Doing so again, after success or failure, is harmless.

use anyhow::{Result, ensure};
use manyhands_protocol::action::{Open, Opened, Requester};

use super::{Lease, Record, offered, record::branch_name, take_over};
use crate::{git::Remote, guides, proxy, sandbox::Backend};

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
            .collect(),
        guides,
    })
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
    let branch = [plain.clone()].into_iter().chain((2..).map(|n| format!("{plain}-{n}"))).find(|name| !is_taken(name));

    let mut theirs = None;
    let mut take_over_note = None;
    if let Some(wanted) = &open.take_over {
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
            pushed: theirs.clone(),
            theirs,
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
