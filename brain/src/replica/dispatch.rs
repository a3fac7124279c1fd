//! Claims runnable sessions and keeps this replica's tasks in step with its leases.

use std::{collections::HashMap, sync::Arc};

use futures_util::FutureExt;
use manyhands_protocol::message::ToHand;
use tokio::task::{AbortHandle, JoinSet};
use tracing::Instrument;

use super::slots;
use crate::{
    brain::Brain,
    desk::{Desk, assessor::Assessor, router::Router},
    error::Result,
    hints::Hint,
    link,
    session::drive,
    states::RoleName,
    store::{
        leases::{self, Claimed, Lease},
        machines,
    },
    worker::Worker,
};

/// A flood of chatter must leave the provider's rate limit to people's requests.
const ASSESSORS_AT_ONCE: usize = 16;

pub struct Dispatcher {
    brain: Arc<Brain>,
    tasks: JoinSet<()>,
    running: HashMap<Lease, (RoleName, AbortHandle)>,
}

impl Dispatcher {
    pub fn new(brain: Arc<Brain>) -> Self {
        Self { brain, tasks: JoinSet::new(), running: HashMap::new() }
    }

    pub async fn run(mut self) {
        loop {
            let result = tokio::select! {
                () = self.brain.hints.wait(Hint::Control) => self.control().await,
                () = self.brain.hints.wait(Hint::Sessions) => self.claim().await,
                Some(_) = self.tasks.join_next() => self.claim().await,
            };
            if let Err(error) = result {
                tracing::warn!("cannot dispatch sessions for now: {error}");
            }
        }
    }

    fn forget_finished(&mut self) {
        while self.tasks.try_join_next().is_some() {}
        self.running.retain(|_, (_, task)| !task.is_finished());
    }

    async fn claim(&mut self) -> Result<()> {
        self.forget_finished();
        if self.brain.life.is_draining() {
            // What has just been let go is for the others.
            self.brain.hints.for_others.notify_one();
            if self.running.is_empty() {
                self.brain.life.drained.notify_one();
            }
            return Ok(());
        }
        let mut db = self.brain.db.begin_brief().await?;
        let mut candidates = leases::candidates(&mut db, self.brain.id, &self.brain.links.machines()).await?;
        let linked = |machine| self.brain.links.get(machine).is_some_and(|link| link.takes_work());
        candidates.retain(|candidate| candidate.machine.is_none_or(linked));
        let assessors = self.running.values().filter(|(role, _)| *role == RoleName::Assessor).count();
        let admitted = slots::admit(&candidates, ASSESSORS_AT_ONCE.saturating_sub(assessors));
        let claimed =
            if admitted.is_empty() { Vec::new() } else { leases::claim(&mut db, self.brain.id, &admitted).await? };
        db.commit().await?;
        claimed.into_iter().for_each(|claimed| self.start(claimed));
        Ok(())
    }

    fn start(&mut self, claimed: Claimed) {
        let (brain, lease, role) = (self.brain.clone(), claimed.lease, claimed.role);
        let ticket = claimed.ticket.map(tracing::field::display);
        let span = tracing::info_span!("session", session = %lease.session, %role, ticket);
        let work = match (role, claimed.ticket) {
            (_, Some(ticket)) => drive(brain, claimed, Worker::new(ticket, role)).boxed(),
            (RoleName::Router, None) => drive(brain, claimed, Desk::<Router>::default()).boxed(),
            (_, None) => drive(brain, claimed, Desk::<Assessor>::default()).boxed(),
        };
        let task = self.tasks.spawn(work.instrument(span));
        self.running.insert(lease, (role, task));
    }

    /// Cancels tasks whose lease is gone, frees leases whose task is gone, and passes stops and revocations on.
    async fn control(&mut self) -> Result<()> {
        self.forget_finished();
        let (brain, mut conn) = (&self.brain, self.brain.db.conn().await?);
        let held: std::collections::HashSet<_> = leases::held_by(&mut conn, brain.id).await?.into_iter().collect();
        self.running.iter().filter(|(lease, _)| !held.contains(lease)).for_each(|(_, (_, task))| task.abort());
        for &orphan in held.iter().filter(|lease| !self.running.contains_key(lease)) {
            leases::abandon(&mut conn, orphan).await?;
            brain.hints.raise(Hint::Sessions);
        }
        for (machine, op) in link::halts(&mut conn, brain.id, None).await? {
            brain.links.get(machine).inspect(|link| link.send(ToHand::Halt(op)));
        }
        for machine in machines::revoked_but_linked(&mut conn, brain.id).await? {
            brain.links.get(machine).inspect(|link| link.close());
        }
        Ok(())
    }
}
