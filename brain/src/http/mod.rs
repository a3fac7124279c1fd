//! The JSON API and the hands' socket.

mod address;
pub mod admin;
pub mod caller;
mod events;
pub mod extract;
pub mod guard;
pub mod keeping;
pub mod listener;
mod openapi;
mod operations;
pub mod overview;
pub mod people;
pub mod policy;
pub mod sources;
pub mod texts;
pub mod tickets;
pub mod work;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, HeaderValue, StatusCode, Uri},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use manyhands_protocol::LINK_PATH;
use openapi::Api;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{brain::Brain, error::Error, panel, source::http::header};

pub type App = State<Arc<Brain>>;
type Answer<T> = Result<Json<T>, Failure>;

#[rustfmt::skip]
fn api() -> Api {
    Api::new()
        .route("POST /api/triggers", "Say something to the agent", work::receive)
        .route("GET /api/triggers/{id}/progress", "What is being done about a message", work::progress)
        .route("GET /api/objects/{id}", "Any object, with the ids of its neighbours", work::object)
        .route("GET /api/search", "Find tickets, messages and memories by their words", overview::search)
        .route("GET /api/overview", "What waits for the caller, what is wrong, and what runs", overview::overview)
        .route("GET /api/events", "Server-sent events for the space", events::events)
        .route("GET /api/usage", "Results and spending by day, person and repository", overview::usage)
        .route("GET /api/tickets", "List tickets", tickets::list)
        .route("GET /api/tickets/{id}/timeline", "What a ticket has heard, said and pushed", tickets::timeline)
        .route("GET /api/tickets/{id}/activity", "What a ticket is doing, and its commands' output", tickets::activity)
        .route("GET /api/tickets/{id}/diff", "A ticket's branch, as delivered and as it stands", tickets::diff)
        .route("POST /api/tickets/{id}/messages", "Steer a ticket, or answer its question", tickets::tell)
        .route("POST /api/tickets/{id}/stop", "Stop a ticket for good", tickets::stop)
        .route("POST /api/tickets/{id}/continue", "Go on with a parked ticket", tickets::go_on)
        .route("POST /api/tickets/{id}/retry", "Try again what was blocked, dropped or stopped", tickets::retry)
        .route("POST /api/tickets/{id}/dismiss", "Take an ended ticket off the Overview", tickets::dismiss)
        .route("POST /api/tickets/{id}/move", "Continue a ticket on another machine", tickets::move_ticket)
        .route("GET /api/why/{id}", "Why something stands as it does, with the evidence", operations::why)
        .route("GET /api/incidents", "What the Watchdog has found and done", operations::incidents)
        .route("GET /api/decisions", "List triggers with their Decisions", policy::decisions)
        .route("PUT /api/decisions/{id}/label", "Mark a Decision as right or wrong", policy::label)
        .route("POST /api/decisions/{id}/run", "Open the ticket that a rule would have opened", policy::run)
        .route("GET /api/rules", "Each rule's counts and precision", policy::rules)
        .route("GET /api/policy", "The Policy", texts::show_policy)
        .route("PUT /api/policy", "Put a Policy in force", texts::apply_policy)
        .route("POST /api/policy/try", "Try a draft Policy on past triggers", policy::replay)
        .route("GET /api/texts/{name}", "The Policy or a team prompt", texts::show)
        .route("PUT /api/texts/{name}", "Put a text in force as its next version", texts::apply)
        .route("POST /api/texts/{name}/check", "Validate a draft, and compare it", texts::check)
        .route("GET /api/texts/{name}/history", "A text's versions, each with its diff", texts::history)
        .route("GET /api/me", "Who the caller is", people::me)
        .route("POST /api/me/sign-in-link", "A one-time link for the caller", people::own_link)
        .route("POST /api/sign-in", "Trade a link's code for a cookie", people::sign_in)
        .route("DELETE /api/sign-in", "Sign this browser out", people::sign_out)
        .route("GET /api/people", "List people", people::list)
        .route("POST /api/people", "Add a person, or change their role", people::add)
        .route("DELETE /api/people/{name}", "Remove a person, with all that acts for them", people::remove)
        .route("PUT /api/people/{name}/accounts", "Link an account to a person", people::link)
        .route("POST /api/people/{name}/sign-in-link", "A one-time link for a person", people::link_for)
        .route("GET /api/audit", "Who changed or approved what", people::audit)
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
        .route("/readyz", get(operations::ready))
        .route("/metrics", get(operations::metrics))
        .route(LINK_PATH, get(operations::accept_hand))
        .route("/triggers/{source}", post(sources::webhook))
        .merge(panel::routes())
        .fallback(unknown)
        .method_not_allowed_fallback(async || {
            Failure(StatusCode::METHOD_NOT_ALLOWED, "this route takes other methods".into())
        })
        .layer(map_response(with_safety_headers))
        .with_state(brain)
}

async fn unknown(uri: Uri, headers: HeaderMap) -> Response {
    let wants_page = header(&headers, "accept").is_some_and(|types| types.contains("text/html"));
    if wants_page && !uri.path().starts_with("/api/") {
        return panel::missing();
    }
    Failure(StatusCode::NOT_FOUND, "there is no such route".into()).into_response()
}

/// Nothing inline runs, nothing loads from elsewhere, and no other site can frame a page or read an answer.
async fn with_safety_headers(mut response: Response) -> Response {
    const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
        form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cache-control", "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Changed<T> {
    id: T,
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
            Error::Store(_) if error.is_outage() => {
                hidden(StatusCode::SERVICE_UNAVAILABLE, "the database is not answering; try again")
            }
            _ => hidden(StatusCode::INTERNAL_SERVER_ERROR, "the brain failed; its log says why"),
        }
    }
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        Error::Store(error).into()
    }
}
