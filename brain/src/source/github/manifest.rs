//! Making a GitHub App in a few clicks: a page on loopback sends the manifest, and gets the App's credentials back.

use std::{path::Path, sync::Arc};

use anyhow::{Context, ensure};
use axum::{
    Router,
    extract::{Query, State},
    http::StatusCode,
    response::{Html, IntoResponse, Redirect, Response},
    routing::get,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc};
use url::Url;

use super::{api::encode, site_of};
use crate::{net, source::http};

pub struct Wanted {
    pub api: Url,
    pub organization: Option<String>,
    pub name: String,
    /// Where GitHub can reach the brain. Without it the App has no webhook.
    pub public_url: Option<Url>,
}

#[derive(Deserialize)]
pub struct Created {
    pub id: i64,
    pub slug: String,
    pub html_url: String,
    pub pem: String,
    pub webhook_secret: Option<String>,
}

/// It cannot write to a repository's contents, so it can neither push nor merge.
fn manifest(wanted: &Wanted, redirect: &str) -> Value {
    let home = wanted.public_url.clone().unwrap_or_else(|| site_of(&wanted.api));
    let mut manifest = json!({
        "name": wanted.name,
        "url": home,
        "redirect_url": redirect,
        "public": false,
        "default_permissions": {
            "issues": "write", "pull_requests": "write",
            "actions": "read", "checks": "read", "contents": "read", "metadata": "read", "statuses": "read",
        },
    });
    if let Some(url) = &wanted.public_url {
        manifest["hook_attributes"] = json!({"url": format!("{}/triggers/github", url.as_str().trim_end_matches('/'))});
        manifest["default_events"] = json!([
            "issues",
            "issue_comment",
            "pull_request",
            "pull_request_review",
            "pull_request_review_comment",
            "check_run",
            "workflow_run",
            "status",
        ]);
    }
    manifest
}

fn page(wanted: &Wanted, redirect: &str, state: &str) -> String {
    let escape = |text: &str| text.replace('&', "&amp;").replace('"', "&quot;").replace('<', "&lt;");
    let owner = wanted.organization.as_deref().map(|name| format!("/organizations/{}", encode(name)));
    let site = site_of(&wanted.api);
    let action =
        format!("{}{}/settings/apps/new?state={state}", site.as_str().trim_end_matches('/'), owner.unwrap_or_default());
    format!(
        "<!doctype html><meta charset=utf-8><title>Connect GitHub</title><form method=post action=\"{}\">\
         <input type=hidden name=manifest value=\"{}\"><button>Create the App on GitHub</button></form>",
        escape(&action),
        escape(&manifest(wanted, redirect).to_string())
    )
}

type Keep = dyn Fn(&Created) -> anyhow::Result<()> + Send + Sync;

struct Flow {
    state: String,
    api: Url,
    client: reqwest::Client,
    keep: Box<Keep>,
    done: mpsc::Sender<anyhow::Result<Created>>,
}

#[derive(Deserialize)]
struct Return {
    code: String,
    state: String,
}

async fn convert(flow: &Flow, code: &str) -> anyhow::Result<Created> {
    let url = format!("{}/app-manifests/{}/conversions", flow.api.as_str().trim_end_matches('/'), encode(code));
    let response = flow.client.post(url).header("accept", "application/vnd.github+json").send().await?;
    ensure!(
        response.status().is_success(),
        "GitHub answered {}; the code lasts an hour, so start again",
        response.status()
    );
    let created = http::json(response).await?;
    (flow.keep)(&created).map(|()| created)
}

async fn returned(State(flow): State<Arc<Flow>>, Query(back): Query<Return>) -> Response {
    if back.state != flow.state {
        return (StatusCode::BAD_REQUEST, "This is not the answer to the request that was made here.").into_response();
    }
    let created = convert(&flow, &back.code).await;
    let response = match &created {
        Ok(app) => Redirect::to(&format!("{}/installations/new", app.html_url)).into_response(),
        Err(_) => (StatusCode::BAD_GATEWAY, "That did not work. The terminal says why.").into_response(),
    };
    flow.done.send(created).await.ok();
    response
}

/// `announce` gets the address to open, and `keep` the credentials, which GitHub gives only once.
pub async fn create(
    wanted: Wanted,
    ca_file: Option<&Path>,
    announce: impl FnOnce(&str),
    keep: impl Fn(&Created) -> anyhow::Result<()> + Send + Sync + 'static,
) -> anyhow::Result<Created> {
    let listener = TcpListener::bind("127.0.0.1:0").await.context("cannot listen on loopback")?;
    let (here, state) = (listener.local_addr()?, hex::encode(manyhands_protocol::random_bytes::<16>()));
    let page = Html(page(&wanted, &format!("http://{here}/created"), &state));
    let (done, mut outcome) = mpsc::channel(1);
    announce(&format!("http://{here}/{state}"));
    let routes = Router::new().route(&format!("/{state}"), get(async || page)).route("/created", get(returned));
    let flow = Flow { state, client: net::client(&wanted.api, ca_file)?, api: wanted.api, keep: Box::new(keep), done };
    let (result, mut created) = mpsc::channel(1);
    let ended = async move { drop(result.send(outcome.recv().await).await) };
    axum::serve(listener, routes.with_state(Arc::new(flow))).with_graceful_shutdown(ended).await?;
    created.recv().await.flatten().context("the page was closed")?
}
