//! Webhooks, the sources' health, and posts that could not be sent.

use axum::{
    Json,
    extract::{Path, Request, State},
    http::StatusCode,
};
use serde_json::{Value, json};

use super::{
    Answer, App, Failure,
    extract::{Operator, Paging, Query, bad_request, read_body},
};
use crate::{
    error::not_found,
    hints::Hint,
    source::{Fault, Hooked, Port},
    store::{posts, sources},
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

/// It reads what the sources last recorded, and calls none of them.
pub async fn health(State(brain): App, _: Operator) -> Answer {
    let (mut conn, mut all) = (brain.db.conn().await?, Vec::new());
    for source in brain.sources.iter() {
        let holder = sources::holder(&mut conn, source.name).await?;
        let faults = sources::faults(&mut conn, source.name).await?;
        let healthy = holder.is_some() && faults.is_empty();
        all.push(json!({"name": source.name, "healthy": healthy, "holder": holder, "faults": faults}));
    }
    Ok(Json(json!({"sources": all})))
}

pub async fn failed_posts(State(brain): App, Operator(caller): Operator, Query(paging): Query<Paging>) -> Answer {
    let before = paging.before.unwrap_or(i64::MAX);
    let page = posts::failed(&mut *brain.db.conn().await?, caller.space, before, paging.limit()).await?;
    Ok(Json(json!({"before": paging.next(page.iter().map(|post| post.id)), "posts": page})))
}

pub async fn retry_post(State(brain): App, _: Operator, Path(id): Path<String>) -> Answer {
    let id = id.parse().map_err(|_| bad_request("a post's id is a number"))?;
    if !posts::retry(&mut *brain.db.conn().await?, id).await? {
        return Err(not_found(format!("a failed post {id}")).into());
    }
    brain.hints.raise(Hint::Outbox);
    Ok(Json(json!({"id": id})))
}
