//! The daemon's own git, with the owner's ordinary set-up. It never runs in a folder that a sandbox can write.

pub mod lfs;
mod mirror;
mod remote;
pub mod submodules;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::{Output, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
pub use mirror::{Mirror, Mirrors};
pub use remote::{Remote, without_credentials};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
    time::timeout,
};

use crate::policy::{self, Policy};

/// Long enough for the first fetch of a large repository.
const DEADLINE: Duration = Duration::from_secs(30 * 60);

const LARGEST_OUTPUT: u64 = 128 << 20;

const SETTINGS: &[(&str, &str)] = &[
    ("core.hooksPath", "/dev/null"),
    ("core.fsmonitor", "false"),
    // Workspaces borrow a mirror's objects, so none may ever be pruned.
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("http.lowSpeedLimit", "1"),
    ("http.lowSpeedTime", "120"),
];

/// A hand that was started from a git hook must not act on that hook's repository.
const FOREIGN: &[&str] = &[
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
];

#[derive(Clone)]
pub struct Git {
    program: PathBuf,
    path: OsString,
    repository: Option<PathBuf>,
    settings: Vec<(String, String)>,
}

impl Git {
    pub fn new(policy: &Policy) -> Self {
        Self {
            program: policy.find_program("git").unwrap_or_else(|| "git".into()),
            path: policy::join_paths(policy.search_path()),
            repository: None,
            settings: Vec::new(),
        }
    }

    pub fn at(&self, bare_repository: &Path) -> Self {
        Self { repository: Some(bare_repository.into()), ..self.clone() }
    }

    /// With the settings that reaching this remote needs.
    pub fn towards(&self, remote: &Remote) -> Self {
        Self { settings: remote.settings.clone(), ..self.clone() }
    }

    pub async fn init(&self) -> Result<()> {
        self.text(&["init", "--quiet", "--bare", "--template="]).await.map(drop)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        for name in FOREIGN {
            command.env_remove(name);
        }
        if let Some(repository) = &self.repository {
            command.env("GIT_DIR", repository).current_dir(repository);
        }
        for (name, value) in SETTINGS {
            command.arg("-c").arg(format!("{name}={value}"));
        }
        // These may hold credentials, which other users could read in a command line.
        for (index, (name, value)) in self.settings.iter().enumerate() {
            let variable = format!("MANYHANDS_GIT_{index}");
            command.arg(format!("--config-env={name}={variable}")).env(variable, value);
        }
        // Nobody is there to answer a prompt.
        command.envs([("GIT_TERMINAL_PROMPT", "0"), ("GCM_INTERACTIVE", "never"), ("LC_ALL", "C")]);
        command.envs([("SSH_ASKPASS", "false"), ("SSH_ASKPASS_REQUIRE", "force")]).env("PATH", &self.path);
        command.args(arguments).process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub async fn text(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&finish(self.command(arguments)).await?).trim_end().into())
    }

    /// For a question that git answers with exit code 1 when there is no such thing.
    pub async fn find(&self, arguments: &[&str]) -> Result<Option<String>> {
        let output = output(self.command(arguments)).await?;
        if output.status.code() == Some(1) {
            return Ok(None);
        }
        Ok(Some(String::from_utf8_lossy(&checked(output)?).trim_end().into()))
    }

    /// The names and values that match, in one configuration file.
    async fn settings_in(&self, file: &[&str], names: &str) -> Result<Vec<(String, String)>> {
        let found = self.find(&[&["config"], file, &["-z", "--get-regexp", names]].concat()).await?.unwrap_or_default();
        Ok(found
            .split('\0')
            .filter_map(|it| it.split_once('\n'))
            .map(|(name, value)| (name.into(), value.into()))
            .collect())
    }

    pub async fn is_ancestor(&self, older: &str, newer: &str) -> Result<bool> {
        Ok(self.find(&["merge-base", "--is-ancestor", older, newer]).await?.is_some())
    }
}

/// Standard output, or an error with git's complaint.
pub async fn finish(command: Command) -> Result<Vec<u8>> {
    checked(output(command).await?)
}

async fn output(mut command: Command) -> Result<Output> {
    let mut child = command.spawn().context("cannot run git. Is it installed?")?;
    let group = Group::of(&child);
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let collect = async {
        let (stdout, stderr) = tokio::try_join!(read_capped(stdout), read_capped(stderr))?;
        anyhow::Ok(Output { status: child.wait().await?, stdout, stderr })
    };
    let output = timeout(DEADLINE, collect).await.context("git did not finish in time")??;
    group.spare();
    Ok(output)
}

async fn read_capped(pipe: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(LARGEST_OUTPUT + 1).read_to_end(&mut bytes).await?;
    }
    ensure!(bytes.len() as u64 <= LARGEST_OUTPUT, "git printed more than {} MiB", LARGEST_OUTPUT >> 20);
    Ok(bytes)
}

fn checked(output: Output) -> Result<Vec<u8>> {
    if output.status.success() {
        return Ok(output.stdout);
    }
    let complaint = without_credentials(String::from_utf8_lossy(&output.stderr).trim());
    bail!("git: {}", &complaint[..complaint.floor_char_boundary(4 << 10)])
}

/// Ends a program and its helpers when nobody waits for them any more. On SIGTERM git removes its lock files.
pub struct Group(Option<Pid>);

impl Group {
    /// The child must lead a process group.
    pub fn of(child: &tokio::process::Child) -> Self {
        Self(child.id().and_then(|id| Pid::from_raw(id as i32)))
    }

    pub fn spare(mut self) {
        self.0 = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.0.map(|leader| kill_process_group(leader, Signal::TERM));
    }
}
