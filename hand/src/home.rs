//! The state folder, `HAND_HOME`.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use manyhands_protocol::message::WorkspaceId;

/// The folder itself is watched for edits of the policy, so files that change often belong in a folder below it.
#[derive(Clone)]
pub struct Home(PathBuf);

impl Home {
    pub fn open(given: Option<PathBuf>) -> Result<Self> {
        let path = given
            .or_else(|| Some(dirs::data_local_dir()?.join("manyhands/hand")))
            .context("this user has no home folder. Set HAND_HOME")?;
        private_dir(&path).with_context(|| format!("cannot make the state folder {}", path.display()))?;
        Ok(Self(path.canonicalize()?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn key(&self) -> PathBuf {
        self.0.join("key")
    }

    pub fn enrollment(&self) -> PathBuf {
        self.0.join("brain.json")
    }

    pub fn policy(&self) -> PathBuf {
        self.0.join("policy.toml")
    }

    pub fn journal(&self) -> PathBuf {
        self.0.join("journal")
    }

    pub fn mirrors(&self) -> PathBuf {
        self.0.join("mirrors")
    }

    pub fn workspaces(&self) -> PathBuf {
        self.0.join("workspaces")
    }

    pub fn workspace(&self, id: WorkspaceId) -> PathBuf {
        self.workspaces().join(id.to_string())
    }

    pub fn warm(&self) -> PathBuf {
        self.0.join("warm")
    }

    /// Takes a folder away at once, if there is one, and deletes it without holding up the daemon.
    pub fn discard(&self, folder: &Path) -> io::Result<()> {
        if folder.exists() {
            let bin = self.scratch()?;
            // Moving a folder writes in it, and a command may have made it read-only.
            fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
            fs::rename(folder, bin.path().join("discarded"))?;
            tokio::task::spawn_blocking(|| drop(bin));
        }
        Ok(())
    }

    /// A folder that goes when it is dropped, or else when the daemon next starts.
    pub fn scratch(&self) -> io::Result<Scratch> {
        let path = self.scratch_root().join(hex::encode(manyhands_protocol::random_bytes::<8>()));
        private_dir(&path)?;
        Ok(Scratch(path))
    }

    pub fn scratch_root(&self) -> PathBuf {
        self.0.join("scratch")
    }

    pub fn lock_file(&self, name: &str) -> Result<File> {
        let path = self.0.join(format!("{name}.lock"));
        File::create(&path).with_context(|| format!("cannot open {}", path.display()))
    }
}

pub struct Scratch(PathBuf);

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = remove_tree(&self.0);
    }
}

/// With its links followed, or as it is if it does not exist.
pub fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

pub fn private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces a file whole and durably. Only its owner can read it.
pub fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> io::Result<()> {
        let folder = path.parent().expect("a state file is in a folder");
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The file's bytes, or nothing if there is no such file.
pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Also removes read-only folders, which Go's module cache is made of. Follows no link.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let mut folders = vec![path.to_owned()];
            while let Some(folder) = folders.pop() {
                fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
                let entries = fs::read_dir(folder)?.flatten();
                folders.extend(entries.filter(|e| e.file_type().is_ok_and(|kind| kind.is_dir())).map(|e| e.path()));
            }
            fs::remove_dir_all(path)
        }
        removed => removed,
    }
}
