//! A person's terminal in a ticket's sandbox. The Worker is told what changes meanwhile.

use std::{path::PathBuf, rc::Rc, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use bytes::Bytes;
use manyhands_protocol::frame::Frame;
use notify::{Config, Event, RecommendedWatcher, RecursiveMode, Watcher};
use serde::{Deserialize, Serialize};
use tokio::{
    io::AsyncWriteExt,
    net::UnixStream,
    sync::{Notify, mpsc},
    time::sleep,
};

use super::{Lease, SCRIPT_DEADLINE, Workspace};
use crate::{
    daemon::Daemon,
    sandbox::{
        Sandbox,
        channel::{self, Launch, TerminalSize},
    },
};

/// Changes within this time are told together.
const GATHER: Duration = Duration::from_secs(1);
/// A terminal that falls this many chunks behind misses output, so that it cannot hold up the ticket's commands.
const BACKLOG: usize = 1024;

#[derive(Serialize, Deserialize)]
pub enum FromPerson {
    Keys(Bytes),
    Resized(TerminalSize),
}

impl Frame for FromPerson {}

pub struct Attachment {
    lease: Lease,
    sandbox: Rc<Sandbox>,
    /// The clone's commit and a tree of its files, as the Worker last knew them.
    snapshot: String,
}

impl Attachment {
    /// Works while the machine is paused.
    pub async fn new(daemon: &Rc<Daemon>, workspace: &Rc<Workspace>) -> Result<Self> {
        if workspace.seat.get().is_none() {
            workspace.wants_rest.set(true);
        }
        let lease =
            Lease::try_take(daemon, workspace).context("every slot is in use. Try again when a ticket is idle")?;
        let mut attachment = Self { sandbox: lease.sandbox().await?, lease, snapshot: String::new() };
        attachment.tell_changes().await;
        Ok(attachment)
    }

    /// From here on the stream carries [`FromPerson`] one way and the terminal's bytes the other.
    pub async fn serve(mut self, stream: &mut UnixStream, size: TerminalSize, term: String) -> Result<()> {
        let (folder, touched) = (self.lease.workspace.folder.join("clone"), Arc::new(Notify::new()));
        let signal = touched.clone();
        // If there are too many folders to watch, changes are still told at the end.
        let _watcher = tokio::task::spawn_blocking(move || watch(folder, signal)).await;

        let (shown, mut to_show) = mpsc::channel(BACKLOG);
        let arguments = vec![self.lease.record()?.ticket_name(), term];
        let launch =
            Launch { script: include_str!("scripts/attach.sh").into(), arguments, terminal: Some(size), seq: None };
        let sandbox = self.sandbox.clone();
        let mut shell = sandbox.launch(launch, Box::new(move |bytes| _ = shown.try_send(bytes.to_vec())))?;
        let (id, (mut keys, mut screen)) = (shell.id, stream.split());

        let take_input = async {
            while let Ok(input) = channel::receive(&mut keys).await {
                let _ = match input {
                    FromPerson::Keys(bytes) => sandbox.type_into(id, bytes),
                    FromPerson::Resized(size) => sandbox.resize(id, size),
                };
            }
        };
        let show_output = async {
            loop {
                tokio::select! {
                    biased;
                    Some(bytes) = to_show.recv() => screen.write_all(&bytes).await?,
                    _ = shell.wait() => return anyhow::Ok(()),
                }
            }
        };
        let notice_changes = async {
            loop {
                touched.notified().await;
                sleep(GATHER).await;
                self.tell_changes().await;
            }
        };
        tokio::select! {
            () = take_input => {}
            _ = show_output => {}
            () = notice_changes => {}
        }
        drop(shell);
        self.tell_changes().await;
        Ok(())
    }

    async fn tell_changes(&mut self) {
        let before: Vec<_> = self.snapshot.split_whitespace().collect();
        let Ok(said) = self.sandbox.script(include_str!("scripts/changes.sh"), &before, None, SCRIPT_DEADLINE).await
        else {
            return;
        };
        let (changes, snapshot) = said.rsplit_once('\n').unwrap_or(("", &said));
        self.snapshot = snapshot.into();
        if !changes.is_empty() {
            let text = format!(
                "A person has been working in your workspace, and meanwhile this changed. Keep what they did, and read \
                 these files again before you edit them.\n{changes}"
            );
            self.lease.daemon.notice(self.lease.workspace.id, text);
        }
    }
}

fn watch(clone: PathBuf, touched: Arc<Notify>) -> notify::Result<RecommendedWatcher> {
    // Looking for changes writes in there.
    let objects = clone.join(".git/objects");
    let on_event = move |event: notify::Result<Event>| {
        if event
            .is_ok_and(|event| !event.kind.is_access() && event.paths.iter().any(|path| !path.starts_with(&objects)))
        {
            touched.notify_one();
        }
    };
    let mut watcher = RecommendedWatcher::new(on_event, Config::default().with_follow_symlinks(false))?;
    watcher.watch(&clone, RecursiveMode::Recursive)?;
    Ok(watcher)
}
