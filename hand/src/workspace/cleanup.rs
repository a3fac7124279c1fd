//! Frees the files of idle workspaces that hold nothing unpushed. Their records stay, so that a later operation gets
//! the branch back.

use std::{
    collections::HashMap,
    fs,
    path::Path,
    rc::Rc,
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use manyhands_protocol::message::WorkspaceId;
use tokio::time::timeout;

use super::{Record, SCRIPT_DEADLINE, Workspace};
use crate::{
    daemon::Daemon,
    git::Mirror,
    home::Home,
    policy::Policy,
    sandbox::{self, Plan, Site, StopOnDrop},
};

const HOUR: Duration = Duration::from_secs(3600);
const LAST_USE: &str = "used";

pub async fn keep_tidy(daemon: Rc<Daemon>) {
    // A workspace is looked at once after each use.
    let mut examined = HashMap::new();
    loop {
        let policy = daemon.policy();
        daemon.workspaces.warm.prune(&daemon.home, &policy);
        for (id, _) in Record::all(&daemon.home).into_iter().filter(|(_, record)| record.has_clone) {
            let used = last_use(&daemon.home.workspace(id));
            if used.elapsed().is_ok_and(|idle| idle >= HOUR * policy.keep_hours) && examined.get(&id) != Some(&used) {
                match tidy(&daemon, id).await {
                    Ok(()) => _ = examined.insert(id, used),
                    Err(error) => tracing::warn!("Keeping workspace {id}, which could not be examined: {error:#}"),
                }
            }
        }
        let due = async {
            loop {
                daemon.workspaces.vacated.notified().await;
                if daemon.policy().keep_hours == 0 {
                    break;
                }
            }
        };
        let _ = timeout(HOUR, due).await;
    }
}

fn last_use(folder: &Path) -> SystemTime {
    fs::metadata(folder.join(LAST_USE)).and_then(|file| file.modified()).unwrap_or(SystemTime::UNIX_EPOCH)
}

async fn tidy(daemon: &Rc<Daemon>, id: WorkspaceId) -> Result<()> {
    let workspace = daemon.workspaces.visit(daemon, id)?;
    // An operation that arrives meanwhile waits here, and then finds the files or makes them again.
    let _starting = workspace.starting.lock().await;
    let Some(record) = workspace.record().filter(|_| workspace.seat.get().is_none()) else { return Ok(()) };
    workspace.stop_sandbox("it is idle").await;
    if unpushed(&daemon.home, &daemon.policy(), id, &record).await?.is_some() {
        return Ok(());
    }
    if let Some(pushed) = &record.pushed {
        let can_restore = daemon.mirrors.of(&record.source).has(&daemon.git(), pushed).await;
        ensure!(can_restore, "the mirror does not hold its last push");
    }
    workspace.free(&daemon.home)?;
    tracing::info!("Cleaned up {}, which held nothing unpushed", record.ticket_name());
    Ok(())
}

/// What a workspace holds that its remote does not. Only git inside a sandbox may look at a clone.
pub async fn unpushed(home: &Home, policy: &Policy, id: WorkspaceId, record: &Record) -> Result<Option<String>> {
    let (folder, mirror) = (home.workspace(id), home.mirrors().join(Mirror::name_for(&record.source)));
    let plan = Plan::prepare(home, policy, &Site { folder: &folder, repo_name: &record.repo, mirror: &mirror })?;
    let sandbox = StopOnDrop::new(sandbox::start(policy, plan, None).await?);
    let known: Vec<&str> = [&record.base_commit].into_iter().chain(&record.pushed).map(String::as_str).collect();
    let found = sandbox.script(include_str!("scripts/unpushed.sh"), &known, None, SCRIPT_DEADLINE).await;
    sandbox.stop("it was examined").await;
    Ok(Some(found?.replace('\n', ", ")).filter(|found| !found.is_empty()))
}

/// On the owner's word, whatever the workspace holds.
pub async fn discard(daemon: &Daemon, workspace: &Workspace, had_work: bool) -> Result<()> {
    let _starting = workspace.starting.lock().await;
    ensure!(workspace.leases.get() == 0, "the ticket is at work. Stop it first, with `brain stop`");
    workspace.vacate(daemon);
    workspace.stop_sandbox("the machine's owner removed the workspace").await;
    workspace.free(&daemon.home)?;
    if had_work {
        let text = "The machine's owner removed this workspace's files. It now holds only what was last delivered.";
        daemon.notice(workspace.id, text.into());
    }
    Ok(())
}

impl Workspace {
    pub(super) fn note_use(&self) {
        let _ = fs::File::create(self.folder.join(LAST_USE)).and_then(|file| file.set_modified(SystemTime::now()));
    }

    fn free(&self, home: &Home) -> Result<()> {
        self.update(|record| record.has_clone = false)?;
        home.discard(&self.folder.join("output"))?;
        self.discard_files(home)
    }

    pub(super) fn discard_files(&self, home: &Home) -> Result<()> {
        ["clone", "home", "tmp"].iter().try_for_each(|name| Ok(home.discard(&self.folder.join(name))?))
    }
}
