//! Wake-ups for a replica's chores. They only save time: the sweep finds whatever a lost one leaves.

use tokio::sync::Notify;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hint {
    /// A trigger waits at the gate.
    Gate,
    /// A session has become runnable, or a slot free.
    Sessions,
    /// A session has been fenced, a halt requested or a key revoked.
    Control,
    /// A ticket waits for a machine that may now be there.
    Placement,
    /// A source has a post to send or a trigger to complete.
    Outbox,
}

impl Hint {
    pub const ALL: [Self; 5] = [Self::Gate, Self::Sessions, Self::Control, Self::Placement, Self::Outbox];
}

#[derive(Default)]
pub struct Hints {
    here: [Notify; Hint::ALL.len()],
    /// Any replica can do the other chores, but Workers, links and sources are where their sockets are.
    pub for_others: Notify,
}

impl Hints {
    pub fn raise(&self, hint: Hint) {
        self.raise_here(hint);
        if matches!(hint, Hint::Sessions | Hint::Control | Hint::Outbox) {
            self.for_others.notify_one();
        }
    }

    pub fn raise_here(&self, hint: Hint) {
        self.here[hint as usize].notify_one();
    }

    /// Hints raised since the last wait count as one.
    pub async fn wait(&self, hint: Hint) {
        self.here[hint as usize].notified().await;
    }
}
