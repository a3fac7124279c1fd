//! `hand attach`

use std::io::stdin;

use anyhow::Result;
use rustix::termios::{self, OptionalActions, Termios};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::WriteHalf,
    signal::unix::{SignalKind, signal},
};

use crate::{
    daemon::control::{self, Request},
    home::Home,
    sandbox::channel::{self, TerminalSize},
    workspace::{Record, attach::FromPerson},
};

#[derive(clap::Args)]
pub struct Args {
    /// Such as tkt_12
    ticket: String,
}

pub async fn run(home: Home, args: Args) -> Result<()> {
    let (id, record) = Record::find(&home, &args.ticket)?;
    let term = std::env::var("TERM").unwrap_or_else(|_| "xterm".into());
    let mut stream = control::command(&home, &Request::Attach(id, size(), term)).await?;
    eprintln!(
        "You are in the sandbox of {}. Its Worker is told of files that you change. `exit` leaves.",
        record.ticket_name()
    );

    let _raw = RawMode::enter();
    let ((mut screen, keys), mut stdout) = (stream.split(), tokio::io::stdout());
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        shown = tokio::io::copy(&mut screen, &mut stdout) => shown.map(drop)?,
        Err(error) = send_input(keys) => return Err(error),
        _ = terminate.recv() => {}
    }
    Ok(())
}

/// Returns at the end of the input, or when the daemon takes no more.
async fn send_input(mut keys: WriteHalf<'_>) -> Result<()> {
    let (mut stdin, mut resized, mut buffer) = (tokio::io::stdin(), signal(SignalKind::window_change())?, [0; 4096]);
    let mut is_more = true;
    while is_more {
        let input = tokio::select! {
            _ = resized.recv() => FromPerson::Resized(size()),
            length = stdin.read(&mut buffer) => {
                let typed = &buffer[..length?];
                is_more = !typed.is_empty();
                // Ctrl-D is lost on a shell that has not yet taken over its terminal.
                FromPerson::Keys(if is_more { typed.to_vec().into() } else { "\nexit\n".into() })
            }
        };
        is_more &= keys.write_all(&channel::encode(&input)?).await.is_ok();
    }
    Ok(())
}

fn size() -> TerminalSize {
    let known = termios::tcgetwinsize(stdin()).ok().filter(|size| size.ws_row > 0);
    known
        .map_or(TerminalSize { rows: 24, columns: 80 }, |size| TerminalSize { rows: size.ws_row, columns: size.ws_col })
}

/// Keys such as Ctrl-C go to the sandbox's terminal until this is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Option<Self> {
        let before = termios::tcgetattr(stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // Flushing drops what the terminal answered to the sandbox's queries, which the owner's shell would read next.
        let _ = termios::tcsetattr(stdin(), OptionalActions::Flush, &self.0);
    }
}
