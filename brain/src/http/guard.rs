//! What every request passes: its rate, the room for large bodies, and the replica's own state.

use std::{sync::Arc, time::Instant};

use axum::{
    Router,
    body::{Body, HttpBody},
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use futures_util::TryStreamExt;
use tracing::Instrument;

use super::{
    App, Failure, address,
    caller::{SESSION_COOKIE, bearer, cookie},
};
use crate::{brain::Brain, limits::Rates, metrics};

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

fn over_rate(limit: &str, who: &str, rates: &Rates) -> Failure {
    metrics::refused(limit);
    let why = format!("{who} is over its limit of {} requests a second; slow down", rates.per_second);
    Failure(StatusCode::TOO_MANY_REQUESTS, why)
}

async fn admit(brain: &Brain, request: Request, next: Next) -> Result<Response, Failure> {
    let (limits, headers, path) = (&brain.limits, request.headers(), request.uri().path());
    if let Some(source) = path.strip_prefix("/triggers/").map(String::from) {
        if !limits.webhooks.has_room(source.as_bytes()) {
            return Err(over_rate("webhooks", "this source", &limits.webhooks));
        }
        // Only a signed one counts, so that nobody else can use a source's rate up.
        let response = within_room(brain, request, next).await?;
        if response.status().is_success() {
            limits.webhooks.admits(source.as_bytes());
        }
        return Ok(response);
    }
    let signs_in = path == "/api/sign-in" || path.starts_with("/sign-in/");
    if signs_in && address::of(&request).is_some_and(|address| !limits.sign_ins.admits(&address)) {
        return Err(over_rate("sign_ins", "signing in from this address", &limits.sign_ins));
    }
    let browser = cookie(headers, &brain.url, SESSION_COOKIE);
    if bearer(headers).into_iter().chain(browser).any(|token| !limits.tokens.admits(token.as_bytes())) {
        return Err(over_rate("rate", "this token", &limits.tokens));
    }
    within_room(brain, request, next).await
}

async fn within_room(brain: &Brain, request: Request, next: Next) -> Result<Response, Failure> {
    let size = request.body().size_hint();
    if size.lower() > LARGEST_BODY {
        metrics::refused("body");
        let why = format!("the body has {} bytes, and no route takes over {LARGEST_BODY} bytes", size.lower());
        return Err(Failure(StatusCode::PAYLOAD_TOO_LARGE, why));
    }
    if size.upper().is_some_and(|size| size <= SMALL_BODY as u64) {
        return Ok(next.run(request).await);
    }
    // The handler holds the bytes until it has answered, and so this holds their room.
    let member = Arc::new(brain.limits.bodies.join());
    let (reader, mut free) = (member.clone(), SMALL_BODY);
    let charge = move |chunk: &bytes::Bytes| {
        if chunk.len() > free {
            reader.take(chunk.len() - free);
        }
        free = free.saturating_sub(chunk.len());
    };
    let request = request.map(|body| Body::from_stream(body.into_data_stream().inspect_ok(charge)));
    let crowded = || Failure(StatusCode::SERVICE_UNAVAILABLE, "too many large bodies are arriving; try again".into());
    member.stays_for(next.run(request)).await.ok_or_else(crowded)
}
