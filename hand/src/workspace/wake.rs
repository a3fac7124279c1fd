//! Gives a workspace a sandbox, and first its files if it is new or was cleaned up.

use std::{path::Path, rc::Rc, time::Duration};

use anyhow::{Result, ensure};
use tokio::time::timeout;

use super::{Lease, Recipe, Record};
use crate::{
    git::Remote,
    policy::Policy,
    proxy::Caller,
    sandbox::{Backend, Sandbox, StopOnDrop},
};

/// How long a waking workspace waits for news of its remote, which it can do without.
const REFRESH_DEADLINE: Duration = Duration::from_secs(5);

/// What the mirror holds for a workspace.
pub struct Upstream {
    pub recipe: Recipe,
    pub remote: Remote,
    /// Where the workspace's branch stands on the remote.
    pub tip: Option<String>,
}

impl Lease {
    pub async fn fetch(&self) -> Result<()> {
        let (git, source) = (self.daemon.git(), self.record()?.source.clone());
        self.daemon.mirrors.of(&source).fetch(&git, &Remote::of(&git, &source).await?).await
    }

    pub async fn upstream(&self) -> Result<Upstream> {
        let (git, record) = (self.daemon.git(), self.record()?);
        let mirror = self.daemon.mirrors.of(&record.source);
        let (remote, base, tip) = tokio::try_join!(
            Remote::of(&git, &record.source),
            mirror.tip(&git, &record.base_branch),
            mirror.tip(&git, &record.branch)
        )?;
        let base = base.unwrap_or_else(|| record.base_commit.clone());
        let caller = Caller::new(&self.daemon.proxy, record.actor());
        Ok(Upstream { recipe: Recipe::read(&git, caller, mirror, &record.base_branch, base).await, remote, tip })
    }

    pub async fn fetch_parts(&self, upstream: &mut Upstream) {
        let Upstream { recipe, remote, tip } = upstream;
        recipe.fetch_parts(&self.daemon.home, &self.daemon.git(), remote, tip.as_deref()).await;
    }

    pub(super) async fn wake(&self, policy: Rc<Policy>, record: &Record) -> Result<Rc<Sandbox>> {
        let (daemon, workspace) = (&self.daemon, &self.workspace);
        workspace.stop_sandbox("the machine's owner changed its policy").await;
        if record.is_open {
            let _ = timeout(REFRESH_DEADLINE, self.fetch()).await;
        }
        let mut upstream = self.upstream().await?;
        let sandbox = if record.has_clone {
            let _ = timeout(REFRESH_DEADLINE, self.fetch_parts(&mut upstream)).await;
            upstream.recipe.start_sandbox(&daemon.home, &policy, &workspace.folder).await?
        } else {
            self.fetch_parts(&mut upstream).await;
            self.furnish(&policy, record, &mut upstream).await?
        };

        let recipe = &mut upstream.recipe;
        let services = recipe.start_services(&sandbox).await;
        if record.is_open {
            services.unwrap_or_else(|error| daemon.notice(workspace.id, format!("{error:#}")));
        } else {
            recipe.note(services);
            workspace.update(|record| record.notes = recipe.notes())?;
        }
        ensure!(!daemon.workspaces.is_closed.get(), "The hand is shutting down, and this did not start");
        workspace.note_use();
        workspace.sandbox.replace(Some((sandbox.clone(), policy)));
        let sandbox = sandbox.keep();
        // The policy may have changed while this took its time.
        daemon.workspaces.enforce(&daemon.policy());
        Ok(sandbox)
    }

    /// In a folder with no files yet, which gets a copy of the prepared default branch if there is one.
    pub async fn fresh_sandbox(&self, policy: &Policy, recipe: &mut Recipe, folder: &Path) -> Result<StopOnDrop> {
        let daemon = &self.daemon;
        if is_warm(policy, recipe) {
            daemon.workspaces.warm.copy(&daemon.home, policy, recipe, folder).await?;
        }
        recipe.start_sandbox(&daemon.home, policy, folder).await
    }

    async fn furnish(&self, policy: &Policy, record: &Record, upstream: &mut Upstream) -> Result<StopOnDrop> {
        let (daemon, folder, recipe) = (&self.daemon, &self.workspace.folder, &mut upstream.recipe);
        self.workspace.discard_files(&daemon.home)?;
        let sandbox = self.fresh_sandbox(policy, recipe, folder).await?;
        let delivered = record.pushed.as_ref().map(|pushed| upstream.tip.as_ref().unwrap_or(pushed));
        recipe.check_out(&sandbox, &record.branch, delivered.unwrap_or(&record.base_commit), &record.credit).await?;
        if !is_warm(policy, recipe) {
            let prepared = recipe.prepare(&sandbox).await;
            recipe.note(prepared);
        }
        sandbox.script(": >.git/furnished", &[], None, super::SCRIPT_DEADLINE).await?;
        self.workspace.update(|record| record.has_clone = true)?;
        Ok(sandbox)
    }
}

/// What was built can be copied only where every ticket sees its clone at the same path.
fn is_warm(policy: &Policy, recipe: &Recipe) -> bool {
    Backend::chosen(policy) == Backend::Bubblewrap && !recipe.project.prepare.list().is_empty()
}
