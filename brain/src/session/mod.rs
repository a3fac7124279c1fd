//! A session as its holder sees it: the log, the next request and the counters, cached under a lease.

mod engine;
pub mod entry;
pub mod log;
mod persona;
mod probe;
mod role;
mod run;
pub mod tools;
mod trouble;

use std::sync::Arc;

pub use engine::{Engine, Engines};
use entry::Entry;
use log::Log;
pub use persona::Persona;
pub use role::{Role, Setback, Turn};
pub use run::drive;

use crate::{
    brain::Brain,
    budget,
    error::{Error, Result},
    ids::SpaceId,
    model::{Conversation, Failure, Reply},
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
    /// On the model that this lease uses.
    persona: Persona,
    /// The model that it is meant to use, which differs while that is down. None if this replica lacks it.
    first_choice: Option<Arc<Engine>>,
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
        let Claimed { lease, space, role, model, counters, .. } = claimed;
        let (mut conn, usual) = (brain.db.conn().await?, brain.persona(role));
        let first_choice = model.map_or(Some(&usual.engine), |name| brain.engines.get(&name)).cloned();
        let persona = usual.on(brain.engines.choose(&mut conn, first_choice.as_ref().unwrap_or(&usual.engine)).await?);
        let (first, bodies) = sessions::context(&mut conn, lease.session).await?;
        drop(conn);
        let mut session = Self {
            conversation: persona.conversation(&lease.session.to_string()),
            log: Log::default(),
            seq: first + bodies.len() as i32,
            unsaved: Vec::new(),
            inherited_ops: counters.ops,
            has_replied: false,
            brain,
            lease,
            space,
            role,
            persona,
            first_choice,
            counters,
        };
        entry::decode_context(&bodies)?.into_iter().for_each(|entry| session.apply(entry));
        Ok(session)
    }

    pub fn engine(&self) -> &Engine {
        &self.persona.engine
    }

    /// After a cooldown the Router goes first, so that people are answered even when Workers use up the rate limit.
    fn cooldown(&self) -> Cooldown<'_> {
        let margin_s = if self.role == RoleName::Router { 0.0 } else { 1.0 };
        Cooldown { name: &self.engine().cooldown, margin_s }
    }

    /// The size of the next request.
    pub fn bytes(&self) -> usize {
        self.conversation.bytes()
    }

    pub fn conversation(&self) -> &Conversation {
        &self.conversation
    }

    /// What a new context starts from.
    pub fn blank_conversation(&self) -> Conversation {
        self.persona.conversation(&self.lease.session.to_string())
    }

    /// The newest entries with their numbers, newest first, whichever context they were in.
    pub async fn latest(&self, conn: &mut Conn, limit: i64) -> Result<Vec<(i32, Entry)>> {
        let stored = sessions::entries(conn, self.lease.session, i64::MAX, limit).await?;
        let unsaved = self.unsaved.iter().enumerate().rev().map(|(place, body)| (self.seq + place as i32, body));
        let all = unsaved.chain(stored.iter().map(|row| (row.seq, &row.body)));
        all.map(|(seq, body)| Ok((seq, Entry::decode(body)?))).collect()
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
        self.conversation = self.blank_conversation();
        self.log = Log::default();
    }

    /// Gives out the next `count` operation numbers and returns the first.
    pub fn take_ops(&mut self, count: i64) -> i64 {
        self.counters.ops += count;
        self.counters.ops - count + 1
    }

    /// Takes the next `count` numbers from those that the ticket's sessions share, and returns the one before them.
    pub async fn draw_ops(&self, conn: &mut Conn, count: i64) -> Result<i64> {
        Ok(leases::draw_ops(conn, self.lease, self.counters.ops, count).await?.ok_or(Error::Interrupted)? - count)
    }

    /// The lowest number whose outcome may not be in the log.
    pub fn first_open_op(&self) -> i64 {
        self.log.open_calls().next().map_or(self.counters.ops + 1, |(_, op)| op)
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
        if self.write_alone(false).await? { Ok(()) } else { Err(Error::Interrupted) }
    }

    async fn write_alone(&mut self, unless_disturbed: bool) -> Result<bool> {
        self.brain.db.clone().with(async |conn| self.write(conn, unless_disturbed).await).await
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
        self.engine().estimate(self.bytes())
    }

    /// Starts a step with one statement: stores the results and reserves the call. Returns false, having changed
    /// nothing, if the step needs a transaction: there is mail or a hold, or the allowance is spent.
    async fn hurry(&mut self) -> Result<bool> {
        let before = self.counters.allowance;
        if !before.covers(self.estimate()) {
            return Ok(false);
        }
        self.counters.allowance = before - self.estimate();
        let saved = self.write_alone(true).await?;
        if !saved {
            self.counters.allowance = before;
        }
        Ok(saved)
    }

    /// Makes the call that has been reserved, and puts its real cost in place of the reservation.
    async fn ask(&mut self) -> Result<Reply, Failure> {
        let reserved = self.estimate();
        let result = match self.probe_if_in_doubt().await {
            Ok(()) => crate::metrics::model_call(self.role, self.engine().model.call(&self.conversation)).await,
            Err(down) => Err(down),
        };
        let cost = match &result {
            Ok(reply) => self.engine().prices.cost(reply.usage),
            Err(failure) if failure.kind == crate::model::FailureKind::Broken => reserved,
            Err(_) => Amount::default(),
        };
        self.counters.allowance = self.counters.allowance + reserved - cost;
        self.counters.spent = self.counters.spent + cost;
        if let Ok(Reply { usage, .. }) = &result {
            let input = usage.input.min(cost.tokens as u64);
            self.counters.input += input as i64;
            self.counters.cached += usage.cache_read.min(input) as i64;
        }
        result
    }

    async fn take_reply(&mut self, mut reply: Reply, shares_ops: bool) -> Result<()> {
        (self.counters.failures, self.counters.breaks, self.has_replied) = (0, 0, true);
        if self.log.awaits_notes() {
            (reply.calls, reply.blocks) = (Vec::new(), None);
        }
        let count = reply.calls.len() as i64;
        if shares_ops && count > 0 {
            self.counters.ops = self.draw_ops(&mut *self.brain.db.conn().await?, count).await?;
        }
        let first_op = self.take_ops(count);
        self.record(Entry::Reply { reply, first_op });
        Ok(())
    }
}
