//! People, signing in and out, and the audit log.

use std::time::Duration;

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Answer, App, Failure,
    caller::{Credential, SESSION_COOKIE, refuse_other_sites, set_cookie},
    extract::{Body, Id, Operator, Paging, Person, Query, Unscoped},
};
use crate::{
    brain::Brain,
    ids,
    people::{self, Profile, Removal, sign_in},
    states::TokenRole,
    store::{
        Conn,
        audit::{self, Actor, Record},
        sign_ins::SignIn,
        spaces,
    },
    text::Text,
};

/// A person's name.
#[derive(JsonSchema)]
#[schemars(inline)]
pub struct Name(String);

impl std::str::FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        ids::name(text).map(Self)
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Me {
    pub name: String,
    /// In this space.
    pub role: TokenRole,
    /// An operator of the whole brain.
    pub unscoped: bool,
    /// The one that this request acts in.
    pub space: String,
    /// All that the caller may enter.
    pub spaces: Vec<String>,
}

pub async fn me(State(brain): App, Person(caller): Person) -> Answer<Me> {
    let mut all = spaces::list(&mut *brain.db.conn().await?).await?;
    all.retain(|space| caller.may_enter(space.id));
    let space = all.iter().find(|space| space.id == caller.space).map(|space| space.name.clone()).unwrap_or_default();
    let spaces = all.into_iter().map(|space| space.name).collect();
    Ok(Json(Me { name: caller.name, role: caller.role, unscoped: caller.scope.is_unscoped, space, spaces }))
}

#[derive(Serialize, JsonSchema)]
pub struct People {
    pub people: Vec<Profile>,
    pub before: Option<i64>,
}

pub async fn list(State(brain): App, Operator(caller): Operator, Query(paging): Query<Paging>) -> Answer<People> {
    let mut conn = brain.db.conn().await?;
    let policy = caller.policy(&brain, &mut conn).await?;
    let (people, before) = paging.cut(people::list(&mut conn, &caller.scope, caller.space, &policy).await?);
    Ok(Json(People { people, before }))
}

#[derive(Serialize, JsonSchema)]
pub struct Named {
    name: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPerson {
    name: String,
    /// The default is `member`.
    role: Option<TokenRole>,
    /// Makes an operator one of the whole brain, and not only of this space.
    #[serde(default)]
    unscoped: bool,
}

pub async fn add(State(brain): App, Operator(caller): Operator, Body(new): Body<NewPerson>) -> Answer<Named> {
    let name = ids::name(&new.name).map_err(super::extract::bad_request)?;
    let mut tx = brain.begin(caller.space).await?;
    people::add(&mut tx, caller.actor(), &caller.scope, &name, new.role.unwrap_or(TokenRole::Member), new.unscoped)
        .await?;
    tx.commit().await?;
    Ok(Json(Named { name }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Account {
    /// A source, such as `github` or `slack`, or `oidc`.
    service: Text,
    /// For `oidc`, a verified e-mail address or the subject.
    account: Text,
}

pub async fn link(
    State(brain): App,
    Unscoped(caller): Unscoped,
    Id(Name(name)): Id<Name>,
    Body(linked): Body<Account>,
) -> Answer<Named> {
    let mut tx = brain.begin(caller.space).await?;
    people::link(&mut tx, caller.actor(), &name, &linked.service, &linked.account).await?;
    tx.commit().await?;
    Ok(Json(Named { name }))
}

pub async fn remove(State(brain): App, Operator(caller): Operator, Id(Name(name)): Id<Name>) -> Answer<Removal> {
    Ok(Json(people::remove(&brain, caller.actor(), &caller.scope, &name).await?))
}

#[derive(Serialize, JsonSchema)]
pub struct Link {
    /// It signs one browser in, within a day.
    url: String,
}

async fn make_link(brain: &Brain, actor: Actor<'_>, who: SignIn) -> Answer<Link> {
    let mut db = brain.db.begin().await?;
    let url = sign_in::link(&mut db, &brain.url, actor, &who).await?;
    db.commit().await?;
    Ok(Json(Link { url }))
}

pub async fn link_for(State(brain): App, Unscoped(caller): Unscoped, Id(Name(name)): Id<Name>) -> Answer<Link> {
    make_link(&brain, caller.actor(), SignIn::of(name)).await
}

pub async fn own_link(State(brain): App, Person(caller): Person) -> Answer<Link> {
    let (only_space, only_member) = ((!caller.scope.is_unscoped).then_some(caller.space), !caller.is_operator());
    make_link(&brain, caller.actor(), SignIn { name: caller.name.clone(), only_space, only_member }).await
}

/// The header that signs a browser in.
pub async fn welcome(brain: &Brain, conn: &mut Conn, who: &SignIn, how: &str) -> Result<HeaderMap, Failure> {
    Ok(set_cookie(&brain.url, SESSION_COOKIE, &sign_in::begin(conn, who, how).await?, sign_in::BROWSER_LIFE))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Code {
    /// What follows the `#` in a sign-in link.
    code: String,
}

pub async fn sign_in(
    State(brain): App,
    headers: HeaderMap,
    Body(Code { code }): Body<Code>,
) -> Result<(HeaderMap, Json<Named>), Failure> {
    refuse_other_sites(&headers)?;
    let mut db = brain.db.begin().await?;
    let who = sign_in::use_link(&mut db, &code).await?.ok_or_else(|| {
        let why = "this link has been used or has expired; `brain people link` prints a new one";
        Failure(StatusCode::UNAUTHORIZED, why.into())
    })?;
    let cookie = welcome(&brain, &mut db, &who, "with a link").await?;
    db.commit().await?;
    Ok((cookie, Json(Named { name: who.name })))
}

pub async fn sign_out(State(brain): App, Person(caller): Person) -> Result<(HeaderMap, Json<Named>), Failure> {
    if let Credential::Browser(secret) = &caller.credential {
        sign_in::end(&mut *brain.db.conn().await?, secret).await?;
    }
    Ok((set_cookie(&brain.url, SESSION_COOKIE, "", Duration::ZERO), Json(Named { name: caller.name })))
}

#[derive(Serialize, JsonSchema)]
pub struct Audit {
    pub records: Vec<Record>,
    pub before: Option<i64>,
}

pub async fn audit(State(brain): App, Operator(caller): Operator, Query(paging): Query<Paging>) -> Answer<Audit> {
    let mut conn = brain.db.conn().await?;
    let records =
        audit::list(&mut conn, caller.space, caller.scope.is_unscoped, paging.below(), paging.limit()).await?;
    Ok(Json(Audit { before: paging.next(records.iter().map(|record| record.id)), records }))
}
