//! Probes, metrics, the hands' socket, and the Watchdog's findings.

use std::time::Duration;

use axum::{
    Json,
    extract::{FromRequestParts, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Answer, App, Failure,
    caller::bearer,
    extract::{Id, Paging, Person, Query, Unscoped, bad_request},
};
use crate::{
    error::Error,
    ids::ObjectId,
    link, metrics,
    store::{
        self,
        incidents::{self, Incident, Presence},
    },
    watchdog::why::{self, Why},
};

const READY_DEADLINE: Duration = Duration::from_secs(5);

fn unless_draining(brain: &crate::brain::Brain) -> Result<(), Failure> {
    match brain.life.is_draining() {
        true => Err(Failure(StatusCode::SERVICE_UNAVAILABLE, "this replica is stopping; try another".into())),
        false => Ok(()),
    }
}

pub async fn ready(State(brain): App) -> Result<&'static str, Failure> {
    unless_draining(&brain)?;
    let answer = tokio::time::timeout(READY_DEADLINE, async { store::now(&mut *brain.db.conn().await?).await });
    answer.await.unwrap_or(Err(sqlx::Error::PoolTimedOut))?;
    Ok("ok\n")
}

pub async fn accept_hand(State(brain): App, request: Request) -> Result<Response, Failure> {
    unless_draining(&brain)?;
    let (response, upgrade) =
        link::socket::accept(request).ok_or_else(|| bad_request("this is the hands' websocket"))?;
    tokio::spawn(link::connection::serve(brain, upgrade));
    Ok(response)
}

/// For an operator of the whole brain, or a scraper. The scraper's token is not in the database, which may be down.
pub async fn metrics(State(brain): App, request: Request) -> Result<Response, Failure> {
    let (mut parts, _) = request.into_parts();
    let tokens = bearer(&parts.headers).zip(brain.metrics_token.as_deref());
    if tokens.is_none_or(|(given, own)| Sha256::digest(given) != Sha256::digest(own)) {
        Unscoped::from_request_parts(&mut parts, &brain).await?;
    }
    let text = metrics::render(&brain).await.map_err(|error| Error::Internal(error.into()))?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}

#[derive(Deserialize, JsonSchema)]
pub struct WhichIncidents {
    /// Only those that last.
    #[serde(default)]
    open: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Incidents {
    watchdog: Presence,
    incidents: Vec<Incident>,
    before: Option<i64>,
}

pub async fn incidents(
    State(brain): App,
    _: Unscoped,
    Query(paging): Query<Paging>,
    Query(which): Query<WhichIncidents>,
) -> Answer<Incidents> {
    let mut conn = brain.db.conn().await?;
    let incidents = incidents::list(&mut conn, which.open, paging.below(), paging.limit()).await?;
    let before = paging.next(incidents.iter().map(|incident| incident.id));
    Ok(Json(Incidents { watchdog: incidents::presence(&mut conn).await?, incidents, before }))
}

pub async fn why(State(brain): App, Person(caller): Person, Id(id): Id<ObjectId>) -> Answer<Why> {
    let caller = caller.at(&brain, id).await?;
    Ok(Json(why::why(&mut *brain.db.snapshot().await?, &caller.viewer(), id).await?))
}
