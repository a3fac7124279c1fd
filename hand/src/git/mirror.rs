//! The daemon's bare copy of a repository. Sandboxes read it, so it holds no URL and no credential.

use std::{
    cell::RefCell,
    collections::HashMap,
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use tokio::{sync::Mutex, time::Instant};

use super::{Git, Remote};
use crate::home;

pub struct Mirrors {
    folder: PathBuf,
    known: RefCell<HashMap<String, Rc<Mirror>>>,
}

impl Mirrors {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, known: RefCell::default() }
    }

    pub fn of(&self, source: &str) -> Rc<Mirror> {
        let new = || Rc::new(Mirror::at(self.folder.join(Mirror::name_for(source))));
        self.known.borrow_mut().entry(source.into()).or_insert_with(new).clone()
    }
}

pub struct Mirror {
    path: PathBuf,
    /// When the last good fetch began. Its lock is the mirror's one lock.
    fetched: Mutex<Option<Instant>>,
}

impl Mirror {
    pub fn at(path: PathBuf) -> Self {
        Self { path, fetched: Mutex::default() }
    }

    pub fn name_for(source: &str) -> String {
        hex::encode(&Sha256::digest(source)[..8])
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Afterwards the mirror is at least as new as the remote was at the call. Callers that queue share a fetch.
    pub async fn fetch(&self, git: &Git, remote: &Remote) -> Result<()> {
        let asked = Instant::now();
        let mut fetched = self.fetched.lock().await;
        if *fetched > Some(asked) {
            return Ok(());
        }
        let (began, git) = (Instant::now(), git.at(&self.path).towards(remote));
        if !self.path.join("objects").exists() {
            home::private_dir(&self.path)?;
            git.init().await?;
        }
        let options =
            ["fetch", "--quiet", "--prune", "--no-write-fetch-head", "--no-recurse-submodules", "--update-shallow"];
        let what = ["--", &remote.url, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"];
        git.text(&[&options[..], &what].concat()).await.with_context(|| remote.unreachable())?;
        *fetched = Some(began);
        Ok(())
    }

    pub async fn tip(&self, git: &Git, branch: &str) -> Result<Option<String>> {
        git.at(&self.path).find(&["rev-parse", "--quiet", "--verify", &format!("refs/heads/{branch}")]).await
    }
}
