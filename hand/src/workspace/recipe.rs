//! What the default branch says a workspace is made of, and the steps that make one inside a sandbox.

use std::{path::Path, rc::Rc};

use anyhow::{Context, Result};

use super::SCRIPT_DEADLINE;
use crate::{
    audit::Actor,
    git::{Git, Mirror, Mirrors, Remote, lfs, submodules},
    home::Home,
    policy::Policy,
    project::Project,
    proxy::{Caller, Proxy},
    sandbox::{self, Plan, Sandbox, Site, StopOnDrop},
};

pub struct Recipe {
    pub repo_name: String,
    pub caller: Rc<Caller>,
    pub mirror: Rc<Mirror>,
    pub base_branch: String,
    /// The default branch's newest commit.
    pub base: String,
    pub project: Project,
    /// What did not work, in sentences for a Worker.
    pub problems: Vec<String>,
    submodules: Vec<submodules::Submodule>,
}

impl Recipe {
    /// From the mirror as it stands.
    pub async fn read(git: &Git, caller: Rc<Caller>, mirror: Rc<Mirror>, base_branch: &str, base: String) -> Self {
        let (project, problems) = match Project::at(&git.at(mirror.path()), &base).await {
            Ok(project) => (project, Vec::new()),
            Err(error) => (Project::default(), vec![format!("{error:#}")]),
        };
        let (repo_name, base_branch) = (caller.actor.repo.clone(), base_branch.into());
        Self { repo_name, caller, mirror, base_branch, base, project, problems, submodules: Vec::new() }
    }

    /// Freshly fetched, for a command of the owner's that tries a repository out.
    pub async fn for_trial(home: &Home, proxy: &Rc<Proxy>, name: &str) -> Result<(Self, Remote)> {
        let policy = proxy.policy();
        let (git, repo) = (Git::new(&policy), policy.repo(name)?);
        let (remote, mirror) = (Remote::of(&git, &repo.source).await?, Mirrors::new(home.mirrors()).of(&repo.source));
        let (branch, commit) = mirror.fetch_base(&git, &remote, repo.branch.as_deref()).await?;
        let caller = Caller::new(proxy, Actor { repo: name.into(), ticket: "trial".into() });
        let mut recipe = Self::read(&git, caller, mirror, &branch, commit).await;
        recipe.fetch_parts(home, &git, &remote, None).await;
        Ok((recipe, remote))
    }

    /// Fetches the base's submodules, and the Git LFS files of the base and of any other commit.
    pub async fn fetch_parts(&mut self, home: &Home, git: &Git, remote: &Remote, other: Option<&str>) {
        let commits: Vec<_> = [self.base.as_str()].into_iter().chain(other).collect();
        let (submodules, large_files) = tokio::join!(
            submodules::fetch(git, &self.mirror, remote, &self.base, &mut self.problems),
            lfs::fetch(home, git, &self.mirror, remote, &commits)
        );
        self.submodules = self.note(submodules).unwrap_or_default();
        self.note(large_files);
    }

    /// A workspace is still of use when a part of its set-up fails, so the failure becomes a note.
    pub fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.problems.push(format!("{error:#}"))).ok()
    }

    pub fn plan(&self, home: &Home, policy: &Policy, folder: &Path) -> Result<Plan> {
        Plan::prepare(home, policy, &Site { folder, repo_name: &self.repo_name, mirror: self.mirror.path() })
    }

    pub async fn start_sandbox(&self, home: &Home, policy: &Policy, folder: &Path) -> Result<StopOnDrop> {
        let sandbox =
            StopOnDrop::new(sandbox::start(policy, self.plan(home, policy, folder)?, Some(&self.caller)).await?);
        // The model may have broken its clone, and needs a sandbox to mend it in.
        let mirror = sandbox.plan.mirror.to_string_lossy();
        let _ = sandbox.script(include_str!("scripts/start.sh"), &[&mirror], None, SCRIPT_DEADLINE).await;
        Ok(sandbox)
    }

    pub async fn check_out(&mut self, sandbox: &Rc<Sandbox>, branch: &str, commit: &str, credit: &str) -> Result<()> {
        let mirror = sandbox.plan.mirror.to_string_lossy();
        let arguments = [&mirror, branch, commit, credit];
        sandbox
            .script(include_str!("scripts/clone.sh"), &arguments, None, SCRIPT_DEADLINE)
            .await
            .context("Cloning failed")?;
        if !self.submodules.is_empty() {
            let each = self.submodules.iter().flat_map(|it| [&*it.parent, &it.name, &it.path, &it.mirror]);
            let arguments: Vec<_> = [&*mirror].into_iter().chain(each).collect();
            let done = sandbox.script(include_str!("scripts/submodules.sh"), &arguments, None, SCRIPT_DEADLINE).await;
            self.note(done.context("Submodules could not be checked out"));
        }
        Ok(())
    }

    pub async fn prepare(&self, sandbox: &Rc<Sandbox>) -> Result<()> {
        let commands = self.project.prepare.list();
        let mut result = Ok(());
        for command in commands {
            sandbox.record(command)?;
            if let Err(error) = sandbox.script(command, &[], None, self.project.deadline()).await {
                result = Err(error.context(format!("The repository's prepare command `{command}` failed")));
                break;
            }
        }
        if !commands.is_empty() {
            sandbox.script(include_str!("scripts/prepared.sh"), &[], None, SCRIPT_DEADLINE).await?;
        }
        result
    }

    pub async fn start_services(&self, sandbox: &Rc<Sandbox>) -> Result<()> {
        for (name, service) in &self.project.services {
            sandbox.record(&service.run)?;
            let arguments = [name.as_str(), &service.run, &service.ready];
            let started = sandbox.script(include_str!("scripts/service.sh"), &arguments, None, self.project.deadline());
            started.await.with_context(|| format!("The service `{name}` did not start"))?;
        }
        Ok(())
    }

    /// What a Worker should know of the set-up.
    pub fn notes(&self) -> Vec<String> {
        let quoted = |texts: Vec<&String>| texts.iter().map(|text| format!("`{text}`")).collect::<Vec<_>>().join(", ");
        let Project { prepare, checks, services, .. } = &self.project;
        let facts = [
            (
                "Files that set-up made are in .git/info/exclude. The workspace was set up with",
                quoted(prepare.list().iter().collect()),
            ),
            ("`deliver` runs these checks:", quoted(checks.list().iter().collect())),
            ("These services start with the sandbox, and log to $TMPDIR/services:", quoted(services.keys().collect())),
        ];
        let facts = facts.iter().filter(|(_, list)| !list.is_empty()).map(|(lead, list)| format!("{lead} {list}."));
        let clip = |note: String| note[..note.floor_char_boundary(12 << 10)].to_owned();
        facts.chain(self.problems.iter().cloned()).take(12).map(clip).collect()
    }
}
