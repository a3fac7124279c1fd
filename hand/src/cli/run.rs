//! `hand run`

use std::{fs::TryLockError, io::IsTerminal};

use anyhow::{Context, Result, bail};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::spawn_local,
};

use crate::{
    daemon::{Daemon, control},
    home::Home,
    link::{self, Enrollment},
    workspace::cleanup,
};

pub async fn run(home: Home) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    if std::io::stderr().is_terminal() {
        log.without_time().init()
    } else {
        log.init()
    }

    Enrollment::require(&home)?;
    link::key(&home)?;
    let lock = home.lock_file("daemon")?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another `hand run` already uses {}. `hand status` shows it", home.path().display())
        }
        locked => locked.context("cannot lock the state folder")?,
    }

    let daemon = Daemon::start(home).await?;
    spawn_local(control::serve(daemon.clone(), control::listen(&daemon.home)?));
    spawn_local(cleanup::keep_tidy(daemon.clone()));
    let link = spawn_local(link::keep(daemon.clone()));
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    link::leave(&daemon, link).await;
    daemon.shut_down().await;
    Ok(())
}
