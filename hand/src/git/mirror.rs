//! The daemon's bare copy of a repository. Sandboxes read it, so it holds no URL and no credential.

use std::{
    cell::RefCell,
    collections::HashMap,
    fs::{self, File},
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use tokio::{sync::Mutex, time::Instant};

use super::{Git, Remote};
use crate::home::{self, Home, Scratch};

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
    /// Outside the mirror, where no sandbox can take it.
    lock_file: PathBuf,
    /// When the last good fetch began.
    fetched: Mutex<Option<Instant>>,
}

impl Mirror {
    fn at(path: PathBuf) -> Self {
        Self { lock_file: path.with_extension("lock"), path, fetched: Mutex::default() }
    }

    /// Another mirror inside this one's folder.
    pub(super) fn nested(&self, folder: &str) -> Self {
        Self { path: self.path.join(folder), lock_file: self.lock_file.clone(), fetched: Mutex::default() }
    }

    pub fn name_for(source: &str) -> String {
        hex::encode(&Sha256::digest(source)[..8])
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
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
        let _lock = self.lock().await?;
        if !self.path.join("objects").exists() {
            git.init().await?;
        }
        let options =
            ["fetch", "--quiet", "--prune", "--no-write-fetch-head", "--no-recurse-submodules", "--update-shallow"];
        let what = ["--", &remote.url, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"];
        git.text(&[&options[..], &what].concat()).await.with_context(|| remote.unreachable())?;
        *fetched = Some(began);
        Ok(())
    }

    /// The mirror's one lock, which also keeps out `hand doctor`.
    async fn lock(&self) -> Result<File> {
        home::private_dir(&self.path)?;
        let file = File::create(&self.lock_file)?;
        Ok(tokio::task::spawn_blocking(|| file.lock().map(|()| file)).await??)
    }

    /// Fetches, and returns the branch that work starts from with its newest commit.
    pub async fn fetch_base(&self, git: &Git, remote: &Remote, chosen: Option<&str>) -> Result<(String, String)> {
        let branch = async {
            match chosen {
                Some(branch) => Ok(branch.into()),
                None => remote.default_branch(git).await,
            }
        };
        let (branch, ()) = tokio::try_join!(branch, self.fetch(git, remote))?;
        let commit = self.tip(git, &branch).await?.with_context(|| {
            format!("there is no branch `{branch}`. The machine's owner can name another with `hand repo add --branch`")
        })?;
        Ok((branch, commit))
    }

    /// Takes in a commit that was just pushed. The remote may delete the branch before the next fetch.
    pub async fn note_push(&self, git: &Git, from: &Path, commit: &str, branch: &str) -> Result<()> {
        let (_lock, what) = (self.lock().await?, format!("+{commit}:refs/heads/{branch}"));
        let fetch = ["fetch", "--quiet", "--no-write-fetch-head", "--no-tags", "--", &from.to_string_lossy(), &what];
        git.at(&self.path).text(&fetch).await.map(drop)
    }

    /// A throwaway repository that borrows the mirror's objects.
    pub async fn lend(&self, home: &Home, git: &Git) -> Result<(Git, Scratch)> {
        let folder = home.scratch()?;
        let git = git.at(folder.path());
        git.init().await?;
        fs::write(
            folder.path().join("objects/info/alternates"),
            self.path.join("objects").as_os_str().as_encoded_bytes(),
        )?;
        if self.path.join("shallow").exists() {
            fs::copy(self.path.join("shallow"), folder.path().join("shallow"))?;
        }
        Ok((git, folder))
    }

    pub async fn has(&self, git: &Git, commit: &str) -> bool {
        git.at(&self.path).text(&["cat-file", "-e", commit]).await.is_ok()
    }

    pub async fn tip(&self, git: &Git, branch: &str) -> Result<Option<String>> {
        git.at(&self.path).find(&["rev-parse", "--quiet", "--verify", &format!("refs/heads/{branch}")]).await
    }
}
