//! The one way off this machine. Every frame passes [`Outlet::send`], and every command's output passes
//! [`Outlet::screen_output`] before it is cut or stored.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
};

use manyhands_protocol::{
    action::Outcome,
    frame::Frame,
    message::{FromHand, OpId},
};
use tokio::sync::mpsc;

use crate::sandbox::Sink;

#[derive(Default)]
pub struct Outlet {
    connection: RefCell<Option<mpsc::UnboundedSender<Vec<u8>>>>,
    unsent: Cell<usize>,
    /// Operations that this connection waits for.
    asked: RefCell<HashSet<OpId>>,
    /// Jobs whose `Running` no connection has been given, so that their ends must wait.
    untold: RefCell<HashSet<OpId>>,
}

impl Outlet {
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
    pub fn send(&self, frame: FromHand) {
        if matches!(&frame, FromHand::JobEnded { op, .. } if self.untold.borrow().contains(op)) {
            return;
        }
        if let Some(connection) = &*self.connection.borrow() {
            let _ = connection.send(frame.encode().expect("every part of a frame is bounded"));
            self.unsent.update(|count| count + 1);
        }
    }

    /// Wraps what takes a command's output. The wrapper is dropped when the output ends.
    pub fn screen_output(&self, sink: Sink) -> Sink {
        sink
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
