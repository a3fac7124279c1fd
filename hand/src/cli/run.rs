//! `hand run`

use std::{
    fs::{File, TryLockError},
    io::IsTerminal,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::spawn_local,
    time::{Instant, sleep},
};

use crate::{
    daemon::{Daemon, control},
    home::Home,
    link::{self, Enrollment},
    workspace::cleanup,
};

const LOCK_PATIENCE: Duration = Duration::from_secs(2);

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
    let _lock = lock(&home).await?;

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

/// A program that a killed daemon was starting shares its lock until that program has loaded, so this waits a moment.
async fn lock(home: &Home) -> Result<File> {
    let (file, give_up_at) = (home.lock_file("daemon")?, Instant::now() + LOCK_PATIENCE);
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < give_up_at => sleep(LOCK_PATIENCE / 100).await,
            Err(TryLockError::WouldBlock) => {
                bail!("another `hand run` already uses {}. `hand status` shows it", home.path().display())
            }
            locked => return locked.map(|()| file).context("cannot lock the state folder"),
        }
    }
}
