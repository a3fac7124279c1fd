//! Subagents: sessions with a fresh context, which share their ticket's workspace, Mandate, slot and budget.

use super::{
    Bench,
    tools::{JobAction, Running},
};
use crate::{
    error::{Result, refuse},
    hints::Hint,
    ids::{SessionId, TicketId},
    model::Tool,
    session::{Session, log::Answer},
    space::Tx,
    store::{
        Conn,
        inbox::Mail,
        jobs, sessions,
        subagents::{self, Subagent},
    },
    text::{Text, quote},
    ticket,
};

pub const PROMPT: &str = include_str!("../../prompts/subagent.md");

const DEEPEST: i32 = 2;
/// For each ticket.
const MOST_AT_ONCE: usize = 8;
const MOST_IN_ALL: usize = 64;
const MAX_ORDER_CHARS: usize = 20_000;

pub fn tools() -> Vec<Tool> {
    let mut tools = super::tools();
    tools.retain(|tool| !["deliver", "hand_back"].contains(&&*tool.name));
    for report in tools.iter_mut().filter(|tool| tool.name == "report") {
        report.description = "Tell your parent how it stands, and end. It takes over your jobs.".into();
    }
    tools
}

/// A ticket's subagents, as one of its sessions sees them.
#[derive(Default)]
pub struct Team {
    all: Vec<Subagent>,
    /// A place in `all`. The Worker has none.
    me: Option<usize>,
}

impl Team {
    pub(super) async fn load(conn: &mut Conn, ticket: TicketId, me: SessionId) -> Result<Self> {
        let all = subagents::of_ticket(conn, ticket).await?;
        Ok(Self { me: all.iter().position(|it| it.session == me), all })
    }

    pub(super) fn me(&self) -> Option<&Subagent> {
        self.me.map(|place| &self.all[place])
    }

    pub(super) fn must_stop(&self) -> bool {
        self.me().is_some_and(|me| me.stopping)
    }

    fn get(&self, session: SessionId) -> Option<&Subagent> {
        self.all.iter().find(|it| it.session == session)
    }

    /// From `first` up to the one that the Worker started.
    fn line<'a>(&'a self, first: &'a Subagent) -> impl Iterator<Item = &'a Subagent> {
        std::iter::successors(Some(first), |it| self.get(it.parent))
    }

    fn working_under(&self, session: Option<SessionId>) -> impl Iterator<Item = &Subagent> {
        self.all.iter().filter(move |it| it.working && session.is_none_or(|id| self.line(it).any(|up| up.parent == id)))
    }

    /// Those that work for this session, at any depth.
    pub(super) fn below(&self) -> impl Iterator<Item = &Subagent> {
        self.working_under(self.me().map(|me| me.session))
    }

    pub(super) fn require_idle(&self) -> Result<()> {
        let busy = Vec::from_iter(self.below().map(|it| it.session.to_string())).join(", ");
        if !busy.is_empty() {
            refuse!(
                "not run, because subagents are still at work: {busy}. Wait for their reports, or stop them with `job`"
            );
        }
        Ok(())
    }
}

pub(super) fn order_card(order: &str) -> String {
    format!("From your parent:\n{}", quote(order))
}

pub(super) async fn start(tx: &mut Tx, bench: &mut Bench, session: &Session, task: &str) -> Result<Answer> {
    let me = session.lease.session;
    let team = Team::load(tx, bench.ticket.id, me).await?;
    let depth = team.me().map_or(0, |me| me.depth) + 1;
    if depth > DEEPEST {
        refuse!("subagents go only {DEEPEST} levels deep. Do this yourself");
    }
    if team.all.len() >= MOST_IN_ALL {
        refuse!(
            "this ticket has had its {MOST_IN_ALL} subagents. Do this yourself, or give it to one of them with `job`"
        );
    }
    session.draw_ops(tx, 0).await?;
    let child = subagents::insert(tx, me, depth).await?;
    order(tx, &team, child, task).await?;
    bench.workspace.is_shared = true;
    Ok(Answer::ok(format!("Started {child}. Its report will come to you; to wait, reply with no tool call.")))
}

async fn order(tx: &mut Tx, team: &Team, child: SessionId, text: &str) -> Result<()> {
    if text.trim().is_empty() || text.chars().count() > MAX_ORDER_CHARS {
        refuse!("what you tell a subagent must have 1 to {MAX_ORDER_CHARS} characters");
    }
    if team.working_under(None).filter(|it| it.session != child).count() >= MOST_AT_ONCE {
        refuse!("{MOST_AT_ONCE} subagents are at work on this ticket, which is the limit. Wait for a report first");
    }
    subagents::add_order(tx, child, text).await?;
    sessions::resume(tx, child).await?;
    tx.send(child, Mail { text: &order_card(text), ..Mail::default() }).await
}

/// The `job` tool, used on a subagent.
pub(super) async fn steer(
    tx: &mut Tx,
    bench: &Bench,
    me: SessionId,
    target: Running,
    action: JobAction,
    text: Option<String>,
) -> Result<Answer> {
    let team = Team::load(tx, bench.ticket.id, me).await?;
    let is_target = |it: &&Subagent| it.parent == me && target == Running::Subagent(it.session);
    let Some(child) = team.all.iter().find(is_target) else { refuse!("that is not a subagent that you started") };
    let id = child.session;
    Ok(Answer::ok(match action {
        JobAction::Read => refuse!("`recall` {id} to see what it has done"),
        JobAction::Input if child.stopping => refuse!("{id} is stopping. Wait for its report first"),
        JobAction::Input => {
            order(tx, &team, id, &Text::from(text.unwrap_or_default())).await?;
            format!("Sent. {id} will report to you.")
        }
        JobAction::Stop if !child.working => format!("{id} has ended already."),
        JobAction::Stop => {
            stop(tx, team.working_under(Some(id)).chain([child])).await?;
            format!("{id} is stopping. You will be told when it has.")
        }
    }))
}

/// Each still records the calls that it has begun, so that no command is left without an owner.
async fn stop(tx: &mut Tx, which: impl Iterator<Item = &Subagent>) -> Result<()> {
    let sessions = Vec::from_iter(which.map(|it| it.session));
    tx.hint(Hint::Control);
    tx.hint(Hint::Sessions);
    Ok(subagents::ask_to_stop(tx, &sessions).await?)
}

/// Ends a subagent, and stops those under it. Its report and its jobs go to the nearest session above that still works.
pub(super) async fn finish(tx: &mut Tx, bench: &Bench, state: &str, summary: &str) -> Result<()> {
    let Some(me) = bench.team.me() else { return Ok(()) };
    let team = Team::load(tx, bench.ticket.id, me.session).await?;
    let heir = team.line(me).skip(1).find(|it| it.working).map_or(bench.ticket.session, |it| it.session);
    stop(tx, team.below().filter(|it| !it.stopping)).await?;
    subagents::end(tx, me.session).await?;
    ticket::suspend(tx, me.session).await?;
    let mut text = format!("The subagent {} has ended ({state}). Its report:\n{}", me.session, quote(summary));
    for job in jobs::pass_on(tx, bench.ticket.id, me.session, heir).await? {
        text += &format!("\nIts {job} still runs, and is now yours.");
    }
    tx.send(heir, Mail { text: &text, ..Mail::default() }).await
}

/// After a ticket was parked its subagents wait for the Worker, so that they start only once it has a slot.
pub(super) async fn resume(tx: &mut Tx, ticket: TicketId) -> Result<()> {
    if subagents::resume(tx, ticket).await? {
        tx.hint(Hint::Sessions);
    }
    Ok(())
}
