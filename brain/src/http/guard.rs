//! What every request passes: the rate of its token, the room for large bodies, and the replica's own state.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use axum::{
    Router,
    body::{Body, HttpBody},
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use tokio::sync::OwnedSemaphorePermit;
use tracing::Instrument;

use super::{App, Failure};
use crate::{brain::Brain, metrics};

/// No route takes more.
const LARGEST_BODY: u64 = 5 << 20;
/// This much of a body needs no room, so that large ones cannot crowd out ordinary ones.
const SMALL_BODY: usize = 64 << 10;

pub fn around(routes: Router, brain: Arc<Brain>) -> Router {
    routes.layer(middleware::from_fn_with_state(brain, guard))
}

async fn guard(State(brain): App, request: Request, next: Next) -> Response {
    let (began, _answering) = (Instant::now(), brain.life.answering());
    // Further on, a path may hold anything that a caller likes.
    let route = request.uri().path().trim_start_matches("/api").split('/').nth(1).unwrap_or_default();
    let route = &route[..route.floor_char_boundary(20)];
    let span = tracing::info_span!("request", method = %request.method(), route);
    let mut response = tokio::select! {
        biased;
        response = admit(&brain, request, next).instrument(span) => response.into_response(),
        () = brain.db.stalled() => Failure::from(sqlx::Error::PoolTimedOut).into_response(),
    };
    if matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        response.headers_mut().entry(header::RETRY_AFTER).or_insert(HeaderValue::from(1));
    }
    if brain.life.is_draining() && response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    metrics::request(response.status().as_u16(), began);
    response
}

async fn admit(brain: &Brain, request: Request, next: Next) -> Result<Response, Failure> {
    let refuse = |limit, status, why: String| {
        metrics::refused(limit);
        Err(Failure(status, why))
    };
    let (headers, rates) = (request.headers(), &brain.limits.rates);
    // The last word is the token, however the scheme before it is spelled.
    let credential = headers.get(header::AUTHORIZATION).or(headers.get(header::COOKIE));
    let token = credential.and_then(|value| value.as_bytes().rsplit(u8::is_ascii_whitespace).next());
    if token.is_some_and(|token| !rates.admits(token)) {
        let why = format!("this token is over its limit of {} requests a second; slow down", rates.per_second);
        return refuse("rate", StatusCode::TOO_MANY_REQUESTS, why);
    }
    let size = request.body().size_hint();
    if size.lower() > LARGEST_BODY {
        let why = format!("the body has {} bytes, and no route takes over {LARGEST_BODY} bytes", size.lower());
        return refuse("body", StatusCode::PAYLOAD_TOO_LARGE, why);
    }
    if size.upper().is_some_and(|size| size <= SMALL_BODY as u64) {
        return Ok(next.run(request).await);
    }

    // None once there was no room. The handler holds the bytes until it has answered, and so this holds the permits.
    let held = Arc::new(Mutex::new(Some(Vec::<OwnedSemaphorePermit>::new())));
    let (room, holding, mut free) = (brain.limits.bodies.clone(), held.clone(), SMALL_BODY);
    let charge = move |chunk: Result<bytes::Bytes, axum::Error>| {
        let (chunk, mut held) = (chunk?, holding.lock().expect("not poisoned"));
        let charged = chunk.len().saturating_sub(free);
        free = free.saturating_sub(chunk.len());
        let permit = room.clone().try_acquire_many_owned(charged as u32).inspect_err(|_| *held = None);
        match (permit.map_err(axum::Error::new)?, held.as_mut()) {
            (permit, Some(held)) if held.is_empty() => held.push(permit),
            (permit, Some(held)) => held[0].merge(permit),
            (_, None) => {}
        }
        Ok::<_, axum::Error>(chunk)
    };
    let response = next.run(request.map(|body| Body::from_stream(body.into_data_stream().map(charge)))).await;
    if held.lock().expect("not poisoned").is_none() {
        return refuse(
            "bodies",
            StatusCode::SERVICE_UNAVAILABLE,
            "too many large bodies are arriving; try again".into(),
        );
    }
    Ok(response)
}
