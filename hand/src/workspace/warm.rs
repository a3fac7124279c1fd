//! The default branch is prepared once, and each ticket gets a private copy. No ticket's command ever runs in the
//! original, so no cache is writable by two tickets.

use std::{
    cell::RefCell,
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use tokio::{process::Command, sync::Mutex};

use super::Recipe;
use crate::{
    git::Mirror,
    home::{self, Home},
    policy::Policy,
};

#[derive(Default)]
pub struct Warm {
    locks: RefCell<HashMap<PathBuf, Rc<Mutex<()>>>>,
}

/// The name is part of the clone's path, which what was built depends on.
fn folder(home: &Home, name: &str, mirror_name: &str) -> PathBuf {
    home.warm().join(format!("{name}-{mirror_name}"))
}

impl Warm {
    fn lock(&self, folder: &Path) -> Rc<Mutex<()>> {
        self.locks.borrow_mut().entry(folder.into()).or_default().clone()
    }

    /// Fills `target`, which has no clone and no home yet.
    pub async fn copy(&self, home: &Home, policy: &Policy, recipe: &mut Recipe, target: &Path) -> Result<()> {
        let folder = folder(home, &recipe.repo_name, &recipe.mirror.name());
        let lock = self.lock(&folder);
        let _only_user = lock.lock().await;
        refresh(home, policy, recipe, &folder).await?;

        let mut copy = Command::new(policy.find_program("cp").context("cp is not installed")?);
        // Build tools go by the times of files, which `-a` keeps.
        copy.args(["-a", "--reflink=auto", "--"]).args([folder.join("clone"), folder.join("home")]).arg(target);
        let copied = copy.kill_on_drop(true).output().await?;
        let complaint = String::from_utf8_lossy(&copied.stderr);
        ensure!(
            copied.status.success(),
            "Copying the prepared workspace failed: {}",
            complaint.lines().next().unwrap_or_default()
        );
        Ok(())
    }

    /// Removes the originals of repositories that are no longer on offer.
    pub fn prune(&self, home: &Home, policy: &Policy) {
        let wanted = policy.repos.iter().map(|(name, repo)| folder(home, name, &Mirror::name_for(&repo.source)));
        let wanted: Vec<_> = wanted.collect();
        for path in fs::read_dir(home.warm()).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if !wanted.contains(&path) && self.lock(&path).try_lock().is_ok() {
                let _ = home.discard(&path);
            }
        }
    }
}

/// When the base has moved, the same folder is prepared again, so that only what changed is rebuilt.
async fn refresh(home: &Home, policy: &Policy, recipe: &mut Recipe, folder: &Path) -> Result<()> {
    let stamp_file = folder.join("prepared");
    let inputs = (&recipe.base, policy.additions(&recipe.repo_name), recipe.problems.len());
    let stamp = Sha256::digest(format!("{inputs:?}"));
    match home::read_if_present(&stamp_file)? {
        Some(found) if found == stamp[..] => return Ok(()),
        Some(_) => fs::remove_file(&stamp_file)?,
        // What a failed or interrupted preparation left is not built on.
        None => home.discard(folder)?,
    }
    tracing::info!("Preparing {} at {:.12}", recipe.repo_name, recipe.base);
    let sandbox = recipe.start_sandbox(home, policy, folder).await?;
    recipe.check_out(&sandbox, &recipe.base_branch.clone(), &recipe.base.clone(), "").await?;
    let prepared = recipe.prepare(&sandbox).await;
    sandbox.stop("it is prepared").await;
    recipe.note(prepared).map_or(Ok(()), |()| home::save(&stamp_file, &stamp))
}
