//! Git LFS. Its files are kept beside the mirror's objects, where a clone that borrows those finds them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{Git, Mirror, Remote};
use crate::home::{self, Home};

pub const MISSING: &str =
    "git-lfs is not installed on this machine. Its owner can install it (`sudo apt install git-lfs`)";

pub async fn is_used(git: &Git, commit: &str) -> Result<bool> {
    let search = ["grep", "--quiet", "--fixed-strings", "filter=lfs", commit, "--", ":(glob)**/.gitattributes"];
    Ok(git.find(&search).await?.is_some())
}

/// Below a git folder.
pub fn object_path(git_folder: &Path, oid: &str) -> PathBuf {
    git_folder.join(format!("lfs/objects/{}/{}/{oid}", &oid[..2], &oid[2..4]))
}

/// A git whose `origin` is `url`. Only the default branch, at `base`, may name another server for the files.
pub async fn client(git: &Git, remote: &Remote, url: &str, base: &str) -> Result<Git> {
    git.text(&["lfs", "version"]).await.ok().context(MISSING)?;
    let mut client = git.towards(remote);
    client.settings.extend(git.settings_in(&["--blob", &format!("{base}:.lfsconfig")], r"^lfs\.(push)?url$").await?);
    client.settings.push(("remote.origin.url".into(), url.into()));
    Ok(client)
}

/// git-lfs writes URLs into its repository's settings and logs, so it runs in a throwaway one and not in the mirror.
pub async fn fetch(home: &Home, git: &Git, mirror: &Mirror, remote: &Remote, commits: &[&str]) -> Result<()> {
    if !is_used(&git.at(mirror.path()), commits[0]).await? {
        return Ok(());
    }
    let fetch = async {
        let (git, folder) = mirror.lend(home, git).await?;
        let store = mirror.path().join("lfs/objects");
        home::private_dir(&store)?;
        fs::create_dir(folder.path().join("lfs"))?;
        std::os::unix::fs::symlink(store, folder.path().join("lfs/objects"))?;
        let client = client(&git, remote, &remote.url, commits[0]).await?;
        client.text(&[&["lfs", "fetch", "origin"], commits].concat()).await
    };
    fetch.await.map(drop).context("Git LFS files could not be fetched, so they hold only pointers")
}
