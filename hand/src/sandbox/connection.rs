//! A running sandbox.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    ops::{Deref, RangeInclusive},
    rc::Rc,
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use manyhands_protocol::action::Exit;
use tokio::{
    io::{AsyncWriteExt, BufReader},
    net::unix::{OwnedReadHalf, OwnedWriteHalf},
    process::Child,
    sync::{Notify, mpsc, oneshot, watch},
    task::spawn_local,
    time::timeout,
};

use super::{
    channel::{self, Ending, FromRunner, Launch, Reply, Request, TerminalSize, ToRunner},
    plan::Plan,
};

use crate::audit::Kind;
use crate::proxy::{Caller, door::Door};

/// How long a runner has to end processes when it is told to.
const GRACE: Duration = Duration::from_secs(10);
/// How much of the end of a script's output is kept.
const SCRIPT_OUTPUT_BYTES: usize = 8 << 10;

/// Takes a process's output as it comes. It is dropped when there can be no more, and is given an empty chunk
/// if the shell exits before that.
pub type Sink = Box<dyn FnMut(&[u8])>;

pub struct Sandbox {
    pub plan: Plan,
    caller: Option<Rc<Caller>>,
    outgoing: mpsc::UnboundedSender<Vec<u8>>,
    last_id: Cell<u64>,
    sinks: RefCell<HashMap<u64, Sink>>,
    exits: RefCell<HashMap<u64, oneshot::Sender<Ending>>>,
    replies: RefCell<HashMap<u64, oneshot::Sender<Result<Reply, String>>>>,
    /// Why it takes no more work.
    end: RefCell<Option<String>>,
    stopping: Notify,
    is_gone: watch::Sender<bool>,
}

impl Sandbox {
    pub(super) fn over(
        plan: Plan,
        door: Option<Door>,
        child: Child,
        reader: BufReader<OwnedReadHalf>,
        writer: OwnedWriteHalf,
    ) -> Rc<Self> {
        let (outgoing, queue) = mpsc::unbounded_channel();
        let sandbox = Rc::new(Self {
            plan,
            caller: door.as_ref().map(|door| door.caller.clone()),
            outgoing,
            last_id: Cell::default(),
            sinks: RefCell::default(),
            exits: RefCell::default(),
            replies: RefCell::default(),
            end: RefCell::default(),
            stopping: Notify::new(),
            is_gone: watch::Sender::new(false),
        });
        spawn_local(sandbox.clone().supervise(door, child, reader, writer, queue));
        sandbox
    }

    async fn supervise(
        self: Rc<Self>,
        door: Option<Door>,
        mut child: Child,
        mut reader: BufReader<OwnedReadHalf>,
        mut writer: OwnedWriteHalf,
        mut queue: mpsc::UnboundedReceiver<Vec<u8>>,
    ) {
        let write = async {
            while let Some(frame) = queue.recv().await
                && writer.write_all(&frame).await.is_ok()
            {}
        };
        let read = async {
            while let Ok(frame) = channel::receive(&mut reader).await {
                self.take(frame);
            }
        };
        let network = door.map(|door| spawn_local(door.serve()));
        tokio::select! {
            biased;
            () = self.stopping.notified() => {}
            () = write => {}
            () = read => {}
        }
        network.inspect(|task| task.abort());
        self.begin_to_stop("its sandbox died");
        // At the end of its input a runner kills what it started, and exits.
        drop((reader, writer));
        if timeout(GRACE, child.wait()).await.is_err() {
            let _ = child.kill().await;
        }
        drop((self.sinks.take(), self.exits.take(), self.replies.take()));
        self.is_gone.send_replace(true);
    }

    fn take(&self, frame: FromRunner) {
        match frame {
            FromRunner::Ready(_) => {}
            FromRunner::Output(id, bytes) => _ = self.sinks.borrow_mut().get_mut(&id).map(|sink| sink(&bytes)),
            FromRunner::Exited { id, ending, closed } => {
                if closed {
                    self.sinks.borrow_mut().remove(&id);
                } else if let Some(sink) = self.sinks.borrow_mut().get_mut(&id) {
                    sink(&[]);
                }
                self.exits.borrow_mut().remove(&id).map(|exit| exit.send(ending));
            }
            FromRunner::Closed(id) => _ = self.sinks.borrow_mut().remove(&id),
            FromRunner::Answer(id, reply) => _ = self.replies.borrow_mut().remove(&id).map(|asker| asker.send(reply)),
        }
    }

    pub fn is_alive(&self) -> bool {
        self.end.borrow().is_none()
    }

    pub fn is_gone(&self) -> bool {
        *self.is_gone.borrow()
    }

    /// `why` completes "The command was cut off, because".
    pub fn begin_to_stop(&self, why: &str) {
        self.end.borrow_mut().get_or_insert_with(|| why.into());
        self.stopping.notify_one();
    }

    /// Returns when every process in it is gone.
    pub async fn stop(&self, why: &str) {
        self.begin_to_stop(why);
        let _ = self.is_gone.subscribe().wait_for(|is_gone| *is_gone).await;
    }

    fn why_ended(&self) -> String {
        self.end.borrow().clone().unwrap_or_default()
    }

    fn send(&self, frame: &ToRunner) -> Result<()> {
        if !self.is_alive() {
            bail!("Nothing was done, because {}. Try again", self.why_ended());
        }
        Ok(self.outgoing.send(channel::encode(frame)?)?)
    }

    fn next_id(&self) -> u64 {
        self.last_id.update(|id| id + 1);
        self.last_id.get()
    }

    /// `Ok(None)` when the sandbox went away before it answered.
    pub async fn ask(&self, request: Request) -> Result<Option<Reply>> {
        let (id, (asker, reply)) = (self.next_id(), oneshot::channel());
        self.send(&ToRunner::Ask(id, request))?;
        self.replies.borrow_mut().insert(id, asker);
        reply.await.ok().transpose().map_err(|error| anyhow!(error))
    }

    /// Ends every process that these operations started.
    pub async fn end_operations(&self, numbers: RangeInclusive<u64>) {
        if !matches!(timeout(GRACE, self.ask(Request::End(numbers))).await, Ok(Ok(Some(_)))) {
            self.stop("its sandbox did not answer").await;
        }
    }

    pub fn launch(self: &Rc<Self>, launch: Launch, sink: Sink) -> Result<Process> {
        let (id, (exit, ending)) = (self.next_id(), oneshot::channel());
        self.send(&ToRunner::Start(id, launch))?;
        self.sinks.borrow_mut().insert(id, sink);
        self.exits.borrow_mut().insert(id, exit);
        Ok(Process { sandbox: self.clone(), id, ending: Some(ending) })
    }

    pub fn type_into(&self, process: u64, bytes: Bytes) -> Result<()> {
        self.send(&ToRunner::Input(process, bytes))
    }

    pub fn resize(&self, process: u64, size: TerminalSize) -> Result<()> {
        self.send(&ToRunner::Resize(process, size))
    }

    /// Gives lines on what the proxy has turned down since this was called, or since it was last asked.
    pub fn watch_network(&self) -> impl Fn() -> String + use<> {
        let (caller, seen) = (self.caller.clone(), Cell::new(self.caller.as_ref().map_or(0, |it| it.now())));
        move || caller.as_ref().map(|it| it.explain_since(seen.replace(it.now()))).unwrap_or_default()
    }

    /// Puts a command that is not one of the hand's own scripts in the owner's log.
    pub fn record(&self, command: &str) -> Result<()> {
        self.caller.iter().try_for_each(|caller| caller.record(Kind::Command, command))
    }

    /// Runs a script to its end. The end of its output is the result, or the error if it fails.
    pub async fn script(
        self: &Rc<Self>,
        script: &str,
        arguments: &[&str],
        seq: Option<u64>,
        limit: Duration,
    ) -> Result<String> {
        let (exit, text) = self.run(script, arguments, seq, limit).await?;
        match exit {
            Exit::Code(0) => Ok(text),
            Exit::Code(code) if text.is_empty() => bail!("It exited with code {code} and printed nothing"),
            Exit::Code(_) => bail!("{text}"),
            Exit::TimedOut => bail!("{text}\nIt was ended after {} seconds", limit.as_secs()),
            Exit::Lost(why) => bail!("{text}\n{why}"),
            Exit::Signal(_) | Exit::Stopped => bail!("{text}\nIt was killed"),
        }
    }

    /// How a script ended, and the end of its output.
    pub async fn run(
        self: &Rc<Self>,
        script: &str,
        arguments: &[&str],
        seq: Option<u64>,
        limit: Duration,
    ) -> Result<(Exit, String)> {
        self.run_keeping(SCRIPT_OUTPUT_BYTES, script, arguments, seq, limit).await
    }

    pub async fn run_keeping(
        self: &Rc<Self>,
        most_bytes: usize,
        script: &str,
        arguments: &[&str],
        seq: Option<u64>,
        limit: Duration,
    ) -> Result<(Exit, String)> {
        let output = Rc::new(RefCell::new(Vec::new()));
        let (kept, refusals) = (output.clone(), self.watch_network());
        let sink = move |bytes: &[u8]| {
            let mut kept = kept.borrow_mut();
            kept.extend_from_slice(bytes);
            let excess = kept.len().saturating_sub(most_bytes);
            if excess > 0 {
                // From the start of a line, so that no word is left in part.
                let cut = memchr::memchr(b'\n', &kept[excess..]).map_or(excess, |at| excess + at + 1);
                kept.drain(..cut);
            }
        };
        let arguments = arguments.iter().map(|argument| argument.to_string()).collect();
        let mut process =
            self.launch(Launch { script: script.into(), arguments, seq, terminal: None }, Box::new(sink))?;
        let exit = match timeout(limit, process.wait()).await {
            Ok(exit) => exit?,
            Err(_) => process.kill(Exit::TimedOut).await,
        };
        let mut text = String::from_utf8_lossy(&output.borrow()).trim_end().to_owned();
        if exit != Exit::Code(0) {
            text += &refusals();
        }
        Ok((exit, text))
    }
}

/// A sandbox that is not to outlive the work at hand, even if that fails or is dropped.
pub struct StopOnDrop(Option<Rc<Sandbox>>);

impl StopOnDrop {
    pub fn new(sandbox: Rc<Sandbox>) -> Self {
        Self(Some(sandbox))
    }

    pub fn keep(mut self) -> Rc<Sandbox> {
        self.0.take().expect("it is kept once")
    }
}

impl Deref for StopOnDrop {
    type Target = Rc<Sandbox>;

    fn deref(&self) -> &Rc<Sandbox> {
        self.0.as_ref().expect("it is not kept yet")
    }
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.take().inspect(|sandbox| sandbox.begin_to_stop("its sandbox was given up"));
    }
}

/// Dropping it before it has ended kills its whole tree.
pub struct Process {
    sandbox: Rc<Sandbox>,
    pub id: u64,
    ending: Option<oneshot::Receiver<Ending>>,
}

impl Process {
    /// Until the shell exits. An error means that it never started.
    pub async fn wait(&mut self) -> Result<Exit> {
        let ending = self.ending.as_mut().expect("a process ends once").await;
        self.ending = None;
        match ending {
            Ok(Ending::Code(code)) => Ok(Exit::Code(code)),
            Ok(Ending::Signal(signal)) => Ok(Exit::Signal(signal)),
            Ok(Ending::NotStarted(why)) => bail!("The command did not start: {why}"),
            Err(_) => Ok(lost(&self.sandbox.why_ended())),
        }
    }

    /// Ends the whole tree, and returns `reason` unless the shell had just exited by itself.
    pub async fn kill(&mut self, reason: Exit) -> Exit {
        let _ = self.sandbox.send(&ToRunner::Kill(self.id));
        match timeout(GRACE, self.wait()).await {
            Ok(Ok(Exit::Code(code))) => return Exit::Code(code),
            Ok(_) => {}
            Err(_) => self.sandbox.stop("another command in its sandbox could not be killed").await,
        }
        reason
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.ending.is_some() {
            let _ = self.sandbox.send(&ToRunner::Kill(self.id));
        }
    }
}

pub fn lost(why: &str) -> Exit {
    Exit::Lost(format!(
        "The command started and was cut off, because {why}. It no longer runs and was not run again. \
         The workspace's files are as it left them."
    ))
}
