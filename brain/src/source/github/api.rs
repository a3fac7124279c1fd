//! The REST client: conditional requests, paging, pacing, and what each refusal means.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use bytes::Bytes;
use chrono::{DateTime, SecondsFormat, Utc};
use reqwest::{Client, Method, Response, header::HeaderMap};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;
use url::Url;

use super::{Dialect, auth::Credential};
use crate::{
    source::{
        Fault, Limits,
        http::{self, header, seconds},
    },
    store::Time,
    text,
};

const JSON: &str = "application/vnd.github+json";
const MAX_BODY_BYTES: usize = 16 << 20;
const CACHE_BYTES: usize = 32 << 20;
const MAX_PAGES: usize = 30;
const MAX_REDIRECTS: usize = 3;
const DEADLINE: Duration = Duration::from_secs(30);
/// After this many refusals of a credential in a row it is left alone for a while, since more could lock the account.
const MAX_REFUSALS: u32 = 5;
const REFUSAL_PAUSE: Duration = Duration::from_secs(300);

/// By URL and media type, an answer with its ETag.
type Cache = HashMap<(Url, &'static str), (String, Reply)>;

pub struct Api {
    pub http: Client,
    pub base: Url,
    pub dialect: Dialect,
    pub(super) credential: Credential,
    write_gap: Duration,
    limits: Limits,
    refusals: Mutex<HashMap<String, (u32, Instant)>>,
    /// A request that is answered from here costs no quota.
    cache: Mutex<Cache>,
}

pub struct Request {
    method: Method,
    url: Url,
    accept: &'static str,
    body: Option<Value>,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, accept: JSON, body: None }
    }
}

#[derive(Clone)]
pub struct Reply {
    pub status: u16,
    pub body: Bytes,
    next: Option<String>,
    /// Where a download is, if on another server.
    pub location: Option<Url>,
    /// Names the request, and the permission that it needs.
    about: String,
}

impl Reply {
    pub fn message(&self) -> String {
        let body: Value = text::parse_json(&self.body).unwrap_or_default();
        let details = body["errors"].as_array().into_iter().flatten().map(|error| &error["message"]);
        Vec::from_iter([&body["message"]].into_iter().chain(details).filter_map(Value::as_str)).join("; ")
    }

    pub fn ok(self) -> Result<Self, Fault> {
        let hint = match self.status {
            200..400 => return Ok(self),
            403 | 404 => ". Check that the agent has access to the repository, with the permissions in docs/github.md",
            _ => "",
        };
        Err(Fault::Final(format!("{} was answered with {} {}{hint}", self.about, self.status, self.message())))
    }

    pub fn json<T: DeserializeOwned>(self) -> Result<T, Fault> {
        Ok(text::parse_json(&self.ok()?.body)?)
    }
}

/// How long the service wants to be left alone, if this refusal is a rate limit.
fn limit(headers: &HeaderMap, reply: &Reply) -> Option<Duration> {
    let spent = || {
        let reset =
            seconds(headers, "x-ratelimit-reset").filter(|_| header(headers, "x-ratelimit-remaining") == Some("0"))?;
        // The reset is a time on the service's clock.
        let now = header(headers, "date").and_then(|date| DateTime::parse_from_rfc2822(date).ok());
        Some(reset.saturating_sub(Duration::from_secs(now.map_or(Utc::now(), Into::into).timestamp() as u64)))
    };
    let unnamed = || reply.status == 429 || reply.message().to_lowercase().contains("rate limit");
    matches!(reply.status, 403 | 429)
        .then(|| seconds(headers, "retry-after").or_else(spent).or(unnamed().then_some(Duration::from_secs(60))))?
}

impl Api {
    pub fn new(http: Client, base: Url, dialect: Dialect, credential: Credential, write_gap: Duration) -> Self {
        let (limits, refusals, cache) = Default::default();
        Self { http, base, dialect, credential, write_gap, limits, refusals, cache }
    }

    pub fn url(&self, route: &str) -> Result<Url, Fault> {
        let url = format!("{}{route}", self.base.as_str().trim_end_matches('/'));
        url.parse().map_err(|error| Fault::Final(format!("`{route}` is not a path: {error}")))
    }

    pub fn repo<'a>(&'a self, path: &'a str) -> Repo<'a> {
        Repo { api: self, path, accept: JSON }
    }

    /// A call about the repository at `path`. A refusal of the request itself is a reply, not a fault.
    pub async fn call(&self, path: &str, request: Request) -> Result<Reply, Fault> {
        let mut reply = self.exchange(self.scope(path), &self.token(path).await?, &request).await;
        if matches!(&reply, Err(Fault::Passing(why)) if *why == self.refused()) && self.forget_token(path).await {
            reply = self.exchange(self.scope(path), &self.token(path).await?, &request).await;
        }
        reply
    }

    fn refused(&self) -> String {
        let fix = match self.credential {
            Credential::App(_) => "check BRAIN_GITHUB_APP_ID, the App's private key and this machine's clock",
            _ => "the token has expired or was revoked; set BRAIN_GITHUB_TOKEN to a new one",
        };
        format!("{} refuses the credential: {fix}", self.base)
    }

    pub(super) async fn exchange(&self, scope: &str, token: &str, request: &Request) -> Result<Reply, Fault> {
        let refusals = self.refusals.lock().expect("not poisoned").get(scope).copied();
        if refusals.is_some_and(|(count, last)| count >= MAX_REFUSALS && last.elapsed() < REFUSAL_PAUSE) {
            return Err(Fault::Passing(format!("{}. It is tried every five minutes", self.refused())));
        }
        self.limits.check(scope)?;
        let is_read = request.method == Method::GET;
        let gap = if is_read { self.write_gap / 10 } else { self.write_gap };
        self.limits.pace(&format!("{scope} {is_read}"), gap).await;
        self.limits.check(scope)?;

        let key = (request.url.clone(), request.accept);
        let cached = self.cache.lock().expect("not poisoned").get(&key).filter(|_| is_read).cloned();
        let (response, location) = self.follow(token, request, cached.as_ref().map(|(etag, _)| &**etag)).await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let needs = header(&headers, "x-accepted-github-permissions").map(|needs| format!(", which needs {needs},"));
        let about = format!("{} {}{}", request.method, request.url.path(), needs.unwrap_or_default());
        let body = http::body(response, MAX_BODY_BYTES).await?;
        let body = body.ok_or_else(|| Fault::Final(format!("the answer to {about} is over {MAX_BODY_BYTES} bytes")))?;
        let next = header(&headers, "link").into_iter().flat_map(|links| links.split('<')).find_map(|link| {
            link.split_once('>').filter(|(_, relation)| relation.contains("rel=\"next\"")).map(|(url, _)| url.into())
        });
        let reply = Reply { status, body: body.into(), next, location, about };

        let mut refusals = self.refusals.lock().expect("not poisoned");
        let earlier = refusals.remove(scope).map_or(0, |(count, _)| count);
        match (status, cached) {
            (401, _) => {
                refusals.insert(scope.into(), (earlier + 1, Instant::now()));
                Err(Fault::Passing(self.refused()))
            }
            (304, Some((_, cached))) => Ok(cached),
            (408 | 500.., _) => Err(Fault::Passing(format!("{} was answered with {status}", reply.about))),
            _ if let Some(time) = limit(&headers, &reply) => Err(self.limits.close(scope, time)),
            _ => {
                if let Some(etag) = header(&headers, "etag").filter(|_| is_read && status == 200) {
                    let mut cache = self.cache.lock().expect("not poisoned");
                    if cache.values().map(|(_, reply)| reply.body.len() + 512).sum::<usize>() > CACHE_BYTES {
                        cache.clear();
                    }
                    cache.insert(key, (etag.into(), reply.clone()));
                }
                Ok(reply)
            }
        }
    }

    /// Follows redirects within the API, as after a repository is renamed. The token goes nowhere else.
    async fn follow(
        &self,
        token: &str,
        request: &Request,
        etag: Option<&str>,
    ) -> Result<(Response, Option<Url>), Fault> {
        let mut url = request.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut builder = self
                .http
                .request(request.method.clone(), url.clone())
                .timeout(DEADLINE)
                .bearer_auth(token)
                .header("accept", request.accept)
                .header("x-github-api-version", "2022-11-28");
            if let Some(etag) = etag {
                builder = builder.header("if-none-match", etag);
            }
            if let Some(body) = &request.body {
                builder = builder.json(body);
            }
            let response = builder.send().await?;
            match http::redirect(&response) {
                Some(next) if next.origin() == self.base.origin() && response.status() != 302 => url = next,
                elsewhere => return Ok((response, elsewhere)),
            }
        }
        Err(Fault::Final(format!("{} is redirected too often", request.url.path())))
    }
}

/// Calls whose routes start at one repository.
#[derive(Clone, Copy)]
pub struct Repo<'a> {
    pub api: &'a Api,
    pub path: &'a str,
    accept: &'static str,
}

impl Repo<'_> {
    pub fn is_gitea(self) -> bool {
        self.api.dialect == Dialect::Gitea
    }

    pub fn accepting(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    /// Bodies come as HTML too, in which private images have signed addresses.
    pub fn with_html(self) -> Self {
        self.accepting("application/vnd.github.full+json")
    }

    pub async fn request(self, method: Method, route: &str, body: Option<Value>) -> Result<Reply, Fault> {
        let url = self.api.url(&format!("/repos/{}{route}", self.path))?;
        self.api.call(self.path, Request { method, url, accept: self.accept, body }).await
    }

    pub async fn get<T: DeserializeOwned>(self, route: &str) -> Result<T, Fault> {
        self.request(Method::GET, route, None).await?.json()
    }

    pub async fn post<T: DeserializeOwned>(self, route: &str, body: Value) -> Result<T, Fault> {
        self.request(Method::POST, route, Some(body)).await?.json()
    }

    pub async fn list<T: DeserializeOwned>(self, route: &str) -> Result<Vec<T>, Fault> {
        self.list_under(route, "").await
    }

    /// Every page of the list that a JSON pointer finds in each answer.
    pub async fn list_under<T: DeserializeOwned>(self, route: &str, pointer: &str) -> Result<Vec<T>, Fault> {
        let mut url = self.api.url(&format!("/repos/{}{route}", self.path))?;
        let (name, size) = if self.is_gitea() { ("limit", "50") } else { ("per_page", "100") };
        url.query_pairs_mut().append_pair(name, size);
        let is_paged = !self.is_gitea() || !route.contains("/comments") || route.starts_with("/issues/comments");
        let mut items = Vec::new();
        for page in 2..2 + MAX_PAGES {
            let request = Request { accept: self.accept, ..Request::new(Method::GET, url.clone()) };
            let mut reply = self.api.call(self.path, request).await?;
            let next = reply.next.take().and_then(|next| Url::parse(&next).ok());
            let found = reply.json::<Value>()?.pointer_mut(pointer).map(Value::take).unwrap_or_default();
            let found: Vec<T> = serde_json::from_value::<Option<_>>(found)?.unwrap_or_default();
            let is_full = found.len().to_string() == size;
            items.extend(found);
            match next {
                // Only its query is taken, so that a link cannot lead the token elsewhere.
                Some(next) => url.set_query(next.query()),
                // Gitea pages some lists without saying so, and a full page that has since got a next one is still
                // answered with 304.
                None if is_full && is_paged => {
                    let rest: Vec<_> = url.query_pairs().into_owned().filter(|(name, _)| name != "page").collect();
                    url.query_pairs_mut().clear().extend_pairs(rest).append_pair("page", &page.to_string());
                }
                None => break,
            }
        }
        Ok(items)
    }

    /// For the little that the REST API cannot do.
    pub async fn graphql(self, query: &str, id: &str) -> Result<Value, Fault> {
        let url = self.api.url(if self.api.base.path().contains("/api/v3") { "/../graphql" } else { "/graphql" })?;
        let body = Some(json!({"query": query, "variables": {"id": id}}));
        let reply = self.api.call(self.path, Request { body, ..Request::new(Method::POST, url) }).await?;
        let (message, mut answer) = (reply.message(), reply.json::<Value>()?);
        match answer["errors"][0]["type"].as_str() {
            Some("RATE_LIMITED") => Err(Fault::Wait(Duration::from_secs(60))),
            _ if answer["errors"].is_array() => Err(Fault::Final(message)),
            _ => Ok(answer["data"].take()),
        }
    }
}

/// For one segment of a path, or a value in a query.
pub fn encode(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

pub fn timestamp(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// None for what the service refuses for good, such as something deleted or out of the credential's reach.
pub fn unless_refused<T>(result: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match result {
        Err(Fault::Final(_)) => Ok(None),
        other => other.map(Some),
    }
}
