//! Slack's Web API.

use std::time::Duration;

use reqwest::{Client, RequestBuilder, Response, StatusCode, header::CONTENT_TYPE};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::OnceCell;
use url::{Url, form_urlencoded};

use super::message::{File, Message};
use crate::source::{
    Fault, Limits,
    catch_up::Patience,
    chat::REQUEST_TIMEOUT,
    files::{self, First},
    http,
};

const PAGE: &str = "200";
const MAX_PAGES: usize = 100;

pub struct Api {
    client: Client,
    url: Url,
    token: String,
    identity: OnceCell<Identity>,
    pub limits: Limits,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Identity {
    pub user_id: String,
    pub user: String,
    pub team: String,
}

pub struct Listing<T> {
    pub items: Vec<T>,
    /// What is not among them does not exist.
    pub is_whole: bool,
}

impl Api {
    pub fn new(client: Client, url: Url, token: String) -> Self {
        Self { client, url, token, identity: OnceCell::new(), limits: Limits::default() }
    }

    pub async fn identity(&self) -> Result<&Identity, Fault> {
        let ask = async || Ok(serde_json::from_value(self.read("auth.test", &[], Patience::GivesWay).await?)?);
        self.identity.get_or_try_init(ask).await
    }

    pub async fn open_connection(&self, app_token: &str) -> Result<Value, Fault> {
        let method = "apps.connections.open";
        self.call(method, method, self.form(method, &[]).bearer_auth(app_token)).await
    }

    pub async fn read(&self, method: &str, arguments: &[(&str, &str)], patience: Patience) -> Result<Value, Fault> {
        patience.with(|| self.call(method, method, self.form(method, arguments).bearer_auth(&self.token))).await
    }

    /// The items under `field` on every page. What the agent may not see, or what is gone, has none.
    pub async fn list<T: DeserializeOwned>(
        &self,
        method: &str,
        arguments: &[(&str, &str)],
        field: &str,
        patience: Patience,
    ) -> Result<Listing<T>, Fault> {
        let (mut items, mut cursor, mut listed) = (Vec::new(), String::new(), 0);
        for _ in 0..MAX_PAGES {
            let mut arguments = [arguments, &[("limit", PAGE)]].concat();
            arguments.extend((!cursor.is_empty()).then_some(("cursor", &*cursor)));
            let page = match self.read(method, &arguments, patience).await {
                Err(fault) if is_about(&fault, &["channel_not_found", "not_in_channel"]) => break,
                Err(fault) if is_about(&fault, &["thread_not_found"]) => Value::Null,
                page => page?,
            };
            for item in page[field].as_array().into_iter().flatten() {
                listed += 1;
                items.extend(T::deserialize(item).ok());
            }
            cursor = page["response_metadata"]["next_cursor"].as_str().unwrap_or_default().into();
            if cursor.is_empty() {
                return Ok(Listing { is_whole: listed == items.len() && page["has_more"] != true, items });
            }
        }
        Ok(Listing { items, is_whole: false })
    }

    pub async fn write(&self, method: &str, channel: &str, body: Value) -> Result<Value, Fault> {
        let request = self.post(method).header(CONTENT_TYPE, "application/json; charset=utf-8").body(body.to_string());
        self.call(method, &format!("{method} {channel}"), request.bearer_auth(&self.token)).await
    }

    fn post(&self, method: &str) -> RequestBuilder {
        self.client.post(format!("{}/{method}", self.url.as_str().trim_end_matches('/'))).timeout(REQUEST_TIMEOUT)
    }

    fn form(&self, method: &str, arguments: &[(&str, &str)]) -> RequestBuilder {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(arguments).finish();
        self.post(method).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(body)
    }

    async fn call(&self, method: &str, scope: &str, request: RequestBuilder) -> Result<Value, Fault> {
        self.limits.check(scope)?;
        let response = request.send().await?;
        let wait = http::seconds(response.headers(), "retry-after").unwrap_or(Duration::from_secs(30));
        match response.status() {
            StatusCode::OK => {}
            StatusCode::TOO_MANY_REQUESTS => return Err(self.limits.close(scope, wait)),
            status => return Err(Fault::Passing(format!("Slack answered {method} with {status}"))),
        }
        let answer: Value = http::json(response).await?;
        if answer["ok"] == true {
            return Ok(answer);
        }
        let error = answer["error"].as_str().unwrap_or("fatal_error");
        let refusal = format!("Slack refused {method}: {error}");
        Err(match error {
            "ratelimited" | "rate_limited" => self.limits.close(scope, wait),
            "internal_error" | "fatal_error" | "service_unavailable" | "request_timeout" => Fault::Passing(refusal),
            "missing_scope" => {
                Fault::Passing(format!("{refusal}. Add the scope {}, and install the app again", answer["needed"]))
            }
            "invalid_auth"
            | "not_authed"
            | "account_inactive"
            | "token_revoked"
            | "token_expired"
            | "not_allowed_token_type" => {
                let variable = if method.starts_with("apps.") { "APP_TOKEN (xapp-…)" } else { "TOKEN (xoxb-…)" };
                Fault::Passing(format!("{refusal}. Check BRAIN_SLACK_{variable}"))
            }
            "not_in_channel" | "channel_not_found" => {
                Fault::Final(format!("{refusal}. Invite the app to the channel, and name the channel by its id"))
            }
            _ => Fault::Final(refusal),
        })
    }
}

impl files::Store for Api {
    type File = File;

    fn name(file: &File) -> &str {
        file.name.as_deref().unwrap_or("a file")
    }

    async fn first_message(&self, room: &str, root: &str) -> Result<First<File>, Fault> {
        let arguments = [("channel", room), ("ts", root), ("limit", "1")];
        let page = self.read("conversations.replies", &arguments, Patience::GivesWay).await?;
        let first = Message::deserialize(&page["messages"][0]).unwrap_or_default();
        Ok(First { account: first.account().into(), text: first.words(""), files: first.files })
    }

    async fn download(&self, file: &File) -> Result<Response, Fault> {
        // A file that is shared from another service has that service's address, which must not get the token.
        let files_host = format!("files.{}", self.url.host_str().unwrap_or_default());
        let is_slacks = |url: &Url| {
            url.origin() == self.url.origin() || url.scheme() == "https" && url.host_str() == Some(&files_host)
        };
        let url = file.url_private.as_deref().and_then(|url| url.parse().ok()).filter(is_slacks);
        let url = url.ok_or_else(|| Fault::Final("Slack does not hold this file".into()))?;
        let response = self.client.get(url).timeout(REQUEST_TIMEOUT).bearer_auth(&self.token).send().await?;
        if response.status().is_redirection() {
            return Err(Fault::Final("Slack asks to sign in for it; the app needs the scope files:read".into()));
        }
        Ok(response)
    }
}

/// Whether Slack refused with one of these errors.
pub fn is_about(fault: &Fault, errors: &[&str]) -> bool {
    matches!(fault, Fault::Final(why) if errors.iter().any(|error| why.contains(error)))
}
