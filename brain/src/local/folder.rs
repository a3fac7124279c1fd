//! The data folder. Client commands find a local brain through its `url` and `token` files.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::Write,
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

/// In the state folder: the data folder that is used without `--data`, and a file naming the last one used.
const DEFAULT: &str = "up";
const LATEST: &str = "latest-up";

/// These name sockets that are gone once `brain up` has ended.
const WHILE_RUNNING: [&str; 2] = ["url", "database-url"];

/// A file in the data folder of the most recent `brain up`, or else in the default one, if that brain still runs.
pub fn read_latest(name: &str) -> Option<String> {
    let folder = data_dir().ok()?;
    let is_running = matches!(File::open(folder.join("url")).ok()?.try_lock_shared(), Err(TryLockError::WouldBlock));
    read_line(&folder.join(name)).filter(|_| is_running)
}

fn read_line(file: &Path) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.trim().into())
}

fn data_dir() -> Result<PathBuf> {
    let state = state_dir()?;
    let latest = fs::read(state.join(LATEST)).map(|path| PathBuf::from(std::ffi::OsStr::from_bytes(&path)));
    Ok(latest.ok().filter(|folder| folder.is_dir()).unwrap_or_else(|| state.join(DEFAULT)))
}

fn state_dir() -> Result<PathBuf> {
    Ok(dirs::data_local_dir().context("this user has no home folder: set HOME")?.join("manyhands"))
}

/// A data folder that this process has to itself.
pub struct DataFolder {
    path: PathBuf,
    _lock: File,
}

impl DataFolder {
    pub fn claim(given: Option<&Path>) -> Result<Self> {
        let path = given.map_or_else(|| state_dir().map(|state| state.join(DEFAULT)), |path| Ok(path.into()))?;
        let unusable = || format!("cannot keep data in {}; choose another folder with --data", path.display());
        make_private(&path).with_context(unusable)?;
        let lock = File::options().create(true).append(true).open(path.join("lock")).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
            Err(TryLockError::WouldBlock) => {
                bail!("another `brain up` is using {}. Stop it, or choose another folder with --data", path.display())
            }
        }
        let folder = Self { path: path.canonicalize()?, _lock: lock };
        folder.forget_addresses();
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn read(&self, name: &str) -> Option<String> {
        read_line(&self.path.join(name))
    }

    pub fn write(&self, name: &str, line: &str) -> Result<()> {
        replace(&self.path, name, format!("{line}\n").as_bytes()).map(drop)
    }

    /// Clients believe the address while the returned file is open, and so not after a SIGKILL.
    pub fn announce(&self, url: &str) -> Result<File> {
        let file = replace(&self.path, "url", format!("{url}\n").as_bytes())?;
        file.lock()?;
        Ok(file)
    }

    /// Makes this the folder that [`read_latest`] looks in.
    pub fn mark_latest(&self) -> Result<()> {
        let state = state_dir()?;
        make_private(&state).with_context(|| format!("cannot make {}", state.display()))?;
        replace(&state, LATEST, self.path.as_os_str().as_bytes()).map(drop)
    }

    /// A client must not take its token to whatever listens on our port later.
    fn forget_addresses(&self) {
        for name in WHILE_RUNNING {
            let _ = fs::remove_file(self.path.join(name));
        }
    }
}

impl Drop for DataFolder {
    fn drop(&mut self) {
        self.forget_addresses();
    }
}

pub(super) fn make_private(folder: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Only the owner can read the file, and nobody sees half of it.
fn replace(folder: &Path, name: &str, content: &[u8]) -> Result<File> {
    let path = folder.join(name);
    let write = || {
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(content)?;
        file.persist(&path).map_err(|failed| failed.error)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
