//! What needs the caller, what has been spent, and finding things.

use axum::{Json, extract::State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Answer, App, admin,
    extract::{Person, Query, bad_request},
};
use crate::{
    ids::{MemoryId, TicketId, TriggerId},
    overview::{self, Onlooker, Overview},
    recall::objects::{TicketSummary, TriggerSummary},
    store::{
        memories::{self, Memory},
        overview::search as find,
        tickets, triggers,
    },
    text::Text,
    usage::{self, Report},
    words,
};

const HITS: i64 = 15;

pub async fn overview(State(brain): App, Person(caller): Person) -> Answer<Overview> {
    let mut conn = brain.db.snapshot().await?;
    let policy = caller.policy(&brain, &mut conn).await?;
    let machines = admin::visible_machines(&mut conn, &caller, &policy).await?;
    let (space, account, is_operator) = (caller.space, &caller.name, caller.is_operator());
    let is_unscoped = caller.scope.is_unscoped;
    let who = Onlooker { space, account, is_operator, is_unscoped, policy: &policy, machines: &machines };
    Ok(Json(overview::overview(&brain, &mut conn, &who).await?))
}

#[derive(Deserialize, JsonSchema)]
pub struct Span {
    /// Counted back from today. The default is 30.
    #[schemars(range(min = 1, max = 366))]
    days: Option<u16>,
}

pub async fn usage(State(brain): App, Person(caller): Person, Query(span): Query<Span>) -> Answer<Report> {
    let days = Some(span.days.unwrap_or(30)).filter(|days| (1..=366).contains(days));
    let days = days.ok_or_else(|| bad_request("`days` is 1 to 366"))?;
    Ok(Json(usage::report(&mut *brain.db.snapshot().await?, caller.space, days).await?))
}

#[derive(Deserialize, JsonSchema)]
pub struct Words {
    /// What is found has all of these words.
    #[serde(default)]
    pub q: Text,
}

/// The newest 15 of each kind.
#[derive(Default, Serialize, JsonSchema)]
pub struct Found {
    pub tickets: Vec<TicketSummary>,
    pub triggers: Vec<TriggerSummary>,
    pub memories: Vec<Memory>,
}

pub async fn search(State(brain): App, Person(caller): Person, Query(Words { q }): Query<Words>) -> Answer<Found> {
    let (mut found, mut terms) = (Found::default(), words::query_terms(&q));
    terms.truncate(40);
    if terms.is_empty() {
        return Ok(Json(found));
    }
    let (mut conn, space, terms) = (brain.db.conn().await?, caller.space, terms.join(" & "));
    let ids = Vec::from_iter(find(&mut conn, space, "ticket", &terms, HITS).await?.into_iter().map(TicketId));
    found.tickets.extend(tickets::get_all(&mut conn, &ids).await?.iter().map(Into::into));
    let ids = Vec::from_iter(find(&mut conn, space, "trigger", &terms, HITS).await?.into_iter().map(TriggerId));
    found.triggers.extend(triggers::get_all(&mut conn, &ids).await?.iter().rev().map(|it| TriggerSummary::of(it, 300)));
    for id in find(&mut conn, space, "memory", &terms, HITS).await? {
        found.memories.extend(memories::get(&mut conn, MemoryId(id)).await?);
    }
    Ok(Json(found))
}
