//! A shell that is started ahead of its command, since starting bash takes longer than all else that a hand does for one.

use std::{
    io::{PipeWriter, Write},
    os::fd::OwnedFd,
};

use rustix::process::Pid;

use crate::sandbox::channel::Launch;

/// It reads its command from its input, and then runs it as `bash -c` would.
pub const WAITING: &str =
    r#"IFS= read -rN 4096 BASH_EXECUTION_STRING; exec </dev/null; SECONDS=0; eval -- "$BASH_EXECUTION_STRING""#;

/// A pipe takes this much in one write, whole or not at all.
const LONGEST_SCRIPT: usize = 4096;

pub struct Spare {
    pub pid: Pid,
    pub input: PipeWriter,
    pub output: OwnedFd,
}

impl Spare {
    /// None if the shell has been killed, and so has run nothing.
    pub fn run(mut self, script: &str) -> Option<(Pid, OwnedFd)> {
        self.input.write_all(script.as_bytes()).ok().map(|()| (self.pid, self.output))
    }
}

/// Only a Worker's plain commands. `read` gives some control characters a meaning of its own, macOS's bash has no
/// `read -N`, and the file that `BASH_ENV` names must be read when the command starts.
pub fn suits(Launch { script, arguments, terminal, seq }: &Launch) -> bool {
    (seq.is_some() && arguments.is_empty() && terminal.is_none())
        && script.len() <= LONGEST_SCRIPT
        && !script.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t'))
        && cfg!(target_os = "linux")
        && std::env::var_os("BASH_ENV").is_none()
}
