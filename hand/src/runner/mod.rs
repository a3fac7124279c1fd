//! The process inside a sandbox. Commands and file tools both run here, so there is one boundary, and a command
//! costs one spawn.

mod edit;
mod files;
mod guard;
mod mcp;
mod process;
mod spare;
#[cfg(target_os = "linux")]
mod syscalls;
mod terminal;
mod tree;

use std::{os::fd::AsFd, rc::Rc};

use anyhow::Result;
use guard::Guard;
use process::Processes;
use tokio::{
    io::{AsyncWriteExt, BufReader},
    net::{UnixStream, unix::OwnedWriteHalf},
    sync::Mutex,
    task::spawn_local,
};

use crate::{
    policy::Limits,
    sandbox::channel::{self, FromRunner, Reply, Request, ToRunner},
};

/// Cuts every tie to the daemon but standard input. It must run before anything is opened.
pub fn isolate(limits: &Limits) -> Result<()> {
    portable_pty::unix::close_random_fds();
    // Under bubblewrap this has been done already, and fails.
    let _ = rustix::process::setsid();
    guard::apply(limits);
    // Commands run as the same user, and could otherwise trace the runner or take its socket.
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    // The runner is the first process only in a sandbox.
    #[cfg(target_os = "linux")]
    if rustix::process::getpid().is_init() {
        syscalls::restrict()?;
    }
    Ok(())
}

/// A full socket makes the sender wait, and so a command that prints faster than the daemon reads.
struct Uplink(Mutex<OwnedWriteHalf>);

impl Uplink {
    async fn send(&self, frame: FromRunner) {
        if let Ok(bytes) = channel::encode(&frame) {
            let _ = self.0.lock().await.write_all(&bytes).await;
        }
    }
}

pub async fn serve(limits: Limits) -> Result<()> {
    let socket = std::os::unix::net::UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    let (reader, writer) = UnixStream::from_std(socket)?.into_split();
    let (mut reader, uplink) = (BufReader::new(reader), Rc::new(Uplink(writer.into())));
    let processes = Processes::new(uplink.clone())?;
    let guard = Guard::start(limits, processes.clone());
    let clients = Rc::new(mcp::Clients::new(processes.clone()));
    uplink.send(FromRunner::Ready(env!("CARGO_PKG_VERSION").into())).await;

    while let Ok(frame) = channel::receive(&mut reader).await {
        match frame {
            ToRunner::Start(id, launch) => {
                processes.start(id, launch);
                guard.note_activity();
            }
            ToRunner::Resize(id, size) => processes.resize(id, size),
            ToRunner::Input(id, bytes) => processes.type_into(id, bytes),
            ToRunner::Kill(id) => processes.kill_where(|other, _| other == id),
            ToRunner::Ask(id, request) => {
                let (uplink, processes, guard, clients) =
                    (uplink.clone(), processes.clone(), guard.clone(), clients.clone());
                spawn_local(async move {
                    let mut reply =
                        answer(&processes, &guard, &clients, id, request).await.map_err(|error| format!("{error:#}"));
                    if let Err(text) = &mut reply {
                        text.truncate(text.floor_char_boundary(channel::CHUNK_BYTES / 8));
                    }
                    uplink.send(FromRunner::Answer(id, reply)).await;
                });
            }
        }
    }
    processes.kill_where(|_, _| true);
    Ok(())
}

async fn answer(
    processes: &Processes,
    guard: &Guard,
    clients: &mcp::Clients,
    id: u64,
    request: Request,
) -> Result<Reply> {
    if matches!(request, Request::Edit { .. } | Request::Write { .. }) {
        guard.require_room()?;
    }
    match request {
        Request::Read { path, first_line, max_lines } => files::read(&path, first_line, max_lines).await,
        Request::Edit { path, old, new } => files::edit(&path, &old, &new).map(Reply::Edited),
        Request::Write { path, content } => files::write(&path, content.as_bytes()).map(Reply::Written),
        Request::Mcp { name, server, call } => {
            guard.note_activity();
            Box::pin(clients.use_server(id, &name, &server, call)).await.map(Reply::Content)
        }
        Request::End(numbers) => {
            processes.kill_where(|_, seq| seq.is_some_and(|seq| numbers.contains(&seq)));
            Ok(Reply::Ended)
        }
    }
}
