//! A Worker's dealings with its machine.

use std::sync::Arc;

use futures_util::future::try_join_all;
use manyhands_protocol::{
    action::{Action, Open, Outcome, Requester},
    limits::PATCH_BYTES,
    message::{OpId, ToHand, WorkspaceId},
};

use super::{compaction, guides, render, tools::in_clone};
use crate::{
    brain::Brain,
    error::{Error, Result},
    ids::{JobId, MachineId, SessionId},
    mask::mask,
    session::{
        Session,
        log::{Answer, Entry},
    },
    space::Tx,
    states::ParkedFor,
    store::{
        assignments::{self, Site},
        deliveries::{self, Delivery},
        diffs::{self, Diff},
        inbox::Mail,
        jobs::{self, Job},
        machines, subagents,
        tickets::Ticket,
    },
    text::{Text, headline},
    ticket,
};

/// After a restore, numbering goes on beyond any that the machine can have seen.
const OPS_SKIPPED_AFTER_RESTORE: i64 = 1_000_000;

/// A call's action, under the number of its operation.
pub struct Errand {
    pub op: i64,
    pub action: Action,
    pub is_independent: bool,
}

impl Errand {
    /// The one that it starts or names.
    fn job(&self) -> JobId {
        match self.action {
            Action::Output { job, .. } | Action::Input { job, .. } | Action::Kill { job } => JobId(job as i64),
            _ => JobId(self.op),
        }
    }
}

pub struct Workspace {
    brain: Arc<Brain>,
    machine: MachineId,
    id: WorkspaceId,
    pub site: Site,
    /// The ticket has had a subagent.
    pub is_shared: bool,
    /// Outcomes that the hand keeps until they are committed.
    unreleased: Vec<OpId>,
}

impl Workspace {
    /// Opens it on the machine the first time. None if that fails, which parks the ticket.
    pub async fn enter(session: &mut Session, ticket: &Ticket) -> Result<Option<Self>> {
        let brain = session.brain.clone();
        let assignment = assignments::get(&mut *brain.db.conn().await?, ticket.id).await?;
        let is_open = assignment.site.is_some();
        let mut workspace = Self {
            brain,
            machine: assignment.machine,
            id: assignment.workspace,
            site: assignment.site.unwrap_or_default(),
            is_shared: assignment.shared_ops.is_some(),
            unreleased: Vec::new(),
        };
        if is_open {
            workspace.release_again(session, ticket, assignment.shared_ops).await?;
        }
        Ok((is_open || workspace.open(session, ticket).await?).then_some(workspace))
    }

    /// A release can be lost with a link or a replica. While a subagent works, no one log says what is committed.
    async fn release_again(&self, session: &Session, ticket: &Ticket, shared_ops: Option<i64>) -> Result<()> {
        if self.is_shared {
            let team = subagents::of_ticket(&mut *self.brain.db.conn().await?, ticket.id).await?;
            if team.iter().any(|subagent| subagent.working) {
                return Ok(());
            }
        }
        let unused = shared_ops.filter(|_| session.log.open_calls().next().is_none()).map(|last| last + 1);
        self.send(ToHand::ReleaseBelow(self.op(unused.unwrap_or(session.first_open_op()))));
        Ok(())
    }

    async fn open(&mut self, session: &mut Session, ticket: &Ticket) -> Result<bool> {
        let op = session.take_ops(1);
        let mut tx = session.begin().await?;
        let take_over = ticket::pull::branch_to_take_over(&mut tx, ticket).await?;
        let handover = ticket::moving::handover(&mut tx, ticket).await?;
        let email = |name: &str| tx.policy.person(name)?.email.as_deref().map(String::from);
        let requester = ticket.mandate.person.clone().map(|name| Requester { email: email(&name), name });
        tx.commit().await?;
        let repo = ticket.mandate.repo.clone().unwrap_or_default();
        let open = Action::Open(Open {
            repo,
            ticket: ticket.id.0 as u64,
            title: ticket.title.clone(),
            requester,
            take_over,
            handover,
        });
        let outcome = self.run(session, op, open.clone()).await?;
        self.unreleased.push(self.op(op));
        if outcome == Outcome::Ahead {
            session.take_ops(OPS_SKIPPED_AFTER_RESTORE);
        }
        let mut tx = session.begin().await?;
        if let Outcome::Opened(opened) = outcome {
            let platform =
                machines::get(&mut tx, self.machine).await?.map(|machine| machine.platform).unwrap_or_default();
            crate::store::pulls::set_base(&mut tx, ticket.id, &Text::from(opened.base_branch.clone())).await?;
            let briefing = render::briefing(&opened, &platform);
            self.site = Site { briefing, root: Text::from(opened.root).into(), guides: opened.guides.into() };
            assignments::set_opened(&mut tx, ticket.id, &Text::from(opened.branch), &self.site).await?;
            ticket::moving::arrive(&mut tx, ticket, &self.site.briefing).await?;
        } else {
            let why = headline(&render::outcome(JobId(op), &open, &outcome).text, 2000);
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

    fn op(&self, seq: i64) -> OpId {
        OpId { workspace: self.id, seq: seq as u64 }
    }

    async fn run(&self, session: &Session, seq: i64, action: Action) -> Result<Outcome> {
        let link = self.brain.links.get(self.machine).ok_or(Error::Interrupted)?;
        link.run(self.op(seq), action, session.may_have_sent(seq), self.is_shared).await.ok_or(Error::Interrupted)
    }

    /// Runs the errands at once and records their results. Returns false if that has parked the ticket.
    pub async fn perform(&mut self, session: &mut Session, ticket: &Ticket, errands: Vec<Errand>) -> Result<bool> {
        let outcomes = try_join_all(errands.iter().map(|it| self.run(session, it.op, it.action.clone()))).await?;
        let mut lasting = Vec::new();
        for (errand, mut outcome) in errands.into_iter().zip(outcomes) {
            if let Outcome::Lines(lines) = &mut outcome {
                compaction::fit_lines(session, lines);
            }
            let answer = compaction::fit(session, render::outcome(errand.job(), &errand.action, &outcome));
            let answer = self.with_guides(session, &errand, answer).await?;
            session.record(Entry::Result(answer));
            self.unreleased.extend(errand.action.has_effects().then_some(self.op(errand.op)));
            if outcome == Outcome::Ahead {
                session.take_ops(OPS_SKIPPED_AFTER_RESTORE);
            }
            if matches!(errand.action, Action::Kill { .. })
                || matches!(
                    outcome,
                    Outcome::Ahead | Outcome::Running(_) | Outcome::Delivered(_) | Outcome::Refuted { .. }
                )
            {
                lasting.push((errand, outcome));
            }
        }
        if lasting.is_empty() {
            return Ok(true);
        }
        let mut tx = session.begin().await?;
        for (errand, outcome) in lasting {
            keep(&mut tx, &self.brain, ticket, session.lease.session, errand, outcome).await?;
        }
        session.commit(tx).await
    }

    /// The first result in a context about a file in a folder brings that folder's instructions.
    async fn with_guides(&self, session: &Session, errand: &Errand, mut answer: Answer) -> Result<Answer> {
        let file = match &errand.action {
            Action::Read { path, .. } | Action::Edit { path, .. } | Action::Write { path, .. } => path,
            Action::ReadDefault { path } => return Ok(Answer { guides: vec![path.clone()], ..answer }),
            _ => return Ok(answer),
        };
        let covering = in_clone(&self.site.root, file).map(|file| guides::covering(&self.site.guides, &file));
        for path in covering.into_iter().flatten().rev().filter(|path| !session.log.guides.contains(*path)) {
            let read = self.run(session, errand.op, Action::ReadDefault { path: path.into() }).await?;
            if let Outcome::Content(content) = read {
                let card = guides::card(path, &content.text, compaction::room_in_bytes(session) / 10);
                answer.text = format!("{card}\n[the result follows]\n{}", answer.text);
                answer.guides.push(path.into());
            }
        }
        Ok(answer)
    }

    /// Ends the sandbox, and with it /tmp and all that runs in the background. A halt does that too.
    pub fn rest(&self) {
        self.send(ToHand::Rest(self.id));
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

/// Stores what an outcome means beyond the log.
async fn keep(
    tx: &mut Tx,
    brain: &Brain,
    ticket: &Ticket,
    session: SessionId,
    errand: Errand,
    outcome: Outcome,
) -> Result<()> {
    let (id, clean) = (errand.job(), |text: String| String::from(Text::from(text)));
    match (errand.action, outcome) {
        (_, Outcome::Ahead) => {
            let mut ticket = tx.ticket(ticket.id).await?;
            ticket::restored::park(tx, &mut ticket).await?;
        }
        (Action::Deliver { title, body, .. }, Outcome::Delivered(pushed)) => {
            let (commit, branch, proof) = (clean(pushed.commit), clean(pushed.branch), pushed.proof.into());
            let [files, added, removed] = [pushed.files, pushed.added, pushed.removed].map(u32::cast_signed);
            let patch = clean(mask(&crate::text::clip(&pushed.patch, 2 * PATCH_BYTES)).into());
            diffs::put(tx, ticket.id, &Diff { commit: String::clone(&commit), files, added, removed, patch }).await?;
            ticket::delivery::record(tx, &brain.sources, ticket.id, &Delivery { commit, branch, title, body, proof })
                .await?;
        }
        (_, Outcome::Refuted { commit, proof }) => {
            deliveries::add_refutation(tx, ticket.id, &clean(commit), &proof).await?
        }
        (Action::Bash { command, .. }, Outcome::Running(so_far)) => {
            let shown = (so_far.head.len() + so_far.tail.len()) as i64;
            if let Some(text) = jobs::start(tx, ticket.id, &Job { id, session, command: clean(command), shown }).await?
            {
                tx.send(session, Mail { text: &text, ..Mail::default() }).await?;
            }
        }
        (Action::Kill { .. }, Outcome::Finished(_)) => {
            if let Some(job) = jobs::end(tx, ticket.id, id, None).await?.filter(|job| job.session != session) {
                tx.send(job.session, Mail { text: &format!("{id} was stopped by {session}."), ..Mail::default() })
                    .await?;
            }
        }
        _ => {}
    }
    Ok(())
}
