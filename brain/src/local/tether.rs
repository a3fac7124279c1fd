//! Children that end when this process does, even by SIGKILL.

use std::{
    ffi::OsStr,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::Result;
use tokio::process::{Child, ChildStdin, Command};

/// Leaves a watcher behind and becomes the program. The watcher signals the program when its input, a pipe from us,
/// closes. It stays in the program's process group, which keeps that id from going to another process.
const WATCH: &str = r#"signal=$1; shift; exec 9<&0
( (read -r _ <&9; kill -s "$signal" $$) >/dev/null 2>&1 3<&- & )
exec "$@" </dev/null 9<&-"#;

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Tethered {
    child: Child,
    tether: ChildStdin,
}

impl Tethered {
    /// A command for [`Self::spawn`]. `signal` is the one that asks `program` to stop, such as `TERM`.
    pub fn command(program: impl AsRef<OsStr>, signal: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        // In a group of its own it misses the terminal's Ctrl-C, so that we choose the order of stopping.
        command.args(["-c", WATCH, "tether", signal]).arg(program).process_group(0).stdin(Stdio::piped());
        command
    }

    pub fn spawn(mut command: Command) -> Result<Self> {
        let mut child = command.spawn()?;
        Ok(Self { tether: child.stdin.take().expect("the command has piped input"), child })
    }

    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    pub async fn ended(&mut self) -> Result<ExitStatus> {
        Ok(self.child.wait().await?)
    }

    /// Dropping also stops the child, but does not wait for it.
    pub async fn stop(self) -> Result<()> {
        let Self { mut child, tether } = self;
        drop(tether);
        if tokio::time::timeout(PATIENCE, child.wait()).await.is_err() {
            child.kill().await?;
        }
        Ok(())
    }
}
