//! Slack, by the Events API or Socket Mode.

mod api;
mod history;
mod message;
mod post;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use api::Api;
use axum::http::HeaderMap;
use bytes::Bytes;
use chrono::Utc;
use history::History;
use message::Callback;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{
    Built, Call, Channel, Completion, Fault, Hooked, Kind, Outgoing, Port, Settings, Source, chat, files, http,
    socket::{self, Socket},
};
use crate::{
    net::Dialer,
    store::triggers::{Receipt, Trigger},
    text::parse_json,
};

pub const KIND: Kind = Kind { name: "slack", channel: Channel::Chat, build };

const MAX_SKEW_S: u64 = 300;

struct Slack {
    api: Api,
    signing_secret: Option<String>,
    /// For Socket Mode.
    app_token: Option<String>,
    dialer: Dialer,
    catch_up: Duration,
}

fn build(settings: &Settings) -> Built {
    let (token, app_token) = (settings.secret("token")?, settings.secret("app_token")?);
    let signing_secret = settings.secret("signing_secret")?;
    let listens = app_token.is_some() || signing_secret.is_some();
    if token.is_none() && !listens {
        return Ok(None);
    }
    ensure!(listens, "set BRAIN_SLACK_APP_TOKEN for Socket Mode, or BRAIN_SLACK_SIGNING_SECRET for the Events API");
    let url = settings.url("api_url", "https://slack.com/api")?;
    Ok(Some(Arc::new(Slack {
        api: Api::new(settings.client(&url)?, url, settings.required("token", token)?),
        signing_secret,
        app_token,
        dialer: settings.dialer()?,
        catch_up: settings.duration("catch_up", "15m")?,
    })))
}

fn verify(secret: &str, headers: &HeaderMap, body: &[u8], now: i64) -> Result<(), &'static str> {
    let time = http::header(headers, "x-slack-request-timestamp").unwrap_or_default();
    let signature = http::header(headers, "x-slack-signature").and_then(|signature| signature.strip_prefix("v0="));
    if !http::is_signed(secret, &[format!("v0:{time}:").as_bytes(), body].concat(), signature.unwrap_or_default()) {
        return Err("the signature does not match BRAIN_SLACK_SIGNING_SECRET");
    }
    let is_fresh = time.parse().is_ok_and(|time: i64| time.abs_diff(now) <= MAX_SKEW_S);
    is_fresh.then_some(()).ok_or("the request was signed more than 5 minutes from now; check the brain's clock")
}

/// What Socket Mode sends.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    r#type: String,
    envelope_id: Option<String>,
    reason: String,
    payload: Value,
}

impl Slack {
    /// The body of an event, by either road.
    async fn take(&self, port: &Port, payload: Value) -> Result<Option<Receipt>, Fault> {
        // Other kinds of event give the same fields other shapes.
        if !matches!(payload["event"]["type"].as_str(), Some("message" | "app_mention")) {
            return Ok(None);
        }
        let callback = Callback::deserialize(payload).map_err(|why| Fault::Final(format!("not a message: {why}")))?;
        let own = match callback.bot_user() {
            Some(user) => user.to_owned(),
            None => self.api.identity().await?.user_id.clone(),
        };
        match callback.event.news(&own) {
            Some(news) => chat::receive(port, news).await,
            None => Ok(None),
        }
    }

    async fn socket_url(&self, app_token: &str) -> Result<Url, Fault> {
        let opened = self.api.open_connection(app_token).await?;
        Ok(opened["url"].as_str().unwrap_or_default().parse().context("Slack gave no websocket's URL")?)
    }

    /// An envelope is acknowledged once its event is committed, so Slack sends again what a crash has lost.
    async fn read(&self, port: &Port, mut socket: Socket) -> Result<(), Fault> {
        while let Some(bytes) = socket.next().await? {
            let envelope: Envelope = parse_json(&bytes).unwrap_or_default();
            match (&*envelope.r#type, &*envelope.reason) {
                ("hello", _) => port.listening().await,
                ("disconnect", "link_disabled") => {
                    return Err(Fault::Passing("Socket Mode is off; turn it on in the Slack app's settings".into()));
                }
                ("disconnect", _) => break,
                ("events_api", _) => chat::settled(port, self.take(port, envelope.payload).await)?,
                _ => {}
            }
            if let Some(id) = envelope.envelope_id {
                socket.send(socket::Message::text(json!({"envelope_id": id}).to_string())).await?;
            }
        }
        Ok(())
    }
}

impl Source for Slack {
    fn check(&self) -> Call<'_, String> {
        Box::pin(async move {
            let identity = self.api.identity().await?;
            let road = match &self.app_token {
                Some(token) => self.socket_url(token).await.map(|_| "Socket Mode")?,
                None => "the Events API",
            };
            Ok(format!("@{} in {}, by {road}", identity.user, identity.team))
        })
    }

    fn webhook<'a>(&'a self, port: &'a Port, headers: &'a HeaderMap, body: &'a Bytes) -> Call<'a, Hooked> {
        Box::pin(async move {
            let secret = self.signing_secret.as_deref().ok_or("BRAIN_SLACK_SIGNING_SECRET is not set");
            if let Err(why) = secret.and_then(|secret| verify(secret, headers, body, Utc::now().timestamp())) {
                return Ok(Hooked::Unsigned(why.into()));
            }
            let Ok(payload) = parse_json::<Value>(body) else {
                return Ok(Hooked::Malformed("the body is not JSON".into()));
            };
            Ok(Hooked::Answered(match payload["type"].as_str() {
                Some("url_verification") => json!({"challenge": payload["challenge"]}),
                _ => self.take(port, payload).await?.map_or(json!({}), |receipt| json!(receipt)),
            }))
        })
    }

    fn listen<'a>(&'a self, port: &'a Port) -> Call<'a, ()> {
        Box::pin(async move {
            let own = &self.api.identity().await?.user_id;
            let catching_up = History { api: &self.api, port, own }.catch_up(self.catch_up);
            let Some(app_token) = &self.app_token else {
                port.listening().await;
                match catching_up.await {}
            };
            let socket = Socket::open(&self.dialer, &self.socket_url(app_token).await?).await?;
            tokio::select! {
                ended = self.read(port, socket) => ended,
                never = catching_up => match never {},
            }
        })
    }

    fn complete<'a>(&'a self, port: &'a Port, trigger: &'a Trigger, details: Value) -> Call<'a, Completion> {
        Box::pin(async move {
            Ok(Completion {
                attachments: files::fetch(&self.api, port, trigger, details).await?,
                ..Completion::default()
            })
        })
    }

    fn acknowledge<'a>(&'a self, _: &'a Port, post: &'a Outgoing) -> Call<'a, ()> {
        Box::pin(post::react(&self.api, post))
    }

    fn send<'a>(&'a self, port: &'a Port, post: &'a Outgoing) -> Call<'a, String> {
        Box::pin(post::send(&self.api, port, post))
    }

    fn find<'a>(&'a self, _: &'a Port, post: &'a Outgoing) -> Call<'a, Option<String>> {
        Box::pin(post::find(&self.api, post))
    }

    fn thread_opened(&self, post: &Outgoing, outside_id: &str) -> Option<String> {
        chat::thread_opened(post, outside_id)
    }
}

#[test]
fn a_signature_from_slacks_sdk_holds_for_five_minutes() {
    let signature = "v0=bd185b05da99402f371e04f620aeca81515f08c0ef7fcf979fccaa4d2f87d47c";
    let headers = [("x-slack-request-timestamp", "1700000000"), ("x-slack-signature", signature)];
    let headers = HeaderMap::from_iter(headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())));
    assert!(verify("s3cret", &headers, br#"{"a":1}"#, 1_700_000_300).is_ok());
    assert!(verify("s3cret", &headers, br#"{"a":1}"#, 1_700_000_301).is_err());
    assert!(verify("s3cret", &headers, br#"{"a":2}"#, 1_700_000_000).is_err());
}
