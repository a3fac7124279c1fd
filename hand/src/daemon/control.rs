//! The socket over which the owner's commands reach the daemon. No sandbox can see it.

use std::{
    fs::{self, File},
    io,
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::PathBuf,
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result};
use manyhands_protocol::{
    frame::Frame,
    message::{Offer, WorkspaceId},
};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    task::spawn_local,
    time::{sleep, timeout},
};

use super::Daemon;
use crate::{
    delivery::approval,
    home::Home,
    link,
    sandbox::channel::{self, TerminalSize},
    workspace::{attach::Attachment, cleanup},
};

const SOCKET: &str = "control.sock";

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered with [`Status`] as JSON.
    Status,
    /// This and the rest are answered with a [`Response`].
    Approve(WorkspaceId, String),
    Discard {
        id: WorkspaceId,
        had_work: bool,
    },
    /// With the value of `TERM`.
    Attach(WorkspaceId, TerminalSize, String),
    /// Read the policy and the values of secrets again.
    Reload,
}

#[derive(Serialize, Deserialize)]
struct Response(Result<(), String>);

impl Frame for Request {}
impl Frame for Response {}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub pid: u32,
    pub link: link::State,
    pub offer: Offer,
    /// Workspaces that have a sandbox.
    pub active: Vec<WorkspaceId>,
}

/// A socket's path has about 100 bytes at most, so on Linux the folder is named by an open descriptor.
fn address(home: &Home) -> io::Result<(File, PathBuf)> {
    let folder = File::open(home.path())?;
    let base = if cfg!(target_os = "linux") {
        format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
    } else {
        home.path().to_owned()
    };
    Ok((folder, std::path::Path::join(&base, SOCKET)))
}

pub fn listen(home: &Home) -> Result<UnixListener> {
    let (_folder, path) = address(home)?;
    let _ = fs::remove_file(&path);
    let listener =
        UnixListener::bind(&path).with_context(|| format!("cannot make a socket in {}", home.path().display()))?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub async fn serve(daemon: Rc<Daemon>, listener: UnixListener) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => _ = spawn_local(answer(daemon.clone(), stream)),
            // Out of descriptors, most likely.
            Err(_) => sleep(Duration::from_secs(1)).await,
        }
    }
}

async fn answer(daemon: Rc<Daemon>, mut stream: UnixStream) -> Result<()> {
    let visit = |id| daemon.workspaces.visit(&daemon, id);
    match channel::receive(&mut stream).await? {
        Request::Status => {
            let status = Status {
                pid: std::process::id(),
                link: daemon.link.borrow().clone(),
                offer: daemon.offer(),
                active: daemon.workspaces.seated().iter().map(|workspace| workspace.id).collect(),
            };
            Ok(stream.write_all(&serde_json::to_vec(&status)?).await?)
        }
        Request::Reload => respond(&mut stream, daemon.reload().await).await,
        Request::Approve(id, commit) => {
            respond(&mut stream, visit(id).and_then(|workspace| approval::grant(&daemon, &workspace, &commit))).await
        }
        Request::Discard { id, had_work } => {
            respond(&mut stream, async { cleanup::discard(&daemon, &*visit(id)?, had_work).await }.await).await
        }
        Request::Attach(id, size, term) => {
            let attachment = async { Attachment::new(&daemon, &*visit(id)?).await }.await;
            respond(&mut stream, attachment).await?.serve(&mut stream, size, term).await
        }
    }
}

async fn respond<T>(stream: &mut UnixStream, result: Result<T>) -> Result<T> {
    let response = Response(result.as_ref().map(drop).map_err(|error| format!("{error:#}")));
    stream.write_all(&channel::encode(&response)?).await?;
    result
}

/// Has the daemon do something. The stream is for what follows.
pub async fn command(home: &Home, wanted: &Request) -> Result<UnixStream> {
    let mut stream = request(home, wanted).await?.context("the daemon is not running. Start it with `hand run`")?;
    let Response(result) = channel::receive(&mut stream).await.context("the daemon gave no answer")?;
    result.map(|()| stream).map_err(anyhow::Error::msg)
}

/// Returns when the daemon, if one runs, goes by the policy as it now stands.
pub async fn reload(home: &Home) -> Result<()> {
    let Some(mut stream) = request(home, &Request::Reload).await? else { return Ok(()) };
    // With no answer it has just stopped, and reads the policy when it starts.
    channel::receive(&mut stream).await.map_or(Ok(()), |Response(result)| result.map_err(anyhow::Error::msg))
}

/// Nothing if no daemon runs.
async fn request(home: &Home, request: &Request) -> Result<Option<UnixStream>> {
    let (_folder, path) = address(home)?;
    let Ok(mut stream) = UnixStream::connect(path).await else { return Ok(None) };
    stream.write_all(&channel::encode(request)?).await?;
    Ok(Some(stream))
}

pub async fn status(home: &Home) -> Result<Option<Status>> {
    let Some(mut stream) = request(home, &Request::Status).await? else { return Ok(None) };
    let mut json = Vec::new();
    timeout(Duration::from_secs(30), stream.read_to_end(&mut json)).await.context("the daemon does not answer")??;
    Ok(Some(serde_json::from_slice(&json).context("the daemon is of another version. Restart `hand run`")?))
}
