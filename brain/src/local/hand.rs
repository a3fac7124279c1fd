//! The hand that `brain up` runs. It is the ordinary program, set up by its ordinary commands.

use std::{
    env,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use manyhands_protocol::key::Fingerprint;
use tokio::process::Command;

use super::{DataFolder, programs::on_path, tether::Tethered};
use crate::config::Config;

const RESTART_PAUSE: Duration = Duration::from_millis(500);
/// A hand that ends this many times in a row, each time within `SHORT_LIFE`, is given up on.
const SHORT_LIVES: u32 = 5;
const SHORT_LIFE: Duration = Duration::from_secs(10);

pub struct LocalHand {
    pub program: PathBuf,
    pub home: PathBuf,
    env: Vec<(OsString, OsString)>,
    daemon: Option<Tethered>,
}

impl LocalHand {
    /// The `hand` beside this program is the one that was built with it, so it comes before `PATH`.
    pub fn find(data: &DataFolder, config: &Config) -> Result<Self> {
        let beside = Some(env::current_exe()?.with_file_name("hand")).filter(|program| program.is_file());
        let program = beside.or_else(|| on_path("hand")).context(
            "the `hand` program is neither beside `brain` nor on PATH. Install it with `cargo install --locked --path \
             hand` in the Manyhands checkout",
        )?;
        let roots = config.ca_file.iter().map(|file| ("HAND_CA_FILE".into(), file.into()));
        let inherited = env::vars_os().filter(|(name, value)| !is_the_brains(name, value, config));
        Ok(Self { program, home: data.path().join("hand"), env: roots.chain(inherited).collect(), daemon: None })
    }

    pub async fn offer(&self, repo: &Path) -> Result<()> {
        let added = self.run(&["repo".as_ref(), "add".as_ref(), "--".as_ref(), repo.as_os_str()]).await;
        added.map(drop).with_context(|| format!("cannot offer {}", repo.display()))
    }

    pub async fn join(&self, url: &str) -> Result<Fingerprint> {
        let printed = self.run(&["join".as_ref(), url.as_ref()]).await.context("the local hand cannot join")?;
        printed.split_whitespace().find_map(|word| word.parse().ok()).context("`hand join` printed no fingerprint")
    }

    /// Runs the daemon, and starts it again when it ends. Returns only on giving up.
    pub async fn keep_running(&mut self) -> Result<()> {
        let mut short_lives = 0;
        loop {
            let mut command = self.prepare(Tethered::command(&self.program, "TERM"));
            command.arg("run").stdout(std::io::stderr());
            let started = Instant::now();
            let status = self.daemon.insert(Tethered::spawn(command)?).ended().await?;
            self.daemon = None;
            short_lives = if started.elapsed() < SHORT_LIFE { short_lives + 1 } else { 0 };
            if short_lives == SHORT_LIVES {
                bail!("the local hand keeps ending ({status}); its own messages above say why");
            }
            tracing::warn!("the local hand ended ({status}); starting it again");
            tokio::time::sleep(RESTART_PAUSE).await;
        }
    }

    pub async fn stop(&mut self) -> Result<()> {
        match self.daemon.take() {
            Some(daemon) => daemon.stop().await,
            None => Ok(()),
        }
    }

    async fn run(&self, args: &[&OsStr]) -> Result<String> {
        let mut command = self.prepare(Command::new(&self.program));
        let output = command.args(args).stdin(Stdio::null()).kill_on_drop(true).output().await;
        let output = output.with_context(|| format!("cannot run {}", self.program.display()))?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn prepare(&self, mut command: Command) -> Command {
        command.env_clear().envs(self.env.iter().cloned()).env("HAND_HOME", &self.home);
        command
    }
}

/// The rest of the environment is passed on, because the hand fetches and pushes with its owner's git set-up.
fn is_the_brains(name: &OsStr, value: &OsStr, config: &Config) -> bool {
    let name = name.to_string_lossy();
    name.starts_with("BRAIN_")
        || name.ends_with("_API_KEY")
        || matches!(&*name, "DATABASE_URL" | "DATABASE_DIRECT_URL" | "PGPASSWORD")
        || config.variables.contains(&*name)
        || config.models.endpoints.values().any(|it| it.key.as_deref() == Some(value.to_string_lossy().trim()))
}
