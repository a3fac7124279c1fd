//! A Worker's dealings with its machine.

use std::sync::Arc;

use manyhands_protocol::{
    action::{Action, Open, Outcome, Requester},
    message::{OpId, ToHand, WorkspaceId},
};

use super::render;
use crate::{
    brain::Brain,
    error::{Error, Result},
    ids::{JobId, MachineId},
    session::{Session, log::Entry},
    states::ParkedFor,
    store::{assignments, deliveries::Delivery, machines, tickets::Ticket},
    text::{Text, headline},
    ticket,
};

/// After a restore, numbering goes on beyond any that the machine can have seen.
const OPS_SKIPPED_AFTER_RESTORE: i64 = 1_000_000;

pub struct Workspace {
    brain: Arc<Brain>,
    machine: MachineId,
    id: WorkspaceId,
    pub root: String,
    pub briefing: String,
    /// Outcomes that the hand keeps until they are committed.
    unreleased: Vec<OpId>,
}

impl Workspace {
    /// Opens it on the machine the first time. None if that fails, which parks the ticket.
    pub async fn enter(session: &mut Session, ticket: &Ticket) -> Result<Option<Self>> {
        let brain = session.brain.clone();
        let assignment = assignments::get(&mut *brain.db.conn().await?, ticket.id).await?;
        let is_open = assignment.opened.is_some();
        let (root, briefing) = assignment.opened.unwrap_or_default();
        let mut workspace = Self {
            brain,
            machine: assignment.machine,
            id: assignment.workspace,
            root,
            briefing,
            unreleased: Vec::new(),
        };
        Ok((is_open || workspace.open(session, ticket).await?).then_some(workspace))
    }

    async fn open(&mut self, session: &mut Session, ticket: &Ticket) -> Result<bool> {
        let op = session.take_ops(1);
        let tx = session.begin().await?;
        let email = |name: &str| tx.policy.person(name)?.email.as_deref().map(String::from);
        let requester = ticket.mandate.person.clone().map(|name| Requester { email: email(&name), name });
        tx.commit().await?;
        let repo = ticket.mandate.repo.clone().unwrap_or_default();
        let open = Open { repo, ticket: ticket.id.0 as u64, title: ticket.title.clone(), requester };
        let outcome = self.run(session, op, Action::Open(open)).await?;
        if outcome == Outcome::Ahead {
            session.take_ops(OPS_SKIPPED_AFTER_RESTORE);
        }
        let mut tx = session.begin().await?;
        if let Outcome::Opened(opened) = outcome {
            let platform =
                machines::get(&mut tx, self.machine).await?.map(|machine| machine.platform).unwrap_or_default();
            (self.briefing, self.root) = (render::briefing(&opened, &platform), Text::from(opened.root).into());
            assignments::set_opened(&mut tx, ticket.id, &Text::from(opened.branch), &self.root, &self.briefing).await?;
        } else {
            let why = headline(&render::outcome(JobId(op), &outcome).text, 2000);
            let note = format!("Its workspace could not be set up. Say \"continue\" to try again. {why}");
            let mut ticket = tx.ticket(ticket.id).await?;
            ticket::park(&mut tx, &mut ticket, ParkedFor::Fault, &note).await?;
        }
        let held = session.commit(tx).await?;
        self.release();
        Ok(held)
    }

    /// Whether the machine is here and takes steps.
    pub fn is_reachable(&self) -> bool {
        self.brain.links.get(self.machine).is_some_and(|link| link.takes_work())
    }

    async fn run(&mut self, session: &Session, seq: i64, action: Action) -> Result<Outcome> {
        let link = self.brain.links.get(self.machine).ok_or(Error::Interrupted)?;
        let (op, has_effects) = (OpId { workspace: self.id, seq: seq as u64 }, action.has_effects());
        let outcome = link.run(op, action, session.may_have_sent(seq)).await.ok_or(Error::Interrupted)?;
        self.unreleased.extend(has_effects.then_some(op));
        Ok(outcome)
    }

    /// Runs a call's action and records its result. Returns false if that has parked the ticket.
    pub async fn perform(&mut self, session: &mut Session, ticket: &Ticket, seq: i64, action: Action) -> Result<bool> {
        let kills = matches!(action, Action::Kill { .. });
        let job = match action {
            Action::Output { job, .. } | Action::Input { job, .. } | Action::Kill { job } => JobId(job as i64),
            _ => JobId(seq),
        };
        let (title, body) = match &action {
            Action::Deliver { title, body, .. } => (title.clone(), body.clone()),
            _ => Default::default(),
        };
        let outcome = self.run(session, seq, action).await?;
        session.record(Entry::Result(render::outcome(job, &outcome)));
        if outcome == Outcome::Ahead {
            session.take_ops(OPS_SKIPPED_AFTER_RESTORE);
        } else if !kills && !matches!(outcome, Outcome::Running(_) | Outcome::Delivered(_)) {
            return Ok(true);
        }
        let mut tx = session.begin().await?;
        match outcome {
            Outcome::Ahead => {
                let note = "Its machine remembers later work than the database does, as after a restore from a backup. \
                            Check the branch, then say \"continue\" or \"stop\".";
                let mut ticket = tx.ticket(ticket.id).await?;
                ticket::park(&mut tx, &mut ticket, ParkedFor::Fault, note).await?;
            }
            Outcome::Delivered(pushed) => {
                let [commit, branch] = [pushed.commit, pushed.branch].map(|name| Text::from(name).into());
                let delivery = Delivery { commit, branch, title, body, proof: Default::default() };
                ticket::delivery::record(&mut tx, ticket.id, &delivery).await?;
            }
            _ if kills => assignments::forget_job(&mut tx, ticket.id, job).await?,
            _ => drop(assignments::set_job(&mut tx, ticket.id, job, true).await?),
        }
        session.commit(tx).await
    }

    pub fn release(&mut self) {
        for op in std::mem::take(&mut self.unreleased) {
            self.send(ToHand::Release(op));
        }
    }

    fn send(&self, message: ToHand) {
        if let Some(link) = self.brain.links.get(self.machine) {
            link.send(message);
        }
    }
}

/// However the lease ends, the sandbox need not stay.
impl Drop for Workspace {
    fn drop(&mut self) {
        self.send(ToHand::Rest(self.id));
    }
}
