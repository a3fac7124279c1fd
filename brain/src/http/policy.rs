//! The Policy, and judging how well it decides.

use axum::{Json, extract::State};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{
    Answer, App,
    extract::{Body, Id, Operator, Paging, Person, Query, bad_request},
};
use crate::{
    error::not_found,
    ids::TriggerId,
    policy::{self, apply, replay},
    recall::objects,
    settings,
    states::Disposition,
    store::{self, decisions, spaces, triggers},
    text::Text,
};

#[derive(Deserialize, JsonSchema)]
pub struct Version {
    version: Option<i32>,
}

pub async fn show(State(brain): App, Person(caller): Person, Query(Version { version }): Query<Version>) -> Answer {
    match (spaces::policy(&mut *brain.db.conn().await?, caller.space, version).await?, version) {
        (Some(stored), _) => Ok(Json(json!(stored))),
        (None, None | Some(0)) => Ok(Json(json!({"version": 0, "source": policy::BUILT_IN}))),
        (None, Some(version)) => Err(not_found(format!("version {version} of the Policy")).into()),
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    source: Text,
}

pub async fn apply(State(brain): App, Operator(caller): Operator, Body(Source { source }): Body<Source>) -> Answer {
    apply::require_models(&apply::parse(&source)?, &brain.engines)?;
    let mut tx = brain.begin(caller.space).await?;
    let applied = apply::apply(&mut tx, &source, &caller.name).await?;
    tx.commit().await?;
    Ok(Json(json!(applied)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    source: Text,
    since: String,
    max_calls: usize,
}

pub async fn replay(State(brain): App, Operator(caller): Operator, Body(trial): Body<Trial>) -> Answer {
    let draft = apply::parse(&trial.source)?;
    let span = settings::parse_duration(&trial.since).map_err(bad_request)?;
    let since = store::now(&mut *brain.db.conn().await?).await? - span;
    Ok(Json(json!(replay::replay(&brain, caller.space, &draft, since, trial.max_calls).await?)))
}

#[derive(Deserialize, JsonSchema)]
pub struct Which {
    outcome: Option<Disposition>,
}

pub async fn decisions(
    State(brain): App,
    Person(caller): Person,
    Query(paging): Query<Paging>,
    Query(which): Query<Which>,
) -> Answer {
    let mut conn = brain.db.conn().await?;
    let ids =
        decisions::list(&mut conn, caller.space, which.outcome, paging.before.unwrap_or(i64::MAX), paging.limit())
            .await?;
    let page = triggers::get_all(&mut conn, &ids).await?;
    Ok(Json(json!({
        "triggers": page.iter().rev().map(|trigger| objects::trigger_summary(trigger, 300)).collect::<Vec<_>>(),
        "before": paging.next(ids.iter().map(|id| id.0)),
    })))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Label {
    right: bool,
}

pub async fn label(State(brain): App, _: Operator, Id(id): Id<TriggerId>, Body(label): Body<Label>) -> Answer {
    let mut conn = brain.db.conn().await?;
    let mut trigger = triggers::get(&mut conn, id).await?.ok_or_else(|| not_found(id))?;
    if trigger.rules.is_empty()
        || !matches!(trigger.outcome, Disposition::WouldAccept | Disposition::Opened | Disposition::Ignored)
    {
        return Err(bad_request(format!("{id} was not judged under a rule: its outcome is `{}`", trigger.outcome)));
    }
    decisions::label(&mut conn, id, label.right).await?;
    trigger.is_right = Some(label.right);
    Ok(Json(objects::trigger_summary(&trigger, 300)))
}

pub async fn rules(State(brain): App, Person(caller): Person) -> Answer {
    Ok(Json(json!({"rules": decisions::scores(&mut *brain.db.conn().await?, caller.space).await?})))
}
