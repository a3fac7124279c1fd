//! Judging how well the Policy decides.

use axum::{Json, extract::State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Answer, App,
    extract::{Body, Id, Operator, Paging, Person, Query, bad_request},
};
use crate::{
    ids::{ObjectId, TriggerId},
    policy::{
        apply,
        replay::{self, Replay},
    },
    recall::objects::{TicketSummary, TriggerSummary},
    session::tools::given,
    settings,
    states::Disposition,
    store::{
        self,
        decisions::{self, RuleScore},
        triggers, usage,
    },
    text::Text,
    ticket::orders,
};

const LISTED_CHARS: usize = 300;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    source: Text,
    /// How far back to go, such as `7d`.
    since: String,
    /// The most Assessor calls to make. With 0, only their cost is stated.
    max_calls: usize,
}

pub async fn replay(State(brain): App, Operator(caller): Operator, Body(trial): Body<Trial>) -> Answer<Replay> {
    let draft = apply::parse(&trial.source)?;
    let span = settings::parse_duration(&trial.since).map_err(bad_request)?;
    let since = store::now(&mut *brain.db.conn().await?).await? - span;
    let replay = replay::replay(&brain, caller.space, &draft, since, trial.max_calls).await?;
    if replay.calls_made > 0 {
        let mut tx = brain.begin(caller.space).await?;
        usage::add(&mut tx, caller.space, replay.cost).await?;
        tx.commit().await?;
    }
    Ok(Json(replay))
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub struct Which {
    pub outcome: Option<Disposition>,
}

#[derive(Serialize, JsonSchema)]
pub struct Decisions {
    pub triggers: Vec<TriggerSummary>,
    pub before: Option<i64>,
}

pub async fn decisions(
    State(brain): App,
    Person(caller): Person,
    Query(paging): Query<Paging>,
    Query(which): Query<Which>,
) -> Answer<Decisions> {
    let mut conn = brain.db.conn().await?;
    let ids = decisions::list(&mut conn, caller.space, which.outcome, paging.below(), paging.limit()).await?;
    let page = triggers::get_all(&mut conn, &ids).await?;
    Ok(Json(Decisions {
        triggers: page.iter().rev().map(|trigger| TriggerSummary::of(trigger, LISTED_CHARS)).collect(),
        before: paging.next(ids.iter().map(|id| id.0)),
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Label {
    right: bool,
}

pub async fn label(
    State(brain): App,
    Operator(caller): Operator,
    Id(id): Id<TriggerId>,
    Body(Label { right }): Body<Label>,
) -> Answer<TriggerSummary> {
    let Operator(caller) = caller.at(&brain, ObjectId::Trigger(id)).await?.operator()?;
    let mut tx = brain.begin(caller.space).await?;
    let mut trigger = tx.trigger(id).await?;
    trigger.is_right = Some(right);
    let summary = TriggerSummary::of(&trigger, LISTED_CHARS);
    let Some(decision) = summary.decision.as_ref().filter(|decision| decision.can_be_labelled()) else {
        return Err(bad_request(format!("{id} was not judged under a rule: its outcome is `{}`", trigger.outcome)));
    };
    decisions::label(&mut tx, id, right).await?;
    caller.actor().did(&mut tx, "decision.marked", id, decision.label.unwrap_or_default()).await?;
    tx.commit().await?;
    Ok(Json(summary))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// Needed only if several are on offer and the rule names none.
    repo: Option<Text>,
}

pub async fn run(
    State(brain): App,
    Operator(caller): Operator,
    Id(id): Id<TriggerId>,
    Body(run): Body<Run>,
) -> Answer<TicketSummary> {
    let Operator(caller) = caller.at(&brain, ObjectId::Trigger(id)).await?.operator()?;
    let (mut tx, _) = caller.begin(&brain).await?;
    let ticket = orders::run_now(&mut tx, id, caller.speaker(), given(&run.repo)).await?;
    caller.actor().did(&mut tx, "decision.run", id, &format!("as {}", ticket.id)).await?;
    tx.commit().await?;
    Ok(Json((&ticket).into()))
}

#[derive(Serialize, JsonSchema)]
pub struct Rules {
    pub rules: Vec<RuleScore>,
}

pub async fn rules(State(brain): App, Person(caller): Person) -> Answer<Rules> {
    Ok(Json(Rules { rules: decisions::scores(&mut *brain.db.conn().await?, caller.space).await? }))
}
