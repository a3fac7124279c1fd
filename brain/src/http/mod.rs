//! The JSON API and the hands' socket.

mod admin;
mod extract;
mod keeping;
pub mod listener;
mod policy;
mod sources;
mod work;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{State, WebSocketUpgrade},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{delete, get, post, put},
};
use manyhands_protocol::{LINK_PATH, limits};
use serde_json::{Value, json};

use crate::{brain::Brain, error::Error, link, store};

type App = State<Arc<Brain>>;
type Answer = Result<Json<Value>, Failure>;

pub fn routes(brain: Arc<Brain>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route(LINK_PATH, get(accept_hand))
        .route("/api/triggers", post(work::receive))
        .route("/api/triggers/{id}/progress", get(work::progress))
        .route("/api/objects/{id}", get(work::object))
        .route("/api/tickets", get(work::tickets))
        .route("/api/tickets/{id}/stop", post(work::stop))
        .route("/api/decisions", get(policy::decisions))
        .route("/api/decisions/{id}/label", put(policy::label))
        .route("/api/rules", get(policy::rules))
        .route("/api/policy", get(policy::show).put(policy::apply))
        .route("/api/policy/try", post(policy::replay))
        .route("/api/memories", get(keeping::memories).post(keeping::remember))
        .route("/api/memories/{id}", put(keeping::edit).delete(keeping::forget))
        .route("/api/schedules", get(keeping::schedules))
        .route("/api/schedules/{id}", delete(keeping::cancel))
        .route("/api/machines", get(admin::machines))
        .route("/api/machines/approve", post(admin::approve))
        .route("/api/machines/revoke", post(admin::revoke))
        .route("/api/spaces", get(admin::spaces).post(admin::create_space))
        .route("/triggers/{source}", post(sources::webhook))
        .route("/api/sources", get(sources::health))
        .route("/api/posts/failed", get(sources::failed_posts))
        .route("/api/posts/{id}/retry", post(sources::retry_post))
        .route("/api/pause", put(admin::pause))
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

/// Sent as `{"error": "…"}`.
pub struct Failure(StatusCode, String);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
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
