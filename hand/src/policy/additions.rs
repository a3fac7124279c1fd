//! Read-only folders and plain variables that the owner adds to sandboxes.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::Policy;

/// These hold the sandbox's own files, or sockets and devices, which a read-only mount does not make safe.
const NEVER: &[&str] = &["/dev", "/proc", "/run", "/sys", "/var/run", "/sandbox", "/workspace"];
/// A part of one of these can be mounted.
const NEVER_WHOLE: &[&str] = &["/etc", "/tmp", "/var/tmp"];

#[derive(Debug, Default)]
pub struct Additions {
    pub mounts: Vec<PathBuf>,
    pub env: BTreeMap<String, String>,
}

impl Policy {
    /// Those for every repository, and then this one's own.
    pub fn additions(&self, repo: &str) -> Additions {
        let own = self.repos.get(repo);
        let mounts = self.mounts.iter().chain(own.iter().flat_map(|repo| &repo.mounts));
        let env = self.env.iter().chain(own.iter().flat_map(|repo| &repo.env));
        Additions {
            mounts: mounts.map(|path| expand(path)).collect(),
            env: env.map(|(name, value)| (name.clone(), value.clone())).collect(),
        }
    }
}

fn expand(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(below), Some(home)) => home.join(below).components().collect(),
        _ => path.components().collect(),
    }
}

pub(super) fn check(mounts: &[PathBuf], env: &BTreeMap<String, String>) -> Result<()> {
    for given in mounts {
        check_mount(&expand(given)).with_context(|| format!("cannot mount {}", given.display()))?;
    }
    for (name, value) in env {
        let is_name = !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        ensure!(is_name && !value.contains('\0'), "`{}` in `env` is not a valid variable", name.escape_debug());
        ensure!(!["HOME", "SHELL", "TMPDIR"].contains(&name.as_str()), "`env` cannot change {name}");
    }
    Ok(())
}

fn check_mount(path: &Path) -> Result<()> {
    ensure!(path.is_absolute(), "the path must begin with / or ~/");
    let real = crate::home::real;
    let (path, home) = (real(path), dirs::home_dir());
    for whole in NEVER.iter().chain(NEVER_WHOLE).map(Path::new).chain(home.as_deref()) {
        ensure!(!real(whole).starts_with(&path), "it holds {}. Name only the folder that is needed", whole.display());
    }
    ensure!(!NEVER.iter().any(|never| path.starts_with(never)), "that folder is never shown to a sandbox");
    Ok(())
}
