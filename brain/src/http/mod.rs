//! The JSON API and the hands' socket.

mod admin;
mod extract;
mod keeping;
pub mod listener;
mod openapi;
mod policy;
mod sources;
mod work;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{State, WebSocketUpgrade},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use manyhands_protocol::{LINK_PATH, limits};
use openapi::Api;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::{brain::Brain, error::Error, link, store};

pub type App = State<Arc<Brain>>;
type Answer<T = Value> = Result<Json<T>, Failure>;

#[rustfmt::skip]
fn api() -> Api {
    Api::new()
        .route("POST /api/triggers", "Say something to the agent", work::receive)
        .route("GET /api/triggers/{id}/progress", "What is being done about a message", work::progress)
        .route("GET /api/objects/{id}", "Any object, with the ids of its neighbours", work::object)
        .route("GET /api/tickets", "List tickets", work::tickets)
        .route("POST /api/tickets/{id}/stop", "Stop a ticket for good", work::stop)
        .route("GET /api/decisions", "List triggers with their Decisions", policy::decisions)
        .route("PUT /api/decisions/{id}/label", "Mark a Decision as right or wrong", policy::label)
        .route("GET /api/rules", "Each rule's counts and precision", policy::rules)
        .route("GET /api/policy", "The Policy", policy::show)
        .route("PUT /api/policy", "Put a Policy in force", policy::apply)
        .route("POST /api/policy/try", "Try a draft Policy on past triggers", policy::replay)
        .route("GET /api/memories", "List memories", keeping::memories)
        .route("POST /api/memories", "Keep a memory", keeping::remember)
        .route("PUT /api/memories/{id}", "Replace a memory's text", keeping::edit)
        .route("DELETE /api/memories/{id}", "Delete a memory", keeping::forget)
        .route("GET /api/schedules", "List schedules", keeping::schedules)
        .route("DELETE /api/schedules/{id}", "Cancel a schedule", keeping::cancel)
        .route("GET /api/machines", "List machines", admin::machines)
        .route("POST /api/machines/approve", "Let a machine work", admin::approve)
        .route("POST /api/machines/revoke", "Shut a machine out for good", admin::revoke)
        .route("GET /api/spaces", "List spaces", admin::spaces)
        .route("POST /api/spaces", "Make a space", admin::create_space)
        .route("PUT /api/pause", "Stop or resume all model calls", admin::pause)
        .route("GET /api/sources", "Each source's health", sources::health)
        .route("GET /api/posts/failed", "List posts that could not be sent", sources::failed_posts)
        .route("POST /api/posts/{id}/retry", "Send a failed post again", sources::retry_post)
}

pub fn routes(brain: Arc<Brain>) -> Router {
    api()
        .finish()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route(LINK_PATH, get(accept_hand))
        .route("/triggers/{source}", post(sources::webhook))
        .fallback(async || Failure(StatusCode::NOT_FOUND, "there is no such route".into()))
        .method_not_allowed_fallback(async || {
            Failure(StatusCode::METHOD_NOT_ALLOWED, "this route takes other methods".into())
        })
        .with_state(brain)
}

async fn ready(State(brain): App) -> Result<&'static str, Failure> {
    store::now(&mut *brain.db.conn().await?).await?;
    Ok("ok\n")
}

async fn accept_hand(State(brain): App, upgrade: WebSocketUpgrade) -> Response {
    // The default buffer of 128 KiB would be most of what an idle hand costs.
    let upgrade =
        upgrade.read_buffer_size(8 << 10).max_message_size(limits::FRAME_BYTES).max_frame_size(limits::FRAME_BYTES);
    upgrade.on_upgrade(|socket| link::connection::serve(brain, socket))
}

/// An answer with status 202.
pub struct Accepted<T>(T);

impl<T: Serialize> IntoResponse for Accepted<T> {
    fn into_response(self) -> Response {
        (StatusCode::ACCEPTED, Json(self.0)).into_response()
    }
}

/// Sent as a [`Problem`].
pub struct Failure(pub StatusCode, pub String);

/// The shape of every error.
#[derive(Serialize, JsonSchema)]
struct Problem {
    error: String,
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(Problem { error: self.1 })).into_response()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let hidden = |status, text: &str| {
            tracing::error!("a request failed: {error}");
            Self(status, text.into())
        };
        match &error {
            Error::Refused(why) => Self(StatusCode::BAD_REQUEST, why.clone()),
            Error::Forbidden(why) => Self(StatusCode::FORBIDDEN, why.clone()),
            Error::NotFound(why) => Self(StatusCode::NOT_FOUND, why.clone()),
            Error::Store(_) => hidden(StatusCode::SERVICE_UNAVAILABLE, "the database is not answering; try again"),
            _ => hidden(StatusCode::INTERNAL_SERVER_ERROR, "the brain failed; its log says why"),
        }
    }
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        Error::Store(error).into()
    }
}
