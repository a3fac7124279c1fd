//! The hands whose sockets this replica holds.

pub mod connection;
pub mod handshake;
pub mod socket;

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use manyhands_protocol::{
    action::{Action, Outcome},
    message::{OpId, ToHand},
};
use tokio::sync::{Notify, mpsc, oneshot};

use crate::{
    ids::{MachineId, ReplicaId},
    store::{Conn, assignments, moves},
};

/// The halts that one machine, or any whose socket `replica` holds, has not confirmed.
pub async fn halts(
    conn: &mut Conn,
    replica: ReplicaId,
    machine: Option<MachineId>,
) -> sqlx::Result<Vec<(MachineId, OpId)>> {
    Ok([assignments::halts(conn, replica, machine).await?, moves::halts(conn, replica, machine).await?].concat())
}

pub struct Link {
    pub epoch: i64,
    /// Boxed, since even an empty channel has room for 32.
    outgoing: mpsc::UnboundedSender<Box<ToHand>>,
    /// None once the connection is over.
    waiting: Mutex<Option<HashMap<OpId, oneshot::Sender<Outcome>>>>,
    takes_work: AtomicBool,
    closing: Notify,
}

impl Link {
    fn new(epoch: i64, takes_work: bool) -> (Arc<Self>, mpsc::UnboundedReceiver<Box<ToHand>>) {
        let (outgoing, queue) = mpsc::unbounded_channel();
        let waiting = Mutex::new(Some(HashMap::new()));
        (Arc::new(Self { epoch, outgoing, waiting, takes_work: takes_work.into(), closing: Notify::new() }), queue)
    }

    pub fn takes_work(&self) -> bool {
        self.takes_work.load(Ordering::Relaxed)
    }

    /// Whatever matters is sent again on the next connection, so a loss here is no error.
    pub fn send(&self, message: ToHand) {
        self.outgoing.send(Box::new(message)).ok();
    }

    /// None if the connection ends first.
    pub async fn run(&self, op: OpId, action: Action, again: bool, shared: bool) -> Option<Outcome> {
        let (done, outcome) = oneshot::channel();
        let earlier = self.waiting.lock().expect("not poisoned").as_mut()?.insert(op, done);
        if earlier.is_some() && !again {
            // The number of a read that was never committed is in use again, and must not get that read's outcome.
            self.close();
            return None;
        }
        self.send(if shared { ToHand::RunShared { op, action, again } } else { ToHand::Run { op, action, again } });
        outcome.await.ok()
    }

    fn finish(&self, op: OpId, outcome: Outcome) {
        let waiter = self.waiting.lock().expect("not poisoned").as_mut().and_then(|waiting| waiting.remove(&op));
        if let Some(waiter) = waiter {
            waiter.send(outcome).ok();
        }
    }

    pub fn close(&self) {
        self.waiting.lock().expect("not poisoned").take();
        self.closing.notify_one();
    }
}

#[derive(Default)]
pub struct Links(Mutex<HashMap<MachineId, Arc<Link>>>);

impl Links {
    pub fn get(&self, machine: MachineId) -> Option<Arc<Link>> {
        self.0.lock().expect("not poisoned").get(&machine).cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().expect("not poisoned").is_empty()
    }

    pub fn count(&self) -> usize {
        self.0.lock().expect("not poisoned").len()
    }

    pub fn machines(&self) -> Vec<MachineId> {
        self.0.lock().expect("not poisoned").keys().copied().collect()
    }

    pub fn epochs(&self) -> Vec<(MachineId, i64)> {
        self.0.lock().expect("not poisoned").iter().map(|(machine, link)| (*machine, link.epoch)).collect()
    }

    pub fn close_all(&self) {
        self.0.lock().expect("not poisoned").drain().for_each(|(_, link)| link.close());
    }

    /// The newest connection wins.
    fn insert(&self, machine: MachineId, link: &Arc<Link>) {
        let mut links = self.0.lock().expect("not poisoned");
        if links.get(&machine).is_some_and(|held| held.epoch > link.epoch) {
            link.close();
        } else if let Some(older) = links.insert(machine, link.clone()) {
            older.close();
        }
    }

    fn remove(&self, machine: MachineId, link: &Arc<Link>) {
        let mut links = self.0.lock().expect("not poisoned");
        if links.get(&machine).is_some_and(|held| Arc::ptr_eq(held, link)) {
            links.remove(&machine);
        }
        link.close();
    }
}
