//! GitHub, with Gitea and Forgejo as a dialect of it.
//!
//! Only what somebody wrote is taken from a webhook. Any other delivery is a reason to read the present state, with
//! the code that polling uses, so that order and road make no difference.

mod access;
mod api;
mod auth;
mod ci;
mod complete;
mod context;
mod editor;
mod images;
mod logs;
pub mod manifest;
mod markdown;
mod poll;
mod propose;
mod review;
mod revisions;
mod said;
mod sync;
mod webhook;
mod wire;
mod write;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use anyhow::{Context, bail};
use api::Api;
use auth::Credential;
use axum::http::HeaderMap;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::{sync::Notify, time::Instant};
use url::Url;
use wire::{Message, Repository};

use super::{
    Built, Call, Channel, Completion, Event, Fault, Hooked, Kind, Outgoing, Port, Settings, Source,
    forge::{Forge, Look, parse_key, thread_key},
};
use crate::{
    states::Purpose,
    store::{
        Conn, machines, pulls,
        triggers::{self, Trigger},
    },
};

pub const KIND: Kind = Kind { name: "github", channel: Channel::WriteUp, build };

pub const DEFAULT_API: &str = "https://api.github.com";
const DEFAULT_NAME: &str = "manyhands";

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    GitHub,
    Gitea,
}

struct GitHub {
    api: Api,
    web: Url,
    /// What the remote of each of its repositories starts with.
    remote_prefix: String,
    webhook_secret: Option<String>,
    handle: Option<String>,
    label: String,
    repos: Vec<String>,
    public_space: String,
    poll: Duration,
    me: OnceLock<Me>,
    /// Ends the poller's pause.
    nudge: Notify,
    /// Whether an account could write to a repository, and when that was asked.
    writers: Mutex<HashMap<(String, String), (bool, Instant)>>,
    /// Since when Gitea has called each commit unmergeable.
    unmergeable: Mutex<HashMap<String, Instant>>,
}

/// The agent's account.
#[derive(Clone, Serialize, Deserialize)]
struct Me {
    /// None until the service has said.
    login: Option<String>,
    /// What people write after `@`.
    handle: String,
}

/// The site that an API belongs to.
fn site_of(api: &Url) -> Url {
    let mut site = api.clone();
    let path = api.path().trim_end_matches('/');
    match (path.strip_suffix("/api/v3").or(path.strip_suffix("/api/v1")), api.host_str()) {
        (Some(root), _) => site.set_path(root),
        (None, Some(host)) => drop(site.set_host(Some(host.strip_prefix("api.").unwrap_or(host)))),
        (None, None) => {}
    }
    site
}

fn is_repository(path: &str) -> bool {
    let is_name = |name: &str| {
        !matches!(name, "" | "." | "..") && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
    };
    path.len() <= 150 && path.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name))
}

fn build(settings: &Settings) -> Built {
    let webhook_secret = settings.secret("webhook_secret")?;
    let credential = match (settings.secret("token")?, settings.text("app_id"), settings.secret("private_key")?) {
        (None, None, None) if webhook_secret.is_none() => return Ok(None),
        (None, None, None) => Credential::None,
        (Some(token), None, None) => Credential::Token(token),
        (None, Some(id), Some(pem)) => Credential::app(id, &pem)?,
        (Some(_), ..) => bail!("give it a token or an App, not both"),
        _ => bail!("an App needs both BRAIN_GITHUB_APP_ID and BRAIN_GITHUB_PRIVATE_KEY_FILE"),
    };
    let url = settings.url("api_url", DEFAULT_API)?;
    let dialect = if url.path().trim_end_matches('/').ends_with("/api/v1") { Dialect::Gitea } else { Dialect::GitHub };
    let web = settings.url("web_url", site_of(&url).as_str())?;
    let site = format!("{}{}", web.host_str().context("`web_url` has no host")?, web.path().trim_end_matches('/'));
    let repos: Vec<_> = settings.list("repos").iter().map(|path| path.to_lowercase()).collect();
    if let Some(wrong) = repos.iter().find(|path| !is_repository(path)) {
        bail!("`repos` holds `{wrong}`, which is not of the form owner/name");
    }
    let write_gap = settings.duration("write_gap", if dialect == Dialect::GitHub { "1s" } else { "1ms" })?;
    Ok(Some(Arc::new(GitHub {
        api: Api::new(settings.client(&url)?, url, dialect, credential, write_gap),
        web,
        remote_prefix: format!("{}/", site.to_lowercase()),
        webhook_secret,
        handle: settings.text("handle").map(|handle| handle.trim_start_matches('@').to_lowercase()),
        label: settings.text("label").unwrap_or(DEFAULT_NAME.into()).to_lowercase(),
        repos,
        public_space: settings.space("public_space", "public")?,
        poll: settings.duration("poll", "30s")?,
        me: OnceLock::new(),
        nudge: Notify::new(),
        writers: Mutex::default(),
        unmergeable: Mutex::default(),
    })))
}

impl GitHub {
    fn known_as(&self, login: Option<String>) -> Me {
        let own = login.as_deref().map_or(DEFAULT_NAME, |login| login.trim_end_matches("[bot]"));
        Me { handle: self.handle.as_deref().unwrap_or(own).into(), login }
    }

    async fn me(&self, port: &Port) -> Result<Me, Fault> {
        if let Some(me) = self.me.get() {
            return Ok(me.clone());
        }
        let login = self.api.login().await?;
        port.set_cursor("login", &login).await?;
        Ok(self.me.get_or_init(|| self.known_as(Some(login))).clone())
    }

    /// As far as it is known without asking the service.
    async fn me_offline(&self, port: &Port) -> Result<Me, Fault> {
        match self.me.get() {
            Some(me) => Ok(me.clone()),
            None => Ok(self.known_as(port.cursor("login").await?)),
        }
    }

    async fn paths(&self, port: &Port) -> Result<Vec<String>, Fault> {
        Ok(self.watched(&machines::remotes(&mut *port.brain.db.conn().await?).await?))
    }

    /// Whether it is among [`Self::paths`], without reading every machine.
    async fn follows(&self, port: &Port, path: &str) -> Result<bool, Fault> {
        let is_offered = async |conn: &mut Conn| machines::is_offered(conn, &self.remote(path)).await;
        Ok(self.repos.iter().any(|listed| listed == path) || port.brain.db.with(is_offered).await?)
    }

    fn remote(&self, path: &str) -> String {
        format!("{}{path}", self.remote_prefix)
    }

    /// A pull request can be commented on before its number is on record. Its description names its ticket, in whose
    /// space its thread belongs.
    async fn recognize(&self, port: &Port, me: &Me, repo: &Repository, pull: &Message) -> Result<(), Fault> {
        if let Some(ticket) = write::ticket_in(pull.body()).filter(|_| me.wrote(pull)) {
            let mut conn = port.brain.db.conn().await?;
            if let Some(space) = pulls::opening_in(&mut conn, ticket, port.name(), &repo.path()).await? {
                triggers::ensure_thread(&mut conn, space, port.name(), &thread_key(&repo.path(), pull.number)).await?;
            }
        }
        Ok(())
    }

    /// Stores an event in its repository's space or, on a pull request that a ticket has opened, in that ticket's.
    async fn receive(&self, port: &Port, repo: &Repository, mut event: Event) -> Result<Hooked, Fault> {
        if let (path, Some(number)) = parse_key(&event.thread) {
            event.space =
                port.brain.db.with(async |conn| pulls::space_of(conn, port.name(), path, number).await).await?;
        }
        self.receive_unowned(port, repo, event).await
    }

    /// The same without looking for a ticket's pull request, which an issue cannot be.
    async fn receive_unowned(&self, port: &Port, repo: &Repository, mut event: Event) -> Result<Hooked, Fault> {
        event.space = event.space.or(repo.is_public().then(|| self.public_space.clone()));
        event.remote = Some(self.remote(&repo.path()));
        Ok(port.receive(event).await?.map_or(Hooked::Answered(Value::Null), Hooked::Stored))
    }
}

impl Source for GitHub {
    fn check(&self) -> Call<'_, String> {
        Box::pin(async {
            let me = self.known_as(Some(self.api.login().await?));
            let hooks = if self.webhook_secret.is_some() { "webhooks and polling" } else { "polling alone" };
            Ok(format!("signed in as {}; answers to @{}; by {hooks}", me.login.unwrap_or_default(), me.handle))
        })
    }

    fn webhook<'a>(&'a self, port: &'a Port, headers: &'a HeaderMap, body: &'a Bytes) -> Call<'a, Hooked> {
        Box::pin(webhook::take(self, port, headers, body))
    }

    fn listen<'a>(&'a self, port: &'a Port) -> Call<'a, ()> {
        Box::pin(poll::run(self, port))
    }

    fn complete<'a>(&'a self, port: &'a Port, trigger: &'a Trigger, details: Value) -> Call<'a, Completion> {
        if details.is_array() {
            return Box::pin(access::standing(self, port, trigger));
        }
        Box::pin(async { complete::complete(self, port, trigger, serde_json::from_value(details)?).await })
    }

    fn acknowledge<'a>(&'a self, _: &'a Port, post: &'a Outgoing) -> Call<'a, ()> {
        Box::pin(write::react(self, post))
    }

    fn send<'a>(&'a self, port: &'a Port, post: &'a Outgoing) -> Call<'a, String> {
        match post.purpose {
            Purpose::PullRequest => Box::pin(propose::propose(self, port, post)),
            _ => Box::pin(write::send(self, port, post)),
        }
    }

    fn find<'a>(&'a self, port: &'a Port, post: &'a Outgoing) -> Call<'a, Option<String>> {
        match post.purpose {
            // Every try looks for the branch's pull request first.
            Purpose::PullRequest => Box::pin(async { Ok(None) }),
            _ => Box::pin(write::find(self, port, post)),
        }
    }

    fn forge(&self) -> Option<&dyn Forge> {
        Some(self)
    }
}

impl Forge for GitHub {
    fn repository<'a>(&self, remote: &'a str) -> Option<&'a str> {
        remote.strip_prefix(&self.remote_prefix).filter(|path| is_repository(path))
    }

    fn watched(&self, offered: &[String]) -> Vec<String> {
        let offered = offered.iter().filter_map(|remote| self.repository(remote)).map(String::from);
        Vec::from_iter(std::collections::BTreeSet::from_iter(offered.chain(self.repos.iter().cloned())))
    }

    fn check_repository<'a>(&'a self, path: &'a str) -> Call<'a, String> {
        Box::pin(async move {
            let repo = self.api.repo(path);
            let found: Repository = repo.get("").await?;
            repo.get::<Value>("/issues?per_page=1").await?;
            repo.get::<Value>("/pulls?per_page=1").await?;
            let unread = ci::unreadable(repo, &found).await?;
            if !unread.is_empty() {
                let fix = "give it the permissions in docs/github.md";
                return Err(Fault::Final(format!(
                    "it cannot read {}, so would miss their failures: {fix}",
                    unread.join(", ")
                )));
            }
            if self.api.dialect == Dialect::Gitea && found.permissions.is_some_and(|own| !own.admin) {
                return Err(access::needs_admin(path));
            }
            Ok(if found.is_public() { format!("public, in the space {}", self.public_space) } else { "private".into() })
        })
    }

    fn look<'a>(&'a self, path: &'a str, look: Look) -> Call<'a, String> {
        Box::pin(context::look(self.api.repo(path), look))
    }
}

#[test]
fn an_api_names_its_site() {
    for (api, site) in [
        ("https://api.github.com", "https://github.com/"),
        ("https://api.acme.ghe.com/", "https://acme.ghe.com/"),
        ("https://git.example.com/api/v3/", "https://git.example.com/"),
        ("http://example.com:3000/git/api/v1", "http://example.com:3000/git"),
    ] {
        assert_eq!(site_of(&api.parse().unwrap()).as_str(), site);
    }
}
