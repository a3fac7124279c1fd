//! A transaction that has one space to itself.
//!
//! Everything that moves triggers, tickets or budgets happens in one, so those moves cannot race or deadlock. A
//! Worker's ordinary step and intake need none.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use crate::{
    error::{Result, not_found},
    hints::{Hint, Hints},
    ids::{SessionId, SpaceId, TicketId, TriggerId},
    policy::Policy,
    states::Disposition,
    store::{
        Conn, Time, Transaction,
        decisions::{self, Decision},
        inbox::{self, Mail},
        sessions,
        spaces::Locked,
        tickets::{self, Ticket},
        triggers::{self, Trigger},
    },
};

pub struct Tx {
    db: Transaction,
    pub space: SpaceId,
    pub router: SessionId,
    pub policy: Arc<Policy>,
    pub policy_version: i32,
    pub now: Time,
    hints: RaiseOnDrop,
}

/// Raised even if the task is cancelled while its commit is under way. A needless hint does no harm.
struct RaiseOnDrop(Arc<Hints>, Vec<Hint>);

impl Drop for RaiseOnDrop {
    fn drop(&mut self) {
        self.1.iter().for_each(|&hint| self.0.raise(hint));
    }
}

impl Tx {
    pub fn new(db: Transaction, space: SpaceId, locked: Locked, policy: Arc<Policy>, hints: Arc<Hints>) -> Self {
        let Locked { policy_version, router, now } = locked;
        Self { db, space, router, policy, policy_version, now, hints: RaiseOnDrop(hints, Vec::new()) }
    }

    pub async fn commit(self) -> Result<()> {
        Ok(self.db.commit().await?)
    }

    pub fn hint(&mut self, hint: Hint) {
        if !self.hints.1.contains(&hint) {
            self.hints.1.push(hint);
        }
    }

    pub async fn send(&mut self, session: SessionId, mail: Mail<'_>) -> Result<()> {
        self.hint(Hint::Sessions);
        Ok(inbox::put(self, session, mail).await?)
    }

    pub async fn decide(&mut self, trigger: TriggerId, outcome: Disposition, reason: &str) -> Result<()> {
        if outcome == Disposition::Received {
            self.hint(Hint::Gate);
        }
        let decision = Decision { outcome, reason, policy_version: self.policy_version, marks: None, rules: None };
        Ok(decisions::set(self, trigger, decision).await?)
    }

    /// Something that the Router has been told is no longer so.
    pub async fn restart_router(&mut self) -> Result<()> {
        let router = self.router;
        Ok(sessions::set_stale(self, router, true).await?)
    }

    pub async fn ticket(&mut self, id: TicketId) -> Result<Ticket> {
        tickets::get(self, id).await?.filter(|ticket| ticket.space == self.space).ok_or_else(|| not_found(id))
    }

    pub async fn trigger(&mut self, id: TriggerId) -> Result<Trigger> {
        triggers::get(self, id).await?.filter(|trigger| trigger.space == self.space).ok_or_else(|| not_found(id))
    }
}

impl Deref for Tx {
    type Target = Conn;

    fn deref(&self) -> &Conn {
        &self.db
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut Conn {
        &mut self.db
    }
}
