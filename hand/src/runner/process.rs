//! Starts commands, passes their output on, and reaps them.

use std::{
    cell::RefCell,
    collections::HashMap,
    env,
    ffi::OsString,
    fs::File,
    io::{self, Write},
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::PathBuf,
    process::{Command, Stdio},
    rc::Rc,
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use rustix::process::{Pid, WaitOptions};
use tempfile::{NamedTempFile, TempPath};
use tokio::{
    net::unix::pipe::{Receiver, Sender},
    signal::unix::{SignalKind, signal},
    sync::oneshot,
    task::spawn_local,
};

use super::{
    Uplink,
    spare::{self, Spare},
    terminal::Terminal,
    tree::Trees,
};
use crate::sandbox::channel::{CHUNK_BYTES, Ending, FromRunner, Launch, TerminalSize};

/// Linux refuses an argument of 128 KiB, so a longer script goes through a file.
const LONGEST_ARGUMENT: usize = 100 << 10;
/// A pipe holds no more than this, so anything further was printed after the shell exited.
const MOST_BUFFERED: usize = 1 << 20;

/// A shell's output, its end, and the file that holds its script until then.
type Started = (Receiver, oneshot::Receiver<Ending>, Option<TempPath>);

pub struct Processes {
    uplink: Rc<Uplink>,
    shell: PathBuf,
    trees: RefCell<Trees>,
    /// Shells that have not been reaped.
    running: RefCell<HashMap<Pid, (u64, oneshot::Sender<Ending>)>>,
    spare: RefCell<Option<Spare>>,
    terminals: RefCell<HashMap<u64, Rc<Terminal>>>,
    /// Why the runner ended a tree, until that has been added to its output.
    reasons: RefCell<HashMap<u64, String>>,
    buffer: RefCell<Vec<u8>>,
}

impl Processes {
    pub fn new(uplink: Rc<Uplink>) -> Result<Rc<Self>> {
        let processes = Rc::new(Self {
            uplink,
            shell: env::var_os("SHELL").context("the runner is for `hand run` to start")?.into(),
            trees: Trees::new().into(),
            running: RefCell::default(),
            spare: RefCell::default(),
            terminals: RefCell::default(),
            reasons: RefCell::default(),
            buffer: vec![0; CHUNK_BYTES].into(),
        });
        let (mut deaths, reaper) = (signal(SignalKind::child())?, processes.clone());
        spawn_local(async move {
            while deaths.recv().await.is_some() {
                reaper.reap();
            }
        });
        Ok(processes)
    }

    /// As the first process of its namespace, the runner also inherits every orphan.
    fn reap(&self) {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if self.spare.borrow_mut().take_if(|spare| spare.pid == pid).is_some() {
                self.trees.borrow_mut().forget_spare();
            }
            if let Some((_, exit)) = self.running.borrow_mut().remove(&pid) {
                let signal = || Ending::Signal(status.terminating_signal().unwrap_or_default());
                let _ = exit.send(status.exit_status().map_or_else(signal, Ending::Code));
            }
        }
    }

    pub fn start(self: &Rc<Self>, id: u64, launch: Launch) {
        let wants_spare = spare::suits(&launch);
        let (spawned, this) = (self.spawn(id, launch, wants_spare), self.clone());
        // When commands overlap, one more start would only compete with them.
        if wants_spare && self.running.borrow().len() == 1 {
            self.spare.replace(self.start_spare().ok());
        }
        spawn_local(async move {
            match spawned {
                Ok((output, exit, _script_file)) => this.relay(id, &output, exit).await,
                Err(error) => {
                    let ending = Ending::NotStarted(format!("{error:#}"));
                    this.uplink.send(FromRunner::Exited { id, ending, closed: true }).await;
                }
            }
            this.terminals.borrow_mut().remove(&id);
        });
    }

    fn spawn(&self, id: u64, launch: Launch, wants_spare: bool) -> Result<Started> {
        let spare = self.spare.borrow_mut().take_if(|_| wants_spare);
        let (pid, output, script_file) = match spare.and_then(|spare| spare.run(&launch.script)) {
            Some((pid, output)) => {
                self.trees.borrow_mut().claim_spare(id, launch.seq);
                (pid, output, None)
            }
            None => self.spawn_anew(id, launch)?,
        };
        let (exit, ending) = oneshot::channel();
        self.running.borrow_mut().insert(pid, (id, exit));
        rustix::io::ioctl_fionbio(&output, true)?;
        Ok((Receiver::from_owned_fd_unchecked(output)?, ending, script_file))
    }

    fn spawn_anew(&self, id: u64, launch: Launch) -> Result<(Pid, OwnedFd, Option<TempPath>)> {
        ensure!(!launch.script.contains('\0'), "it holds a NUL character. Write that as \\0 in printf");
        let (mut arguments, script_file): (Vec<OsString>, _) = if launch.script.len() <= LONGEST_ARGUMENT {
            (vec!["-c".into(), launch.script.into(), "bash".into()], None)
        } else {
            let mut file = NamedTempFile::new()?;
            file.write_all(launch.script.as_bytes())?;
            (vec![file.path().into()], Some(file.into_temp_path()))
        };
        arguments.extend(launch.arguments.into_iter().map(OsString::from));

        self.trees.borrow_mut().mark_next(id, launch.seq);
        let (pid, output) = match launch.terminal {
            Some(size) => {
                let (terminal, pid, output) = Terminal::spawn(&self.shell, &arguments, size)?;
                self.terminals.borrow_mut().insert(id, Rc::new(terminal));
                (pid, output)
            }
            None => self.spawn_piped(&arguments, Stdio::null())?,
        };
        Ok((pid, output, script_file))
    }

    fn spawn_piped(&self, arguments: &[OsString], input: Stdio) -> Result<(Pid, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        let mut command = Command::new(&self.shell);
        command.args(arguments).process_group(0).stdin(input).stdout(writer.try_clone()?).stderr(writer);
        Ok((Pid::from_child(&command.spawn()?), reader.into()))
    }

    fn start_spare(&self) -> Result<Spare> {
        let (its_input, input) = io::pipe()?;
        let arguments = ["-c", spare::WAITING, "bash"].map(OsString::from);
        let (pid, output) = self.trees.borrow_mut().start_spare(|| self.spawn_piped(&arguments, its_input.into()))?;
        Ok(Spare { pid, input, output })
    }

    /// A process that belongs to no operation, with pipes from its output and to its input.
    pub fn start_server(&self, id: u64, script: &str, errors: File) -> Result<(Receiver, Sender)> {
        self.trees.borrow_mut().mark_next(id, None);
        let ((output, its_output), (its_input, input)) = (io::pipe()?, io::pipe()?);
        let mut command = Command::new(&self.shell);
        command.args(["-c", script]).process_group(0).stdin(its_input).stdout(its_output).stderr(errors);
        self.running.borrow_mut().insert(Pid::from_child(&command.spawn()?), (id, oneshot::channel().0));
        Ok((Receiver::from_owned_fd(output.into())?, Sender::from_owned_fd(input.into())?))
    }

    /// The call ends when the shell exits. A child that it left behind keeps its output, so that it gets no SIGPIPE.
    async fn relay(&self, id: u64, output: &Receiver, mut exit: oneshot::Receiver<Ending>) {
        let mut closed = false;
        let ending = loop {
            tokio::select! {
                biased;
                ending = &mut exit => break ending.expect("the reaper answers before it forgets"),
                chunk = self.next_chunk(output), if !closed => closed = !self.pass_on(id, chunk).await,
            }
        };
        let mut drained = 0;
        while !closed
            && drained < MOST_BUFFERED
            && let Ok(chunk) = self.read(output)
        {
            drained += chunk.len();
            closed = !self.pass_on(id, chunk).await;
        }
        self.explain(id).await;
        self.uplink.send(FromRunner::Exited { id, ending, closed }).await;
        if !closed {
            while self.pass_on(id, self.next_chunk(output).await).await {}
            self.explain(id).await;
            self.uplink.send(FromRunner::Closed(id)).await;
        }
    }

    async fn explain(&self, id: u64) {
        let reason = self.reasons.borrow_mut().remove(&id);
        if let Some(reason) = reason {
            self.pass_on(id, format!("\n[The hand ended this command, because {reason}.]\n").into()).await;
        }
    }

    /// False at the end of the output.
    async fn pass_on(&self, id: u64, chunk: Bytes) -> bool {
        let is_more = !chunk.is_empty();
        if is_more {
            self.uplink.send(FromRunner::Output(id, chunk)).await;
        }
        is_more
    }

    async fn next_chunk(&self, output: &Receiver) -> Bytes {
        while output.readable().await.is_ok() {
            if let Ok(chunk) = output.try_io(|| self.read(output)) {
                return chunk;
            }
        }
        Bytes::new()
    }

    /// Empty at the end, which a terminal reports as an error. It fails only when it would have to wait.
    fn read(&self, output: &Receiver) -> io::Result<Bytes> {
        let mut buffer = self.buffer.borrow_mut();
        match rustix::io::read(output, &mut buffer[..]) {
            Err(rustix::io::Errno::AGAIN) => Err(io::ErrorKind::WouldBlock.into()),
            read => Ok(Bytes::copy_from_slice(&buffer[..read.unwrap_or(0)])),
        }
    }

    pub fn type_into(&self, id: u64, bytes: Bytes) {
        if let Some(terminal) = self.terminals.borrow().get(&id).cloned() {
            spawn_local(async move { terminal.type_in(&bytes).await });
        }
    }

    pub fn resize(&self, id: u64, size: TerminalSize) {
        self.terminals.borrow().get(&id).inspect(|terminal| terminal.resize(size));
    }

    /// Every process that commands have started, with the id of its tree.
    pub fn descendants(&self) -> Vec<(u64, Pid)> {
        self.trees.borrow().members().map(|(pid, id, _)| (id, pid)).collect()
    }

    pub fn end_because(&self, reason: &str, is_doomed: impl Fn(u64, Option<u64>) -> bool) {
        for (_, id, _) in self.trees.borrow().members().filter(|&(_, id, seq)| is_doomed(id, seq)) {
            self.reasons.borrow_mut().insert(id, reason.into());
        }
        self.kill_where(is_doomed);
    }

    /// Ends whole trees, chosen by their process id and operation.
    pub fn kill_where(&self, is_doomed: impl Fn(u64, Option<u64>) -> bool) {
        let shells: Vec<_> = self.running.borrow().iter().map(|(pid, (id, _))| (*id, *pid)).collect();
        self.trees.borrow().kill(&shells, is_doomed);
    }
}
