//! Machines, spaces and the pause.

use axum::{Json, extract::State};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{
    Answer, App,
    extract::{Body, Operator, Person, bad_request},
};
use crate::{
    enrollment,
    hints::Hint,
    ids, policy,
    states::TokenRole,
    store::{machines, replicas, spaces},
};

/// A member sees the machines that their tickets can use, with the repositories of their space.
pub async fn machines(State(brain): App, Person(caller): Person) -> Answer {
    if caller.role == TokenRole::Operator {
        let all = machines::list(&mut *brain.db.conn().await?, enrollment::PENDING_EXPIRY_S).await?;
        return Ok(Json(json!({"machines": all})));
    }
    let mut tx = brain.begin(caller.space).await?;
    let person = caller.person(&tx);
    let mut usable = machines::usable_by(&mut tx, Some(&person)).await?;
    usable.iter_mut().for_each(|machine| machine.repos.retain(|repo| tx.policy.permits(Some(&person), repo)));
    Ok(Json(json!({"machines": usable})))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    fingerprint: String,
    #[serde(default)]
    shared: bool,
    owner: Option<String>,
}

pub async fn approve(State(brain): App, _: Operator, Body(approval): Body<Approval>) -> Answer {
    if approval.shared == approval.owner.is_some() {
        return Err(bad_request("give either `shared` or an `owner`"));
    }
    let mut conn = brain.db.conn().await?;
    let id =
        enrollment::approve(&mut conn, approval.fingerprint.parse().map_err(bad_request)?, approval.owner.as_deref())
            .await?;
    brain.hints.raise(Hint::Placement);
    Ok(Json(json!(machines::get(&mut conn, id).await?)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Revocation {
    fingerprint: String,
}

pub async fn revoke(State(brain): App, _: Operator, Body(revocation): Body<Revocation>) -> Answer {
    let id = enrollment::revoke(&brain, revocation.fingerprint.parse().map_err(bad_request)?).await?;
    Ok(Json(json!(machines::get(&mut *brain.db.conn().await?, id).await?)))
}

pub async fn spaces(State(brain): App, _: Operator) -> Answer {
    Ok(Json(json!({"spaces": spaces::list(&mut *brain.db.conn().await?).await?})))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSpace {
    name: String,
}

/// Machines serve every space, so a new one starts with no repository.
pub async fn create_space(State(brain): App, Operator(caller): Operator, Body(new): Body<NewSpace>) -> Answer {
    let name = ids::name(&new.name).map_err(bad_request)?;
    let mut db = brain.db.begin().await?;
    let space =
        spaces::create(&mut db, &name).await?.ok_or_else(|| bad_request(format!("the space `{name}` exists")))?;
    let source = format!("# The repositories that this space may use.\nrepos = []\n\n{}", policy::BUILT_IN);
    let version = spaces::add_policy(&mut db, space, &source, &caller.name).await?;
    db.commit().await?;
    Ok(Json(json!({"name": name, "policy_version": version})))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pause {
    paused: bool,
}

pub async fn pause(State(brain): App, _: Operator, Body(Pause { paused }): Body<Pause>) -> Answer {
    replicas::set_paused(&mut *brain.db.conn().await?, paused).await?;
    brain.hints.raise(Hint::Sessions);
    Ok(Json(json!({"paused": paused})))
}
