//! What needs one person, whether anything is wrong, and what is under way.

mod faults;

pub use faults::Fault;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    brain::Brain,
    budget,
    error::Result,
    ids::SpaceId,
    policy::Policy,
    recall::{
        Viewer,
        objects::{TicketSummary, TriggerSummary},
        progress::{self, Progress},
    },
    states::{Enrollment, Stage},
    store::{Conn, machines::Machine, overview, tickets, triggers, usage::Tally},
    usage,
};

const MOST_WAITING: usize = 20;
const MOST_RUNNING: usize = 10;
const EXCHANGES: i64 = 4;

/// Whose overview it is.
pub struct Onlooker<'a> {
    pub space: SpaceId,
    pub account: &'a str,
    pub is_operator: bool,
    pub is_unscoped: bool,
    pub policy: &'a Policy,
    /// Those that they may see.
    pub machines: &'a [Machine],
}

#[derive(Serialize, JsonSchema)]
pub struct Overview {
    /// Null once there is a machine, a repository and a ticket.
    pub setup: Option<Setup>,
    /// Your questions and your parked and blocked tickets, and then your deliveries to review.
    pub waiting: Vec<TicketSummary>,
    pub more_waiting: bool,
    pub pending_machines: Vec<Machine>,
    /// Would-be acceptances that no operator has marked, up to 100.
    pub unlabelled: i64,
    pub faults: Vec<Fault>,
    pub running: Vec<Running>,
    pub more_running: bool,
    pub today: Tally,
    /// The share of the day's budget, in tokens or in money, whichever is larger.
    pub budget_used: f64,
    /// What you last asked in the panel or the terminal, newest first.
    pub conversation: Vec<Exchange>,
}

#[derive(Serialize, JsonSchema)]
pub struct Setup {
    pub has_machine: bool,
    pub has_repo: bool,
    pub has_ticket: bool,
    pub has_source: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Running {
    pub ticket: TicketSummary,
    pub activity: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Exchange {
    pub message: TriggerSummary,
    pub progress: Progress,
}

/// `conn` must be a snapshot.
pub async fn overview(brain: &Brain, conn: &mut Conn, who: &Onlooker<'_>) -> Result<Overview> {
    let counts = overview::counts(conn, who.space).await?;
    let approved = || who.machines.iter().filter(|machine| machine.state == Enrollment::Approved);
    let setup = Setup {
        has_machine: approved().next().is_some(),
        has_repo: approved().flat_map(|machine| &machine.repos).any(|repo| who.policy.permits(None, repo)),
        has_ticket: counts.has_tickets,
        has_source: brain.sources.iter().next().is_some(),
    };

    let person = who.policy.token_holder(who.account).to_owned();
    let people = Vec::from_iter([person].into_iter().chain(who.is_operator.then(String::new)));
    let order = overview::waiting_for(conn, who.space, &people, who.is_operator, MOST_WAITING as i64 + 1).await?;
    let mut waiting = tickets::get_all(conn, &order[..order.len().min(MOST_WAITING)]).await?;
    waiting.sort_by_key(|ticket| order.iter().position(|id| *id == ticket.id));

    let mut under_way = Vec::new();
    for stage in [Stage::Working, Stage::WaitingForMachine] {
        under_way.extend(overview::at_stage(conn, who.space, stage, i64::MAX, MOST_RUNNING as i64 + 1).await?);
    }
    let mut running = Vec::new();
    for ticket in &tickets::get_all(conn, &under_way[..under_way.len().min(MOST_RUNNING)]).await? {
        running.push(Running { activity: progress::doing(conn, ticket).await?, ticket: ticket.into() });
    }

    let said = overview::said_by(conn, who.space, who.account, EXCHANGES).await?;
    let mut conversation = Vec::new();
    for message in triggers::get_all(conn, &said).await?.iter().rev() {
        let progress = progress::progress(conn, &Viewer::Member(who.space), message.id).await?;
        conversation.push(Exchange { message: TriggerSummary::of(message, 600), progress });
    }

    let (today, limit) = (usage::report(conn, who.space, 1).await?.total, budget::limits(who.policy).day);
    let share = |spent: f64, limit: i64| spent / limit.max(1) as f64;
    Ok(Overview {
        setup: (!(setup.has_repo && setup.has_ticket)).then_some(setup),
        waiting: waiting.iter().map(Into::into).collect(),
        more_waiting: order.len() > MOST_WAITING,
        pending_machines: who.machines.iter().filter(|it| it.state == Enrollment::Pending).take(5).cloned().collect(),
        unlabelled: if who.is_operator { counts.unlabelled } else { 0 },
        faults: faults::find(brain, conn, who, &counts).await?,
        running,
        more_running: under_way.len() > MOST_RUNNING,
        budget_used: share(today.tokens as f64, limit.tokens).max(share(today.money * 1e6, limit.micros)),
        today,
        conversation,
    })
}
