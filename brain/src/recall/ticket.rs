//! A ticket in three sizes: its result, its line in a list, and all of it.

use manyhands_protocol::proof::Proof;
use schemars::JsonSchema;
use serde::Serialize;

use super::Viewer;
use crate::{
    error::Result,
    ids::{JobId, MachineId, SessionId, ThreadId, TicketId, TriggerId},
    mandate::Mandate,
    states::{PullState, Stage},
    store::{
        Conn, Time,
        deliveries::{self, Refutation},
        inputs::{self, Input},
        jobs, pulls, sessions, subagents,
        tickets::{self, Ticket},
    },
    ticket::delivery,
};

const REFUTATIONS_SHOWN: i64 = 5;

#[derive(Serialize, JsonSchema)]
pub struct TicketResult {
    pub id: TicketId,
    pub title: String,
    pub stage: Stage,
    pub delivery: Option<Pushed>,
    /// The Worker's last report, or its question.
    pub summary: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Pushed {
    pub branch: String,
    pub commit: String,
}

impl From<&Ticket> for TicketResult {
    fn from(ticket: &Ticket) -> Self {
        Self {
            id: ticket.id,
            title: ticket.title.clone(),
            stage: ticket.stage,
            delivery: ticket
                .branch
                .clone()
                .zip(ticket.commit.clone())
                .map(|(branch, commit)| Pushed { branch, commit }),
            summary: ticket.summary.clone(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct TicketSummary {
    #[serde(flatten)]
    pub result: TicketResult,
    /// What code has to say of its stage.
    pub note: Option<String>,
    pub person: Option<String>,
    pub repo: Option<String>,
    pub trigger: TriggerId,
    pub thread: ThreadId,
    pub machine: Option<MachineId>,
    pub session: SessionId,
    pub created_at: Time,
}

impl TicketSummary {
    /// Why it stands where it does.
    pub fn news(&self) -> &str {
        self.note.as_deref().or(self.result.summary.as_deref()).unwrap_or_default()
    }
}

impl From<&Ticket> for TicketSummary {
    fn from(ticket: &Ticket) -> Self {
        Self {
            result: ticket.into(),
            note: ticket.note.clone(),
            person: ticket.mandate.person.clone(),
            repo: ticket.mandate.repo.clone(),
            trigger: ticket.trigger,
            thread: ticket.thread,
            machine: ticket.machine,
            session: ticket.session,
            created_at: ticket.created_at,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct TicketView {
    #[serde(flatten)]
    pub summary: TicketSummary,
    pub mandate: Mandate,
    pub spent: Spent,
    pub pull_request: Option<PullRequest>,
    /// What the hand ran on the commit that was last pushed.
    pub verification: Option<Verification>,
    /// Commits that were not pushed, because what the hand ran spoke against them.
    #[schemars(with = "Vec<serde_json::Value>")]
    pub refuted: Vec<Refutation>,
    pub subagents: Vec<Subagent>,
    pub jobs: Vec<JobId>,
    pub threads: Vec<ThreadId>,
    pub inputs: Vec<Input>,
}

#[derive(Serialize, JsonSchema)]
pub struct PullRequest {
    pub state: PullState,
    pub number: Option<i64>,
    pub url: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Spent {
    pub tokens: i64,
    pub money: f64,
}

#[derive(Serialize, JsonSchema)]
pub struct Verification {
    pub draft: bool,
    pub verdict: String,
    #[schemars(with = "serde_json::Value")]
    pub proof: Proof,
}

#[derive(Serialize, JsonSchema)]
pub struct Subagent {
    pub session: SessionId,
    pub parent: SessionId,
    pub working: bool,
}

pub async fn view(conn: &mut Conn, viewer: &Viewer<'_>, ticket: &Ticket) -> Result<TicketView> {
    let mut inputs = inputs::of_ticket(conn, ticket.id).await?;
    inputs.drain(..inputs.len().saturating_sub(viewer.page().0 as usize));
    let spent = sessions::spent_on(conn, ticket.id).await?;
    let pull = pulls::of_ticket(conn, ticket.id).await?;
    let proof = deliveries::latest(conn, ticket.id).await?.map(|pushed| pushed.proof.0);
    let subagents = subagents::of_ticket(conn, ticket.id).await?.into_iter();
    Ok(TicketView {
        summary: ticket.into(),
        mandate: ticket.mandate.0.clone(),
        spent: Spent { tokens: spent.tokens, money: spent.money() },
        verification: proof.map(|proof| Verification {
            draft: !proof.holds(),
            verdict: delivery::verdict(&proof),
            proof,
        }),
        pull_request: pull.map(|it| PullRequest { state: it.state, number: it.number, url: it.url }),
        refuted: deliveries::refutations(conn, ticket.id, REFUTATIONS_SHOWN).await?,
        subagents: subagents
            .map(|it| Subagent { session: it.session, parent: it.parent, working: it.working })
            .collect(),
        jobs: jobs::running(conn, ticket.id).await?.iter().map(|job| job.id).collect(),
        threads: tickets::threads_of(conn, ticket.id).await?,
        inputs,
    })
}
