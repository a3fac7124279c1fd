//! The Policy and the team's prompts: reading, checking, applying, and their history.

use axum::{Json, extract::State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Answer, App, Failure,
    extract::{Body, Caller, Id, Operator, Paging, Person, Query},
};
use crate::{
    brain::Brain,
    policy::apply::{self, Applied},
    store::{Conn, Time},
    text::Text,
    texts::{self, Kind, Version},
};

const MOST_REVISIONS: i64 = 20;

#[derive(Deserialize, JsonSchema)]
pub struct Which {
    /// An earlier one.
    pub version: Option<i32>,
}

pub async fn show(
    State(brain): App,
    Person(caller): Person,
    Id(kind): Id<Kind>,
    Query(Which { version }): Query<Which>,
) -> Answer<Version> {
    Ok(Json(texts::get(&mut *brain.db.conn().await?, caller.space, kind, version).await?))
}

pub async fn show_policy(brain: App, person: Person, which: Query<Which>) -> Answer<Version> {
    show(brain, person, Id(Kind::Policy), which).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    source: Text,
    /// The version that was edited. If another has been applied since, this one is refused.
    based_on: Option<i32>,
}

async fn check_draft(brain: &Brain, conn: &mut Conn, caller: &Caller, kind: Kind, source: &str) -> Result<(), Failure> {
    if kind != Kind::Policy {
        return Ok(texts::check_prompt(source)?);
    }
    let draft = apply::parse(source)?;
    apply::require_models(&draft, &brain.engines)?;
    caller.scope.may_replace(&*caller.policy(brain, conn).await?, &draft)?;
    Ok(caller.scope.may_change_policy(conn, caller.space).await?)
}

pub async fn apply(
    State(brain): App,
    Operator(caller): Operator,
    Id(kind): Id<Kind>,
    Body(draft): Body<Draft>,
) -> Answer<Applied> {
    let mut tx = brain.begin(caller.space).await?;
    check_draft(&brain, &mut tx, &caller, kind, &draft.source).await?;
    let applied = texts::apply(&mut tx, caller.actor(), kind, &draft.source, draft.based_on).await?;
    tx.commit().await?;
    Ok(Json(applied))
}

pub async fn apply_policy(brain: App, operator: Operator, draft: Body<Draft>) -> Answer<Applied> {
    apply(brain, operator, Id(Kind::Policy), draft).await
}

#[derive(Serialize, JsonSchema)]
pub struct Checked {
    /// What applying it would change, as a unified diff.
    pub patch: String,
}

pub async fn check(
    State(brain): App,
    Operator(caller): Operator,
    Id(kind): Id<Kind>,
    Body(draft): Body<Draft>,
) -> Answer<Checked> {
    let mut conn = brain.db.conn().await?;
    check_draft(&brain, &mut conn, &caller, kind, &draft.source).await?;
    let current = texts::get(&mut conn, caller.space, kind, None).await?;
    Ok(Json(Checked { patch: texts::patch(&current.source, &draft.source) }))
}

#[derive(Serialize, JsonSchema)]
pub struct Revision {
    pub version: i32,
    pub applied_by: Option<String>,
    pub applied_at: Option<Time>,
    /// Against the version before.
    pub patch: String,
}

#[derive(Serialize, JsonSchema)]
pub struct History {
    /// Up to 20.
    pub versions: Vec<Revision>,
    pub before: Option<i64>,
}

pub async fn history(
    State(brain): App,
    Person(caller): Person,
    Id(kind): Id<Kind>,
    Query(paging): Query<Paging>,
) -> Answer<History> {
    let mut conn = brain.db.conn().await?;
    let newest = texts::get(&mut conn, caller.space, kind, None).await?.version;
    let first = paging.below().saturating_sub(1).clamp(0, newest.into()) as i32;
    let mut later = texts::get(&mut conn, caller.space, kind, Some(first)).await?;
    let mut versions = Vec::new();
    for version in (0..first).rev().take(paging.limit().min(MOST_REVISIONS) as usize) {
        let earlier = texts::get(&mut conn, caller.space, kind, Some(version)).await?;
        let patch = texts::patch(&earlier.source, &later.source);
        let Version { version, applied_by, applied_at, .. } = std::mem::replace(&mut later, earlier);
        versions.push(Revision { version, applied_by, applied_at, patch });
    }
    Ok(Json(History { before: (later.version > 0).then_some(i64::from(later.version) + 1), versions }))
}
