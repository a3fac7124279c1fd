//! The Worker: one for each ticket, on the replica that holds its machine's socket. Its subagents are the same role.

mod compaction;
mod ending;
pub mod events;
mod forge;
mod guides;
mod mail;
mod render;
pub mod team;
mod tools;
mod workspace;

use anyhow::Context;
use manyhands_protocol::action::Action;
pub use render::plain;
use team::Team;
use tools::{ReportState, WorkerTool};
use workspace::{Errand, Workspace};

use crate::{
    error::{Result, not_found, refuse},
    ids::{SessionId, TicketId},
    model::{Call, Tool},
    outbox,
    recall::{self, Viewer},
    session::{
        Role, Session, Setback, Turn,
        log::{Answer, Entry, Next},
        tools::{describe, parse},
    },
    space::Tx,
    states::{ParkedFor, Purpose, RoleName},
    store::{
        leases::Wake,
        posts::NewPost,
        sessions,
        tickets::{self, Ticket},
    },
    text::headline,
    ticket,
};

pub const PROMPT: &str = include_str!("../../prompts/worker.md");

/// Replies in a row whose every call fails, after which the model is taken to be lost.
const MAX_FRUITLESS_REPLIES: u32 = 8;
const MOST_CALLS_AT_ONCE: usize = 16;

pub fn tools() -> Vec<Tool> {
    describe::<WorkerTool>()
}

pub struct Worker {
    id: TicketId,
    role: RoleName,
    /// Set by `prepare`.
    bench: Option<Bench>,
}

/// What a Worker has before it under one lease.
struct Bench {
    /// Between steps the Mandate can only widen: whatever narrows it ends the lease, or is `hand_back`.
    ticket: Ticket,
    workspace: Workspace,
    team: Team,
}

impl Worker {
    pub fn new(id: TicketId, role: RoleName) -> Self {
        Self { id, role, bench: None }
    }

    fn bench(&mut self) -> Result<&mut Bench> {
        Ok(self.bench.as_mut().context("the Worker was not prepared")?)
    }
}

impl Bench {
    /// The tool, and its errand on the machine if it is that kind.
    fn plan(&self, session: &Session, call: &Call, op: i64) -> Result<(WorkerTool, Option<Errand>)> {
        let tool: WorkerTool = parse(call, &session.log)?;
        if !tool.is_independent() && session.log.answers().iter().any(|answer| answer.holds_up) {
            refuse!(
                "not run, because an earlier command in this reply still runs. Call this again once that has ended, or now if it does not depend on it"
            );
        }
        match tool {
            WorkerTool::Deliver { .. } | WorkerTool::HandBack { .. } if self.team.me().is_some() => {
                refuse!("only the ticket's Worker can do that. Say in your `report` what is needed")
            }
            WorkerTool::Deliver { .. } | WorkerTool::Report { state: ReportState::Done, .. } => {
                if session.log.answers().iter().any(|answer| answer.failed) {
                    refuse!("not run, because an earlier call in this reply failed. Look at that first");
                }
                self.team.require_idle()?;
            }
            _ => {}
        }
        let action = tools::action(&tool, &self.ticket.mandate, &self.workspace.site.root)?;
        let errand = action.map(|action| Errand { op, action, is_independent: tool.is_independent() });
        Ok((tool, errand))
    }

    async fn refresh_team(&mut self, tx: &mut Tx, me: SessionId) -> Result<()> {
        if self.workspace.is_shared {
            self.team = Team::load(tx, self.ticket.id, me).await?;
        }
        Ok(())
    }
}

/// A call that takes the network, and so runs outside a transaction.
pub enum Outing {
    Machine(Errand),
    Forge(forge::Request),
}

impl Role for Worker {
    type Errand = Outing;

    async fn prepare(&mut self, session: &mut Session) -> Result<bool> {
        let ticket =
            tickets::get(&mut *session.brain.db.conn().await?, self.id).await?.ok_or_else(|| not_found(self.id))?;
        let Some(workspace) = Workspace::enter(session, &ticket).await? else { return Ok(false) };
        let bench = self.bench.insert(Bench { ticket, workspace, team: Team::default() });
        if bench.workspace.is_shared {
            let mut tx = session.begin().await?;
            if self.role == RoleName::Worker {
                team::resume(&mut tx, self.id).await?;
            }
            bench.refresh_team(&mut tx, session.lease.session).await?;
            tx.commit().await?;
        }
        Ok(true)
    }

    fn ticket(&self) -> Option<&Ticket> {
        self.bench.as_ref().map(|bench| &bench.ticket)
    }

    fn shares_ops(&self) -> bool {
        self.bench.as_ref().is_some_and(|bench| bench.workspace.is_shared)
    }

    fn can_hurry(&self, session: &Session) -> bool {
        session.log.fruitless_replies < MAX_FRUITLESS_REPLIES
            && !compaction::is_full(session)
            && self.bench.as_ref().is_some_and(|bench| bench.workspace.is_reachable() && !bench.team.must_stop())
    }

    async fn look(&mut self, tx: &mut Tx, session: &Session, overflowed: bool) -> Result<Turn> {
        let bench = self.bench()?;
        bench.ticket = tx.ticket(bench.ticket.id).await?;
        bench.refresh_team(tx, session.lease.session).await?;
        if bench.team.must_stop() {
            return team::finish(tx, bench, "stopped", "It was stopped as asked.").await.map(|()| Turn::Over);
        }
        if !bench.workspace.is_reachable() {
            return Ok(Turn::Rest(Wake::OnMailOrAt(tx.now)));
        }
        if let Some(turn) = compaction::turn(tx, bench, session, overflowed).await? {
            return Ok(turn);
        }
        if let Some(input) = mail::read(tx, bench, session).await? {
            return Ok(Turn::Ask(Some(input)));
        }
        match session.log.next() {
            Next::Ask if session.log.fruitless_replies >= MAX_FRUITLESS_REPLIES => {
                let last = session.log.answers().last().map(|answer| headline(&answer.text, 400)).unwrap_or_default();
                let summary = format!(
                    "The Worker's model made no working tool call in {MAX_FRUITLESS_REPLIES} replies, so it was stopped. \
                     The last result was: {last}"
                );
                ending::blocked(tx, bench, &summary).await
            }
            Next::Ask => Ok(Turn::Ask(None)),
            _ => ending::after_silence(tx, bench, session).await,
        }
    }

    /// Calls that change things run alone, and so keep their order.
    fn errands(&self, session: &Session) -> Vec<Outing> {
        let Some(bench) = self.bench.as_ref().filter(|_| !session.log.turn_has_ended()) else { return Vec::new() };
        let mut open = session.log.open_calls().map_while(|(call, op)| bench.plan(session, call, op).ok()).peekable();
        if let Some((WorkerTool::Forge(request), _)) = open.next_if(|(tool, _)| matches!(tool, WorkerTool::Forge(_))) {
            return vec![Outing::Forge(request)];
        }
        let mut open = open.map_while(|(_, errand)| errand);
        let errands = match open.next() {
            Some(first) if first.is_independent => {
                [first].into_iter().chain(open.take_while(|it| it.is_independent)).take(MOST_CALLS_AT_ONCE).collect()
            }
            first => Vec::from_iter(first),
        };
        errands.into_iter().map(Outing::Machine).collect()
    }

    fn only_reads(&self, outings: &[Outing]) -> bool {
        outings.iter().all(|outing| matches!(outing, Outing::Machine(Errand { action: Action::Read { .. }, .. })))
            && self.bench.as_ref().is_some_and(|bench| bench.workspace.is_reachable())
    }

    async fn run_errands(&mut self, session: &mut Session, outings: Vec<Outing>) -> Result<bool> {
        let Bench { ticket, workspace, .. } = self.bench()?;
        let mut errands = Vec::new();
        for outing in outings {
            match outing {
                Outing::Machine(errand) => errands.push(errand),
                Outing::Forge(request) => {
                    let answer = forge::look(&session.brain, ticket, request).await?;
                    session.record(Entry::Result(compaction::fit(session, answer)));
                }
            }
        }
        Ok(errands.is_empty() || workspace.perform(session, ticket, errands).await?)
    }

    async fn act(&mut self, tx: &mut Tx, session: &Session, call: &Call) -> Result<Answer> {
        let (bench, me) = (self.bench()?, session.lease.session);
        let viewer = Viewer::Worker(&bench.ticket);
        let answer = match bench.plan(session, call, 0)?.0 {
            WorkerTool::Report { state, summary, replies } => {
                return ending::report(tx, bench, state, &summary, &replies).await;
            }
            WorkerTool::HandBack { trigger, reason } => return ending::hand_back(tx, bench, trigger, &reason).await,
            WorkerTool::Recall(request) => return recall::recall(tx, &viewer, request).await.map(Answer::ok),
            WorkerTool::Search { query } => {
                return recall::search_with_log(tx, &viewer, me, &query).await.map(Answer::ok);
            }
            WorkerTool::Subagent { task } => team::start(tx, bench, session, &task).await?,
            WorkerTool::Job { job, action, text, .. } => team::steer(tx, bench, me, job, action, text).await?,
            _ => return Err(anyhow::anyhow!("`{}` runs on the machine", call.name).into()),
        };
        bench.refresh_team(tx, me).await.map(|()| answer)
    }

    fn committed(&mut self) {
        if let Some(bench) = &mut self.bench {
            bench.workspace.release();
        }
    }

    async fn tell(&mut self, tx: &mut Tx, _: &Session, key: &str, text: &str) -> Result<()> {
        let ticket = tx.ticket(self.id).await?;
        if ticket.is_unheard() {
            return Ok(());
        }
        // Under the Router's key, so that a thread hears of one provider's trouble once.
        let (thread, purpose, ticket) = (ticket.thread, Purpose::Notice, Some(ticket.id));
        outbox::post(tx, NewPost { thread, key, purpose, text, ticket, trigger: None, branch: None }).await
    }

    async fn give_up(&mut self, tx: &mut Tx, session: &Session, setback: Setback) -> Result<Option<Wake>> {
        let ticket = &mut tx.ticket(self.id).await?;
        match (setback, &mut self.bench) {
            (Setback::Budget(exhausted), _) => {
                let remedy = match exhausted.budget {
                    ParkedFor::TicketBudget => "Say \"continue\" to allow as much again.",
                    _ => "Say \"continue\" tomorrow (UTC), or have an operator say it now to allow as much again.",
                };
                let note = format!("{}. {remedy}", exhausted.what);
                ticket::park_once(tx, ticket, exhausted.budget, &note, &exhausted.key).await?;
            }
            // A new context can also be made without the notes that the model would not write.
            (setback, Some(_)) if matches!(setback, Setback::Overflow(_)) || session.log.awaits_notes() => {
                sessions::set_stale(tx, session.lease.session, true).await?;
                return Ok(Some(Wake::OnMailOrAt(tx.now)));
            }
            (Setback::Fault(why) | Setback::Overflow(why), Some(bench)) => ending::fault(tx, bench, &why).await?,
            (Setback::Fault(why) | Setback::Overflow(why), None) => ending::park(tx, ticket, &why).await?,
        }
        Ok(None)
    }
}
