//! A session as its holder sees it: the log, the next request and the counters, cached under a lease.

pub mod log;
mod persona;
mod role;
mod run;
pub mod tools;
mod trouble;

use std::sync::Arc;

use log::{Entry, Log};
pub use persona::Persona;
pub use role::{Role, Setback, Turn};
pub use run::drive;

use crate::{
    brain::Brain,
    budget,
    error::{Error, Result},
    ids::SpaceId,
    model::{Conversation, Failure},
    money::Amount,
    space::Tx,
    states::RoleName,
    store::{
        Conn,
        leases::{self, Claimed, Cooldown, Counters, Lease, Wake},
        sessions,
    },
};

pub struct Session {
    pub brain: Arc<Brain>,
    pub lease: Lease,
    pub log: Log,
    space: SpaceId,
    role: RoleName,
    counters: Counters,
    conversation: Conversation,
    /// The number of the first entry in `unsaved`.
    seq: i32,
    unsaved: Vec<String>,
    /// An earlier holder may have sent the operations up to this one.
    inherited_ops: i64,
    /// The model has replied under this lease.
    pub has_replied: bool,
}

impl Session {
    async fn load(brain: Arc<Brain>, claimed: Claimed) -> Result<Self> {
        let Claimed { lease, space, role, counters, .. } = claimed;
        let (first, bodies) = sessions::context(&mut *brain.db.conn().await?, lease.session).await?;
        let mut session = Self {
            conversation: brain.persona(role).conversation(&lease.session.to_string()),
            log: Log::default(),
            seq: first + bodies.len() as i32,
            unsaved: Vec::new(),
            inherited_ops: counters.ops,
            has_replied: false,
            brain,
            lease,
            space,
            role,
            counters,
        };
        for body in &bodies {
            session.apply(Entry::decode(body)?);
        }
        Ok(session)
    }

    fn persona(&self) -> &Persona {
        self.brain.persona(self.role)
    }

    /// After a cooldown the Router goes first, so that people are answered even when Workers use up the rate limit.
    fn cooldown(&self) -> Cooldown<'_> {
        let margin_s = if self.role == RoleName::Router { 0.0 } else { 1.0 };
        Cooldown { name: &self.persona().cooldown, margin_s }
    }

    /// The size of the next request.
    pub fn bytes(&self) -> usize {
        self.conversation.bytes()
    }

    fn apply(&mut self, entry: Entry) {
        let is_result = matches!(entry, Entry::Result(_));
        match &entry {
            Entry::Input(input) => self.conversation.push_input(&input.text, &input.images),
            Entry::Reply { reply, .. } => self.conversation.push_reply(reply),
            Entry::Result(_) => {}
        }
        self.log.push(entry);
        if is_result && let Some(results) = self.log.results() {
            self.conversation.push_results(&results);
        }
    }

    /// It is stored by the next commit.
    pub fn record(&mut self, entry: Entry) {
        self.unsaved.push(entry.encode());
        self.apply(entry);
    }

    fn start_new_context(&mut self) {
        self.counters.context_from = self.seq + self.unsaved.len() as i32;
        self.conversation = self.persona().conversation(&self.lease.session.to_string());
        self.log = Log::default();
    }

    /// Gives out the next `count` operation numbers and returns the first.
    pub fn take_ops(&mut self, count: i64) -> i64 {
        self.counters.ops += count;
        self.counters.ops - count + 1
    }

    pub fn may_have_sent(&self, op: i64) -> bool {
        op <= self.inherited_ops
    }

    async fn write(&mut self, conn: &mut Conn, unless_disturbed: bool) -> Result<bool> {
        let cooldown = unless_disturbed.then(|| self.cooldown());
        let saved = leases::save(conn, self.lease, &self.counters, (self.seq, &self.unsaved), cooldown).await?;
        if saved {
            self.seq += self.unsaved.drain(..).len() as i32;
        }
        Ok(saved)
    }

    /// Stores what is unsaved, which proves the lease.
    pub async fn save_in(&mut self, conn: &mut Conn) -> Result<()> {
        if self.write(conn, false).await? { Ok(()) } else { Err(Error::Interrupted) }
    }

    pub async fn save(&mut self) -> Result<()> {
        let mut conn = self.brain.db.conn().await?;
        self.save_in(&mut conn).await
    }

    /// A transaction that has proved the lease, and holds it to its end.
    pub async fn begin(&mut self) -> Result<Tx> {
        let mut tx = self.brain.begin(self.space).await?;
        self.save_in(&mut tx).await?;
        Ok(tx)
    }

    /// Commits a transaction in which the session may have suspended itself. Returns whether it still has its lease.
    pub async fn commit(&mut self, mut tx: Tx) -> Result<bool> {
        let held = self.write(&mut tx, false).await?;
        if !held {
            sessions::append(&mut tx, self.lease.session, (self.seq, &self.unsaved)).await?;
        }
        tx.commit().await.map(|()| held)
    }

    /// Gives up the lease and what is left of the allowance.
    async fn rest(&mut self, mut tx: Tx, wake: Wake) -> Result<()> {
        self.give_back(&mut tx).await?;
        self.save_in(&mut tx).await?;
        leases::release(&mut tx, self.lease, wake).await?;
        tx.commit().await
    }

    async fn give_back(&mut self, tx: &mut Tx) -> Result<()> {
        let scopes = std::mem::take(&mut self.counters.allowance_scopes);
        budget::give_back(tx, &scopes, std::mem::take(&mut self.counters.allowance)).await
    }

    fn estimate(&self) -> Amount {
        self.persona().estimate(self.bytes())
    }

    /// Starts a step with one statement: stores the results and reserves the call. Returns false, having changed
    /// nothing, if the step needs a transaction: there is mail or a hold, or the allowance is spent.
    async fn hurry(&mut self) -> Result<bool> {
        let before = self.counters.allowance;
        if !before.covers(self.estimate()) {
            return Ok(false);
        }
        self.counters.allowance = before - self.estimate();
        let mut conn = self.brain.db.conn().await?;
        let saved = self.write(&mut conn, true).await?;
        if !saved {
            self.counters.allowance = before;
        }
        Ok(saved)
    }

    /// Makes the call that has been reserved, and puts its real cost in place of the reservation.
    async fn ask(&mut self) -> Result<(), Failure> {
        let reserved = self.estimate();
        let result = self.persona().model.call(&self.conversation).await;
        let cost = match &result {
            Ok(reply) => self.persona().prices.cost(reply.usage),
            Err(failure) if failure.kind == crate::model::FailureKind::Broken => reserved,
            Err(_) => Amount::default(),
        };
        self.counters.allowance = self.counters.allowance + reserved - cost;
        self.counters.spent = self.counters.spent + cost;
        let reply = result?;
        (self.counters.failures, self.counters.breaks, self.has_replied) = (0, 0, true);
        let first_op = self.take_ops(reply.calls.len() as i64);
        self.record(Entry::Reply { reply, first_op });
        Ok(())
    }
}
