//! A Worker gets a request on a real hand. The hidden check then runs on what it pushed, in another sandbox.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Instant,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use manyhands_protocol::{
    action::{Action, Exit, Open, Outcome},
    message::{OpId, ToHand, WorkspaceId},
};
use tokio::process::Command;

use super::{Lab, PERSON, Run, cases::Work, open_ticket};
use crate::{
    enrollment,
    ids::MachineId,
    local::LocalHand,
    states::{RoleName, Stage},
    store::{machines, sessions, tickets},
    text::{self, headline},
    ticket,
};

pub async fn run(lab: &Lab<'_>, cases: &[Work], hand: &mut LocalHand, folder: &Path) -> Result<Vec<Run>> {
    lab.require_model(RoleName::Worker).await?;
    let key = hand.join(&lab.brain.url.to_string()).await?;
    if let Some(policy) = lab.settings.hand_policy {
        fs::copy(policy, hand.home.join("policy.toml")).with_context(|| format!("cannot read {}", policy.display()))?;
    }
    for (number, case) in lab.numbered(cases) {
        let made = make_repo(case, folder.join("repos").join(repo_name(number))).await;
        hand.offer(&made.with_context(|| format!("cannot make the repository of the case `{}`", case.name))?).await?;
    }
    let id = enrollment::approve(&mut *lab.brain.db.conn().await?, crate::tokens::DATABASE_USER, key, None).await?;
    let measuring = async {
        let online = async || Ok(machines::get(&mut *lab.brain.db.conn().await?, id).await?.filter(|it| it.online));
        let machine = lab.wait_for(online).await?.context("the hand did not connect")?;
        ensure!(machine.takes_work(), "this machine takes no work: {}", machine.unavailable.unwrap_or_default());
        let runs = lab.numbered(cases).map(async |(number, case)| {
            one(lab, id, &repo_name(number), case).await.with_context(|| format!("the case `{}`", case.name))
        });
        // More would count the wait for a slot as a case's time.
        lab.gather(runs, lab.settings.at_once.min(machine.slots as usize)).await
    };
    tokio::select! {
        runs = measuring => runs,
        ended = hand.keep_running() => ended.and(Err(anyhow!("the hand has ended"))),
    }
}

fn repo_name(number: usize) -> String {
    format!("project-{number}")
}

/// A copy for one run, so that nothing is pushed to the original. It holds no later commit, which might be the answer.
async fn make_repo(case: &Work, folder: PathBuf) -> Result<PathBuf> {
    fs::create_dir_all(&folder)?;
    git(&folder, &["init", "--quiet", "--template=", "--initial-branch=main"]).await?;
    if let Some(source) = &case.repo {
        let commit = case.commit.as_deref().unwrap_or("HEAD").trim();
        git(&folder, &["fetch", "--quiet", "--no-tags", "--update-shallow", "--", source, commit]).await?;
        git(&folder, &["update-ref", "refs/heads/main", "FETCH_HEAD^{commit}"]).await?;
        return Ok(folder);
    }
    for (path, text) in &case.files {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&folder))?;
        fs::write(path, text)?;
    }
    git(&folder, &["add", "--all", "--force"]).await?;
    let author = ["-c", "user.name=Manyhands", "-c", "user.email=manyhands@noreply.invalid"];
    git(&folder, &[&author[..], &["commit", "--quiet", "--no-gpg-sign", "--message=Start"]].concat()).await?;
    Ok(folder)
}

async fn git(folder: &Path, arguments: &[&str]) -> Result<()> {
    let mut command = Command::new("git");
    // Under a git hook these would name the caller's own repository.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        command.env_remove(name);
    }
    command
        .current_dir(folder)
        .args(["-c", "core.hooksPath=/dev/null"])
        .args(arguments)
        .env("GIT_TERMINAL_PROMPT", "0");
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await.context("cannot run git")?;
    ensure!(output.status.success(), "git: {}", text::from_bytes(&output.stderr).trim());
    Ok(())
}

async fn one(lab: &Lab<'_>, machine: MachineId, repo: &str, case: &Work) -> Result<Run> {
    let (space, began) = (lab.space(repo, "").await?, Instant::now());
    let mut tx = lab.brain.begin(space).await?;
    let id = open_ticket(&mut tx, "work", &headline(&case.request, 60), &case.request, repo).await?.id;
    tx.commit().await?;
    let at_rest = async || {
        let ticket = tickets::get(&mut *lab.brain.db.conn().await?, id).await?;
        Ok(ticket.filter(|it| !matches!(it.stage, Stage::Working | Stage::WaitingForMachine)))
    };
    let (ended, took) = (lab.wait_for(at_rest).await?, began.elapsed());

    let mut tx = lab.brain.begin(space).await?;
    let mut ticket = tx.ticket(id).await?;
    if !ticket.stage.has_ended() {
        ticket::stop(&mut tx, &mut ticket, PERSON).await?;
    }
    let spent = sessions::spent_on(&mut tx, id).await?;
    tx.commit().await?;
    let failure = match ended.as_ref().map(|it| (it, it.commit.as_ref().filter(|_| it.stage == Stage::Done))) {
        None => Some(lab.too_slow()),
        Some((_, Some(commit))) => check(lab, machine, repo, commit, case).await?,
        Some((it, None)) => {
            let what = if it.stage == Stage::Done { "done with no delivery" } else { it.stage.as_str() };
            Some(format!("{what}: {}", headline(it.note.as_deref().or(it.summary.as_deref()).unwrap_or_default(), 200)))
        }
    };
    Ok(Run::new("work", &case.name, failure, spent, took))
}

/// Returns why the check failed.
async fn check(lab: &Lab<'_>, machine: MachineId, repo: &str, commit: &str, case: &Work) -> Result<Option<String>> {
    let link = lab.brain.links.get(machine).context("the hand is gone")?;
    let timeout_s = lab.settings.timeout.as_secs().try_into().unwrap_or(u32::MAX).max(1);
    let bash = |command| Action::Bash { command, terminal: false, patience_ms: u32::MAX, timeout_s };
    let open = Action::Open(Open {
        repo: repo.into(),
        ticket: 0,
        title: "check".into(),
        requester: None,
        take_over: None,
        handover: None,
    });
    let hidden = case.hidden.iter().map(|(path, text)| Action::Write { path: path.clone(), content: text.clone() });
    let checkout = bash(format!("git checkout --quiet --force --detach {commit}"));
    let actions = [open, checkout].into_iter().chain(hidden).chain([bash(case.check.clone())]);

    let (mut op, mut failure) = (OpId { workspace: WorkspaceId::random(), seq: 0 }, None);
    for action in actions {
        op.seq += 1;
        match link.run(op, action, false, false).await.context("the hand is gone")? {
            Outcome::Finished(end) if end.exit != Exit::Code(0) => {
                let printed = text::from_bytes(&[end.output.head, end.output.tail].concat());
                let last = printed.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("it printed nothing");
                failure = Some(format!("the hidden check failed: {}", headline(last, 200)));
                break;
            }
            Outcome::Failed(why) | Outcome::Unknown(why) => bail!("its check could not be run: {why}"),
            _ => link.send(ToHand::Release(op)),
        }
    }
    link.send(ToHand::Halt(op));
    Ok(failure)
}
