//! Where a secret's value comes from. No error here quotes what was read.

use std::{
    fs::File,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

use crate::{
    git::Group,
    home::Home,
    policy::{self, Policy},
};

/// A shorter value would be found, and redacted, in ordinary text.
const SHORTEST: usize = 8;
const LONGEST: u64 = 16 << 10;
const COMMAND_DEADLINE: Duration = Duration::from_secs(20);

/// It has no `Debug` or `Display`, so that it cannot slip into a log.
#[derive(Clone, PartialEq)]
pub struct Value(Rc<str>);

impl Value {
    pub fn read(from: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        from.take(LONGEST + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= LONGEST, "the value is over {} KiB", LONGEST >> 10);
        let text = str::from_utf8(&bytes).ok().context("the value is not UTF-8 text")?;
        let text = text.trim_start_matches('\u{feff}').trim();
        ensure!(!text.is_empty(), "the value is empty");
        ensure!(!text.contains(char::is_control), "the value must be one line of text, since it goes in a header");
        ensure!(text.len() >= SHORTEST, "the value is under {SHORTEST} characters, too short to tell from other text");
        Ok(Self(text.into()))
    }

    pub fn from_file(path: &Path) -> Result<Self> {
        let read = || {
            let metadata = path.metadata()?;
            ensure!(metadata.is_file(), "it is not a regular file");
            ensure!(metadata.permissions().mode() & 0o077 == 0, "other users have access to it. Run `chmod 600` on it");
            Self::read(File::open(path)?)
        };
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    /// The owner wrote the command, so it runs as the owner, outside any sandbox or repository.
    pub async fn from_command(policy: &Policy, script: &str) -> Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).env("PATH", policy::join_paths(policy.search_path())).current_dir("/");
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().context("its command did not start")?;
        let group = Group::of(&child);
        let finish = async {
            let mut printed = Vec::new();
            child.stdout.take().expect("it is piped").take(LONGEST + 1).read_to_end(&mut printed).await?;
            anyhow::Ok((child.wait().await?, printed))
        };
        let late = || format!("its command took over {} seconds", COMMAND_DEADLINE.as_secs());
        let (status, printed) = timeout(COMMAND_DEADLINE, finish).await.ok().with_context(late)??;
        group.spare();
        ensure!(status.success(), "its command failed ({status})");
        Self::read(&printed[..]).context("its command printed nothing that can be used")
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

/// Where `hand secret add` keeps a value.
pub fn stored_at(home: &Home, repo: &str, name: &str) -> PathBuf {
    stored_for(home, repo).join(name)
}

pub fn stored_for(home: &Home, repo: &str) -> PathBuf {
    home.path().join("secrets").join(repo)
}
