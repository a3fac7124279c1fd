//! Machines, spaces and the pause.

use axum::{Json, extract::State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Answer, App,
    extract::{Body, Caller, Operator, Paging, Person, Query, Unscoped, bad_request},
};
use crate::{
    enrollment,
    error::not_found,
    hints::Hint,
    ids,
    policy::{self, Policy},
    states::Enrollment,
    store::{
        Conn,
        machines::{self, Machine},
        replicas,
        spaces::{self, Space},
    },
};

/// All but an unscoped operator see only the machines that their tickets can use, with the repositories of their space.
pub async fn visible_machines(conn: &mut Conn, caller: &Caller, policy: &Policy) -> sqlx::Result<Vec<Machine>> {
    if caller.scope.is_unscoped {
        return machines::list(conn, enrollment::PENDING_EXPIRY_S).await;
    }
    let person = Some(policy.token_holder(&caller.name));
    let mut usable = machines::usable_by(conn, person).await?;
    for machine in &mut usable {
        machine.repos.retain(|repo| policy.permits(person, repo));
        machine.remotes.retain(|repo, _| policy.permits(person, repo));
    }
    Ok(usable)
}

#[derive(Serialize, JsonSchema)]
pub struct Machines {
    /// Those that wait for approval first, and the revoked last.
    pub machines: Vec<Machine>,
    pub before: Option<i64>,
}

pub async fn machines(State(brain): App, Person(caller): Person, Query(paging): Query<Paging>) -> Answer<Machines> {
    let mut conn = brain.db.conn().await?;
    let policy = caller.policy(&brain, &mut conn).await?;
    let mut all = visible_machines(&mut conn, &caller, &policy).await?;
    all.sort_by_key(|machine| (machine.state != Enrollment::Pending, machine.state == Enrollment::Revoked));
    let (machines, before) = paging.cut(all);
    Ok(Json(Machines { machines, before }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    fingerprint: String,
    #[serde(default)]
    shared: bool,
    owner: Option<String>,
}

pub async fn approve(State(brain): App, Unscoped(caller): Unscoped, Body(approval): Body<Approval>) -> Answer<Machine> {
    if approval.shared == approval.owner.is_some() {
        return Err(bad_request("give either `shared` or an `owner`"));
    }
    let mut conn = brain.db.conn().await?;
    let id = enrollment::approve(
        &mut conn,
        caller.actor(),
        approval.fingerprint.parse().map_err(bad_request)?,
        approval.owner.as_deref(),
    )
    .await?;
    brain.hints.raise(Hint::Placement);
    Ok(Json(machines::get(&mut conn, id).await?.ok_or_else(|| not_found(id))?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Revocation {
    fingerprint: String,
}

pub async fn revoke(
    State(brain): App,
    Unscoped(caller): Unscoped,
    Body(revocation): Body<Revocation>,
) -> Answer<Machine> {
    let id = enrollment::revoke(&brain, caller.actor(), revocation.fingerprint.parse().map_err(bad_request)?).await?;
    Ok(Json(machines::get(&mut *brain.db.conn().await?, id).await?.ok_or_else(|| not_found(id))?))
}

#[derive(Serialize, JsonSchema)]
pub struct Spaces {
    spaces: Vec<Space>,
}

pub async fn spaces(State(brain): App, Operator(caller): Operator) -> Answer<Spaces> {
    let mut spaces = spaces::list(&mut *brain.db.conn().await?).await?;
    spaces.retain(|space| caller.may_enter(space.id));
    Ok(Json(Spaces { spaces }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSpace {
    name: String,
}

/// Machines serve every space, so a new one starts with no repository.
pub async fn create_space(State(brain): App, Unscoped(caller): Unscoped, Body(new): Body<NewSpace>) -> Answer<Space> {
    let name = ids::name(&new.name).map_err(bad_request)?;
    let mut db = brain.db.begin().await?;
    let space =
        spaces::create(&mut db, &name).await?.ok_or_else(|| bad_request(format!("the space `{name}` exists")))?;
    let source = format!("# The repositories that this space may use.\nrepos = []\n\n{}", policy::BUILT_IN);
    let version = spaces::add_policy(&mut db, space, &source, &caller.name).await?;
    caller.actor().everywhere().did(&mut db, "space.created", &name, "").await?;
    db.commit().await?;
    Ok(Json(Space { id: space, name, policy_version: version }))
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pause {
    paused: bool,
}

pub async fn pause(State(brain): App, Unscoped(caller): Unscoped, Body(pause): Body<Pause>) -> Answer<Pause> {
    let mut db = brain.db.begin().await?;
    replicas::set_paused(&mut db, pause.paused).await?;
    caller.actor().everywhere().did(&mut db, if pause.paused { "work.paused" } else { "work.resumed" }, "", "").await?;
    db.commit().await?;
    brain.hints.raise(Hint::Sessions);
    Ok(Json(pause))
}
