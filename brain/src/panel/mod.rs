//! The panel. A page is a template over the answers of the API's own handlers, and its forms are sent to the API, so
//! the panel can do nothing that the API cannot.

mod chart;
mod diff;
mod page;
mod settings;
mod show;
mod sign_in;
mod work;

use std::sync::{Arc, LazyLock};

use axum::{
    Router,
    http::header,
    routing::{MethodRouter, get, post},
};
pub use page::missing;
use sha2::{Digest, Sha256};

use crate::brain::Brain;

const STYLE: &str =
    concat!(include_str!("assets/base.css"), include_str!("assets/frame.css"), include_str!("assets/parts.css"));
const SCRIPT: &str = include_str!("assets/panel.js");
const ICON: &str = include_str!("assets/icon.svg");

/// It goes in the assets' URLs, so that browsers can keep them.
fn assets_version() -> &'static str {
    static VERSION: LazyLock<String> =
        LazyLock::new(|| hex::encode(&Sha256::digest([STYLE, SCRIPT, ICON].concat())[..6]));
    &VERSION
}

fn asset(media_type: &'static str, body: &'static str) -> MethodRouter<Arc<Brain>> {
    get(async move || ([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, "max-age=86400")], body))
}

pub fn routes() -> Router<Arc<Brain>> {
    Router::new()
        .route("/", get(work::overview))
        .route("/tickets", get(work::tickets))
        .route("/tickets/{id}", get(work::ticket))
        .route("/objects/{id}", get(work::object))
        .route("/search", get(work::search))
        .route("/usage", get(work::usage))
        .route("/eval", get(settings::eval))
        .route("/eval/try", post(settings::trial))
        .route("/machines", get(settings::machines))
        .route("/sources", get(settings::sources))
        .route("/texts/{name}", get(settings::text).post(settings::check))
        .route("/memory", get(settings::memory))
        .route("/schedules", get(settings::schedules))
        .route("/people", get(settings::people))
        .route("/audit", get(settings::audit))
        .route("/sign-in", get(sign_in::choose))
        .route("/sign-in/{provider}", get(sign_in::start))
        .route("/sign-in/{provider}/callback", get(sign_in::finish))
        .route("/assets/panel.css", asset("text/css; charset=utf-8", STYLE))
        .route("/assets/panel.js", asset("text/javascript; charset=utf-8", SCRIPT))
        .route("/assets/icon.svg", asset("image/svg+xml", ICON))
}
