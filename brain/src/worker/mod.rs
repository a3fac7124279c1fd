//! The Worker: one for each ticket, on the replica that holds its machine's socket.

pub mod events;
mod mail;
mod render;
mod tools;
mod workspace;

use std::time::Duration;

use anyhow::Context;
use manyhands_protocol::action::Action;
use tools::{ReportState, WorkerTool};
use workspace::Workspace;

use crate::{
    error::{Error, Result, not_found, refuse},
    ids::{TicketId, TriggerId},
    model::{Call, Tool},
    outbox,
    recall::{self, Viewer},
    session::{
        Role, Session, Setback, Turn,
        log::{Answer, Next},
        tools::{describe, parse},
    },
    space::Tx,
    states::{InputState, ParkedFor, Purpose, Stage},
    store::{
        assignments, inputs,
        leases::Wake,
        tickets::{self, Ticket},
    },
    text::{clip, headline},
    ticket::{self, report::report, steer},
};

pub const PROMPT: &str = include_str!("../../prompts/worker.md");

const MAX_SUMMARY_CHARS: usize = 20_000;
/// Replies in a row whose every call fails, after which the model is taken to be lost.
const MAX_FRUITLESS_REPLIES: u32 = 8;
/// How long a Worker may wait for nothing: with no job running and no question open.
const IDLE_GRACE: Duration = Duration::from_secs(10);
const NUDGE: &str = "No job is running, and nobody has heard from you: text outside `report` reaches no one. \
                     Go on with the work, or call `report`.";

pub fn tools() -> Vec<Tool> {
    describe::<WorkerTool>()
}

pub struct Worker {
    id: TicketId,
    /// Set by `prepare`. Between steps the Mandate can only widen: whatever narrows it ends the lease.
    place: Option<(Ticket, Workspace)>,
}

impl Worker {
    pub fn new(id: TicketId) -> Self {
        Self { id, place: None }
    }

    fn place(&mut self) -> Result<&mut (Ticket, Workspace)> {
        Ok(self.place.as_mut().context("the Worker was not prepared")?)
    }

    /// The tool, and the action that it asks of the machine if it is that kind.
    fn plan(&self, session: &Session, call: &Call) -> Result<(WorkerTool, Option<Action>)> {
        let (ticket, workspace) = self.place.as_ref().context("the Worker was not prepared")?;
        let tool = parse(call, &session.log)?;
        let concludes =
            matches!(tool, WorkerTool::Deliver { .. } | WorkerTool::Report { state: ReportState::Done, .. });
        if concludes && session.log.answers().iter().any(|answer| answer.failed) {
            refuse!("not run, because an earlier call in this reply failed. Look at that first");
        }
        let action = tools::action(&tool, &ticket.mandate, &workspace.root)?;
        Ok((tool, action))
    }

    async fn report(&self, tx: &mut Tx, state: ReportState, summary: &str) -> Result<Answer> {
        if summary.trim().is_empty() || summary.chars().count() > MAX_SUMMARY_CHARS {
            refuse!("`summary` must have 1 to {MAX_SUMMARY_CHARS} characters");
        }
        let inputs = inputs::of_ticket(tx, self.id).await?;
        if inputs.iter().any(|input| input.instruction && input.state == InputState::Unread) {
            refuse!(
                "not sent, because a person has just written to you. Read their message, which follows, and then report"
            );
        }
        let stage = match state {
            ReportState::Done => Stage::Done,
            ReportState::Question => Stage::Asking,
            ReportState::Blocked => Stage::Blocked,
            ReportState::Dropped => Stage::Dropped,
        };
        let mut ticket = tx.ticket(self.id).await?;
        report(tx, &mut ticket, stage, summary).await?;
        Ok(Answer::last("Reported."))
    }

    /// If the message was all that woke the ticket, it goes back to where it stood.
    async fn hand_back(&self, tx: &mut Tx, trigger: TriggerId, reason: &str) -> Result<Answer> {
        let mut ticket = tx.ticket(self.id).await?;
        let inputs = inputs::of_ticket(tx, self.id).await?;
        if trigger == ticket.trigger {
            refuse!("{trigger} is what this ticket is for. If it cannot be done here, report `blocked`");
        }
        if !inputs.iter().any(|input| input.trigger == trigger && input.state == InputState::Read) {
            refuse!("{trigger} is not a message that you have been given since your last report");
        }
        steer::hand_back(tx, &ticket, trigger, reason).await?;
        let owed = |input: &inputs::Input| {
            input.trigger != trigger
                && input.instruction
                && matches!(input.state, InputState::Unread | InputState::Read)
        };
        match ticket.resumed_from.filter(|_| !inputs.iter().any(owed) && ticket.commit == ticket.reported_commit) {
            None => return Ok(Answer::ok("Handed back. Go on with your ticket.")),
            Some(Stage::Asking) => {
                (ticket.stage, ticket.resumed_from) = (Stage::Asking, None);
                tickets::update(tx, &ticket).await?;
            }
            Some(ended) => ticket::end(tx, &mut ticket, ended, None).await?,
        }
        Ok(Answer::last("Handed back."))
    }

    /// A turn that ends without a report is waiting, but not for ever when there is nothing to wait for.
    async fn after_silence(tx: &mut Tx, session: &Session, ticket: &mut Ticket) -> Result<Turn> {
        if ticket.stage == Stage::Asking || !assignments::running_jobs(tx, ticket.id).await?.is_empty() {
            return Ok(Turn::Rest(Wake::OnMail));
        }
        if session.has_replied {
            return Ok(Turn::Rest(Wake::OnMailOrAt(tx.now + IDLE_GRACE)));
        }
        if session.log.last_input() != Some(NUDGE) {
            return Ok(Turn::Ask(Some(NUDGE.to_owned().into())));
        }
        let words = session.log.last_reply().map(|reply| clip(&reply.text, 4000)).unwrap_or_default();
        let summary =
            format!("The Worker's model stopped without a report, also after a reminder. It last wrote: {words}");
        report(tx, ticket, Stage::Blocked, &summary).await.map(|()| Turn::Over)
    }
}

impl Role for Worker {
    type Errand = Action;

    async fn prepare(&mut self, session: &mut Session) -> Result<bool> {
        let ticket =
            tickets::get(&mut *session.brain.db.conn().await?, self.id).await?.ok_or_else(|| not_found(self.id))?;
        self.place = Workspace::enter(session, &ticket).await?.map(|workspace| (ticket, workspace));
        Ok(self.place.is_some())
    }

    fn ticket(&self) -> Option<&Ticket> {
        self.place.as_ref().map(|(ticket, _)| ticket)
    }

    fn can_hurry(&self, session: &Session) -> bool {
        session.log.fruitless_replies < MAX_FRUITLESS_REPLIES
            && self.place.as_ref().is_some_and(|(_, w)| w.is_reachable())
    }

    async fn look(&mut self, tx: &mut Tx, session: &Session, _: bool) -> Result<Turn> {
        let (ticket, workspace) = self.place()?;
        *ticket = tx.ticket(ticket.id).await?;
        if !workspace.is_reachable() {
            return Ok(Turn::Rest(Wake::OnMailOrAt(tx.now)));
        }
        if let Some(input) = mail::read(tx, ticket, &workspace.briefing, &session.log).await? {
            return Ok(Turn::Ask(Some(input)));
        }
        match session.log.next() {
            Next::Ask if session.log.fruitless_replies >= MAX_FRUITLESS_REPLIES => {
                let last = session.log.answers().last().map(|answer| headline(&answer.text, 400)).unwrap_or_default();
                let summary = format!(
                    "The Worker's model made no working tool call in {MAX_FRUITLESS_REPLIES} replies, so it was stopped. \
                     The last result was: {last}"
                );
                report(tx, ticket, Stage::Blocked, &summary).await.map(|()| Turn::Over)
            }
            Next::Ask => Ok(Turn::Ask(None)),
            _ => Self::after_silence(tx, session, ticket).await,
        }
    }

    fn errand(&self, session: &Session, call: &Call) -> Option<Action> {
        self.plan(session, call).ok()?.1.filter(|_| !session.log.turn_has_ended())
    }

    async fn run_errand(&mut self, session: &mut Session, action: Action, op: i64) -> Result<bool> {
        let (ticket, workspace) = self.place()?;
        workspace.perform(session, ticket, op, action).await
    }

    async fn act(&mut self, tx: &mut Tx, session: &Session, call: &Call) -> Result<Answer> {
        let viewer = Viewer::Worker(self.ticket().context("the Worker was not prepared")?);
        match self.plan(session, call)?.0 {
            WorkerTool::Report { state, summary } => self.report(tx, state, &summary).await,
            WorkerTool::HandBack { trigger, reason } => self.hand_back(tx, trigger, &reason).await,
            WorkerTool::Recall(request) => recall::recall(tx, &viewer, request).await.map(Answer::ok),
            WorkerTool::Search { query } => recall::search(tx, &viewer, &query).await.map(Answer::ok),
            _ => Err(Error::Internal(anyhow::anyhow!("`{}` runs on the machine", call.name))),
        }
    }

    fn committed(&mut self) {
        if let Some((_, workspace)) = &mut self.place {
            workspace.release();
        }
    }

    async fn tell(&mut self, tx: &mut Tx, _: &Session, key: &str, text: &str) -> Result<()> {
        let ticket = tx.ticket(self.id).await?;
        outbox::tell(tx, &ticket, Purpose::Notice, key, text).await
    }

    async fn give_up(&mut self, tx: &mut Tx, _: &Session, setback: Setback) -> Result<Option<Wake>> {
        let ticket = &mut tx.ticket(self.id).await?;
        match setback {
            Setback::Budget(exhausted) => {
                let who = if exhausted.budget == ParkedFor::TicketBudget { "Say" } else { "An operator can say" };
                let note = format!("{}. {who} \"continue\" to allow as much again.", exhausted.what);
                ticket::park_once(tx, ticket, exhausted.budget, &note, &exhausted.key).await?;
            }
            Setback::Overflow(why) => {
                let summary = format!("The work outgrew the model's context window, so it cannot go on: {why}");
                report(tx, ticket, Stage::Blocked, &summary).await?;
            }
            Setback::Fault(why) => {
                ticket::park(tx, ticket, ParkedFor::Fault, &format!("Say \"continue\" to try again. {why}")).await?;
            }
        }
        Ok(None)
    }
}
