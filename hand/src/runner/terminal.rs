//! A command that asked for a terminal.

use std::{
    ffi::OsString,
    io,
    os::fd::{BorrowedFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result};
use portable_pty::{CommandBuilder, PtySize, native_pty_system};
use rustix::{
    process::Pid,
    termios::{Winsize, tcsetwinsize},
};
use tokio::{io::Interest, net::unix::pipe::Sender, sync::Mutex};

use crate::sandbox::channel::TerminalSize;

pub struct Terminal {
    keyboard: Sender,
    /// The lock is fair, so that input keeps its order.
    turn: Mutex<()>,
}

impl Terminal {
    /// Also returns the shell's id and the terminal's output.
    pub fn spawn(shell: &Path, arguments: &[OsString], size: TerminalSize) -> Result<(Self, Pid, OwnedFd)> {
        let pair =
            native_pty_system().openpty(PtySize { rows: size.rows, cols: size.columns, ..PtySize::default() })?;
        let master = pair.master.as_raw_fd().context("the terminal has no descriptor")?;
        // SAFETY: `pair` owns the descriptor, and outlives this borrow.
        #[expect(unsafe_code, reason = "portable-pty offers only blocking readers, which would each need a thread")]
        let output = unsafe { BorrowedFd::borrow_raw(master) }.try_clone_to_owned()?;
        let keyboard = Sender::from_owned_fd_unchecked(output.try_clone()?)?;

        let mut command = CommandBuilder::new(shell);
        command.args(arguments);
        command.cwd(std::env::current_dir()?);
        command.env("TERM", "xterm");
        let child = pair.slave.spawn_command(command)?;
        let pid = child.process_id().and_then(|pid| Pid::from_raw(pid as i32)).context("the shell has no id")?;
        Ok((Self { keyboard, turn: Mutex::default() }, pid, output))
    }

    pub fn resize(&self, size: TerminalSize) {
        let _ = tcsetwinsize(
            &self.keyboard,
            Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 },
        );
    }

    pub async fn type_in(&self, mut bytes: &[u8]) -> io::Result<()> {
        let (keyboard, _turn) = (&self.keyboard, self.turn.lock().await);
        while !bytes.is_empty() && !keyboard.ready(Interest::WRITABLE).await?.is_write_closed() {
            match keyboard.try_write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => bytes = &bytes[written?..],
            }
        }
        Ok(())
    }
}
