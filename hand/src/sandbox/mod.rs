//! The daemon's side of a sandbox: start the runner inside one, and talk to it.

mod bubblewrap;
pub mod channel;
mod connection;
mod plan;
mod seatbelt;
mod toolchains;

use std::{os::fd::OwnedFd, path::PathBuf, process::Stdio, rc::Rc, sync::OnceLock, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use channel::FromRunner;
pub use connection::{Process, Sandbox, Sink, StopOnDrop, lost};
pub use plan::{Backend, Plan, Site};
use tokio::{
    io::{AsyncReadExt, BufReader},
    net::UnixStream,
    process::Command,
    time::timeout,
};

use crate::{
    home::Home,
    policy::Policy,
    proxy::{
        Caller,
        door::{Door, Fitting},
    },
};

const START_DEADLINE: Duration = Duration::from_secs(60);

/// With no `caller`, it has no way out at all.
pub async fn start(policy: &Policy, planned: Plan, caller: Option<&Rc<Caller>>) -> Result<Rc<Sandbox>> {
    let mut plan = planned.clone();
    let (door, Fitting { arguments, stdout }) = match caller {
        Some(caller) => Door::fit(caller, &mut plan).await.map(|(door, fitting)| (Some(door), fitting))?,
        None => (None, Fitting { arguments: Vec::new(), stdout: Stdio::null() }),
    };
    let mut command = match plan.backend {
        Backend::Bubblewrap => {
            let mut command = Command::new(policy.find_program("bwrap").context(bubblewrap::MISSING)?);
            // In a group of its own, Ctrl-C reaches only the daemon, which then stops its sandboxes in order.
            command.args(bubblewrap::arguments(&plan)).process_group(0);
            command
        }
        Backend::Seatbelt => {
            let mut command = Command::new(seatbelt::PROGRAM);
            command.args(seatbelt::arguments(&plan));
            command
        }
        Backend::Unconfined => Command::new(&plan.runner),
    };
    // A socket, unlike a pipe, cannot be opened again through /proc.
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    command
        .args(["runner", &serde_json::to_string(&plan.limits)?])
        .args(arguments)
        .current_dir(if plan.backend == Backend::Bubblewrap { "/".as_ref() } else { plan.root.as_path() });
    command.env_clear().envs(&plan.env).stdin(OwnedFd::from(theirs)).stdout(stdout).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn().context("cannot start the sandbox")?;
    drop(command);

    ours.set_nonblocking(true)?;
    let (reader, writer) = UnixStream::from_std(ours)?.into_split();
    let mut reader = BufReader::new(reader);
    let stderr = child.stderr.take().expect("it is piped");
    let greeting = async {
        if let Ok(FromRunner::Ready(version)) = channel::receive(&mut reader).await {
            ensure!(version == env!("CARGO_PKG_VERSION"), "the hand was upgraded while it ran. Restart `hand run`");
            return Ok(());
        }
        let mut complaint = Vec::new();
        stderr.take(4096).read_to_end(&mut complaint).await?;
        let complaint = String::from_utf8_lossy(&complaint);
        match plan.backend {
            Backend::Bubblewrap => bail!("{}. {}", complaint.trim(), bubblewrap::remedy(&complaint)),
            Backend::Seatbelt | Backend::Unconfined => bail!("{}", complaint.trim()),
        }
    };
    let greeted = timeout(START_DEADLINE, greeting).await.unwrap_or_else(|_| Err(anyhow!("it did not answer")));
    greeted.context("the sandbox did not start")?;
    Ok(Sandbox::over(planned, door, child, reader, writer))
}

/// Runs a real command in a real sandbox. The error names the fix.
pub async fn probe(home: &Home, policy: &Policy) -> Result<()> {
    let attempt = async {
        let scratch = home.scratch()?;
        let site = Site { folder: scratch.path(), repo_name: "probe", mirror: &scratch.path().join("etc") };
        let sandbox = start(policy, Plan::prepare(home, policy, &site)?, None).await?;
        let ran = sandbox.script("git --version >probe && cat probe", &[], None, START_DEADLINE).await;
        sandbox.stop("the probe is over").await;
        ran.context("a command failed in the sandbox. It needs bash and git in the system's folders")
    };
    match attempt.await {
        Ok(_) => Ok(()),
        Err(error) if !policy.sandbox => Err(error),
        Err(error) => {
            bail!(
                "{error:#}. To run commands with no sandbox at all, set `sandbox = false` in {}",
                home.policy().display()
            )
        }
    }
}

/// Remembered, because after an upgrade Linux reports the path of a deleted file.
pub fn own_program() -> Result<PathBuf> {
    static PATH: OnceLock<Option<PathBuf>> = OnceLock::new();
    PATH.get_or_init(|| std::env::current_exe().ok()).clone().context("cannot find the hand's own program")
}
