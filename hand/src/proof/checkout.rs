//! A throwaway clone of one commit, set up as the default branch says, in a sandbox of its own.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use manyhands_protocol::proof::Check;

use crate::{
    home::{self, Home, Scratch},
    sandbox::StopOnDrop,
    workspace::{Lease, Recipe, SCRIPT_DEADLINE},
};

pub struct Commit<'a> {
    pub id: &'a str,
    /// Where it leaves its base, and the paths that differ from there.
    pub fork: &'a str,
    pub changed: Vec<&'a str>,
    pub added: Vec<&'a str>,
    /// The repository that holds the objects which the mirror lacks. They have been verified.
    pub staging: &'a Path,
}

pub struct Checkout {
    // Before the folder, so that it is dropped first.
    sandbox: StopOnDrop,
    folder: Scratch,
    home: Home,
    deadline: Duration,
    pub failed_preparation: Option<Check>,
    /// Why the services are not all there.
    trouble: Option<String>,
}

impl Checkout {
    /// The files in `reverted` are as the fork has them.
    pub async fn make(lease: &Lease, recipe: &mut Recipe, commit: &Commit<'_>, reverted: &[String]) -> Result<Self> {
        let (home, branch) = (lease.daemon.home.clone(), lease.record()?.branch.clone());
        let folder = home.scratch()?;
        let sandbox = lease.fresh_sandbox(&lease.daemon.policy(), recipe, folder.path()).await?;
        recipe.check_out(&sandbox, &branch, &recipe.base.clone(), "").await?;
        // It fails on a link that is there already, so nothing is written outside the folder.
        let handover = folder.path().join("home/.delivery");
        fs::create_dir(&handover)?;
        for part in ["objects/pack", "lfs"] {
            copy_tree(&commit.staging.join(part), &handover.join(part))?;
        }
        sandbox.script(include_str!("take.sh"), &[], None, SCRIPT_DEADLINE).await?;
        recipe.check_out(&sandbox, &branch, commit.id, "").await?;
        if !reverted.is_empty() {
            let arguments = Vec::from_iter([commit.fork].into_iter().chain(reverted.iter().map(String::as_str)));
            let done = sandbox.script(include_str!("revert.sh"), &arguments, None, SCRIPT_DEADLINE).await;
            done.context("The fix could not be taken out")?;
        }

        let deadline = recipe.project.deadline();
        let mut checkout = Self { sandbox, folder, home, deadline, failed_preparation: None, trouble: None };
        for command in recipe.project.prepare.list() {
            if checkout.failed_preparation.is_none() {
                checkout.failed_preparation = Some(checkout.run(command).await?).filter(|check| !check.passed());
            }
        }
        checkout.sandbox.script("git reset --quiet --hard", &[], None, SCRIPT_DEADLINE).await?;
        checkout.trouble = recipe.start_services(&checkout.sandbox).await.err().map(|error| format!("{error:#}"));
        Ok(checkout)
    }

    pub async fn run(&self, command: &str) -> Result<Check> {
        self.sandbox.record(command)?;
        let (exit, printed) = self.sandbox.run(command, &[], None, self.deadline).await?;
        let mut check = Check { command: command.into(), exit, output: String::new() };
        if !check.passed() {
            check.output = Vec::from_iter(self.trouble.clone().into_iter().chain([printed])).join("\n");
        }
        Ok(check)
    }

    pub async fn discard(self) {
        self.sandbox.stop("its commands have run").await;
        let _ = self.home.discard(self.folder.path());
    }
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    home::private_dir(to)?;
    for entry in fs::read_dir(from).into_iter().flatten() {
        let (from, to) = entry.map(|entry| (entry.path(), to.join(entry.file_name())))?;
        if from.is_dir() { copy_tree(&from, &to)? } else { fs::copy(from, to).map(drop)? }
    }
    Ok(())
}
