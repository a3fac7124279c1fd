//! The one way off this machine. Every frame passes [`Outlet::send`], and every command's output passes
//! [`Outlet::screen_output`] before it is cut or stored.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    rc::Rc,
    time::{Duration, SystemTime},
};

use manyhands_protocol::{
    action::Outcome,
    frame::Frame,
    limits::SILENCE_DEADLINE,
    message::{FromHand, OpId},
};
use tokio::sync::mpsc;

use crate::{
    redact::{Stream, Style},
    sandbox::Sink,
    secret::Vault,
};

pub struct Outlet {
    vault: Rc<Vault>,
    connection: RefCell<Option<mpsc::UnboundedSender<Vec<u8>>>>,
    unsent: Cell<usize>,
    /// Operations that this connection waits for.
    asked: RefCell<HashSet<OpId>>,
    /// Jobs whose `Running` no connection has been given, so that their ends must wait.
    untold: RefCell<HashSet<OpId>>,
    /// By the wall clock, which goes on while a laptop sleeps.
    heard_at: Cell<SystemTime>,
}

impl Outlet {
    pub fn new(vault: Rc<Vault>) -> Self {
        let (connection, unsent, asked, untold) = Default::default();
        Self { vault, connection, unsent, asked, untold, heard_at: SystemTime::UNIX_EPOCH.into() }
    }

    pub fn note_heard(&self) {
        self.heard_at.set(SystemTime::now());
    }

    /// Returns once a brain that was heard from just now waits for this operation. Without that, its ticket may have
    /// been stopped or moved meanwhile.
    pub async fn until_wanted(&self, op: OpId) {
        let is_heard = || self.heard_at.get().elapsed().is_ok_and(|silence| silence < SILENCE_DEADLINE);
        while !(self.asked.borrow().contains(&op) && is_heard()) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub fn connect(&self) -> mpsc::UnboundedReceiver<Vec<u8>> {
        let (sender, frames) = mpsc::unbounded_channel();
        self.connection.replace(Some(sender));
        self.unsent.set(0);
        frames
    }

    pub fn disconnect(&self) {
        self.connection.take();
        self.asked.take();
    }

    /// With no connection the frame is dropped. What must arrive is in the journal.
    pub fn send(&self, mut frame: FromHand) {
        if matches!(&frame, FromHand::JobEnded { op, .. } if self.untold.borrow().contains(op)) {
            return;
        }
        if let Some(connection) = &*self.connection.borrow() {
            self.vault.redactor().screen(&mut frame);
            let _ = connection.send(frame.encode().expect("every part of a frame is bounded"));
            self.unsent.update(|count| count + 1);
        }
    }

    /// Wraps what takes a command's output. The wrapper is dropped when the output ends.
    pub fn screen_output(&self, sink: Sink) -> Sink {
        let mut screen = Screen { vault: self.vault.clone(), stream: Stream::default(), sink };
        Box::new(move |chunk| screen.push(chunk))
    }

    pub fn expect(&self, op: OpId) {
        self.asked.borrow_mut().insert(op);
    }

    /// Only a connection that asked is answered.
    pub fn answer(&self, op: OpId, outcome: Outcome) {
        if self.asked.borrow_mut().remove(&op) {
            self.untold.borrow_mut().remove(&op);
            self.send(FromHand::Done { op, outcome });
        } else if matches!(outcome, Outcome::Running(_)) {
            self.untold.borrow_mut().insert(op);
        }
    }

    pub fn unsent(&self) -> usize {
        self.unsent.get()
    }

    pub fn note_sent(&self) {
        self.unsent.update(|count| count - 1);
    }
}

struct Screen {
    vault: Rc<Vault>,
    stream: Stream,
    sink: Sink,
}

impl Screen {
    /// An empty chunk lets go of what was held back.
    fn push(&mut self, chunk: &[u8]) {
        // Gathered, because the sink may write to disk and a chunk can hold thousands of marks.
        let mut clean = Vec::with_capacity(chunk.len());
        self.stream.push(&self.vault.redactor(), chunk, chunk.is_empty(), |piece| {
            clean.extend_from_slice(&piece.shown(Style::Mark));
        });
        if !clean.is_empty() {
            (self.sink)(&clean);
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.push(&[]);
    }
}
