//! Webhooks, the sources' health, and posts that could not be sent.

use axum::{
    Json,
    extract::{Path, Request, State},
    http::StatusCode,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Answer, App, Changed, Failure,
    extract::{Id, Operator, Paging, Query, Unscoped, bad_request, read_body},
};
use crate::{
    error::not_found,
    hints::Hint,
    ids::ReplicaId,
    source::{Fault, Hooked, Port},
    store::{
        audit::Actor,
        overview,
        posts::{self, Failed},
        sources::{self, SourceFault},
    },
    text::clip,
};

const MAX_WEBHOOK_BYTES: usize = 5 << 20;

pub async fn webhook(
    State(brain): App,
    Path(name): Path<String>,
    request: Request,
) -> Result<(StatusCode, Json<Value>), Failure> {
    let port = Port::to(&brain, &name).ok_or_else(|| not_found(format!("a source named `{}`", clip(&name, 40))))?;
    let (parts, body) = request.into_parts();
    let body = read_body(body, MAX_WEBHOOK_BYTES).await?;
    match port.source().webhook(&port, &parts.headers, &body).await {
        Ok(Hooked::Stored(receipt)) => Ok((StatusCode::ACCEPTED, Json(json!(receipt)))),
        Ok(Hooked::Answered(body)) => Ok((StatusCode::OK, Json(body))),
        Ok(Hooked::Unsigned(why)) => Err(Failure(StatusCode::UNAUTHORIZED, why)),
        Ok(Hooked::Malformed(why)) | Err(Fault::Final(why)) => Err(bad_request(why)),
        Err(fault) => {
            tracing::warn!("a webhook from {name} was not stored: {}", fault.line());
            Err(Failure(StatusCode::SERVICE_UNAVAILABLE, "the event was not stored; send it again".into()))
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Health {
    pub name: &'static str,
    pub healthy: bool,
    /// The replica that listens to it.
    pub holder: Option<ReplicaId>,
    pub faults: Vec<SourceFault>,
}

#[derive(Serialize, JsonSchema)]
pub struct Sources {
    pub sources: Vec<Health>,
}

/// It reads what the sources last recorded, and calls none of them.
pub async fn health(State(brain): App, _: Unscoped) -> Answer<Sources> {
    let (mut conn, mut all) = (brain.db.conn().await?, Vec::new());
    for source in brain.sources.iter() {
        let holder = sources::holder(&mut conn, source.name).await?;
        let faults = sources::faults(&mut conn, source.name).await?;
        all.push(Health { name: source.name, healthy: holder.is_some() && faults.is_empty(), holder, faults });
    }
    Ok(Json(Sources { sources: all }))
}

#[derive(Serialize, JsonSchema)]
pub struct FailedPosts {
    pub posts: Vec<Failed>,
    pub before: Option<i64>,
}

pub async fn failed_posts(
    State(brain): App,
    Operator(caller): Operator,
    Query(paging): Query<Paging>,
) -> Answer<FailedPosts> {
    let posts = posts::failed(&mut *brain.db.conn().await?, caller.space, paging.below(), paging.limit()).await?;
    Ok(Json(FailedPosts { before: paging.next(posts.iter().map(|post| post.id)), posts }))
}

pub async fn retry_post(State(brain): App, Operator(caller): Operator, Id(id): Id<i64>) -> Answer<Changed<i64>> {
    let mut db = brain.db.begin().await?;
    let space = overview::space_of_post(&mut db, id).await?.filter(|space| caller.scope.operates(*space));
    if space.is_none() || !posts::retry(&mut db, id).await? {
        return Err(not_found(format!("a failed post {id}")).into());
    }
    Actor { space, ..caller.actor() }.did(&mut db, "post.retried", id, "").await?;
    db.commit().await?;
    brain.hints.raise(Hint::Outbox);
    Ok(Json(Changed { id }))
}
