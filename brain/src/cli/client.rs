//! How a client command reaches a brain and prints what it says.

use std::{io::Write, path::Path, time::Duration};

use anyhow::{Context, bail};
use manyhands_protocol::address::BrainUrl;
use reqwest::Method;
use serde_json::Value;

use crate::{config::env, local, net, text::inert};

#[derive(Clone, clap::Args)]
pub struct Options {
    /// Print the API's JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Act in this space instead of the token's own (unscoped operators only)
    #[arg(long, global = true, env = "BRAIN_SPACE", value_name = "NAME")]
    pub space: Option<String>,
}

/// A failure that may pass: the brain or its database is away.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(String);

pub struct Client {
    http: reqwest::Client,
    url: BrainUrl,
    token: String,
    space: Option<String>,
    pub json: bool,
    pub patience: Duration,
}

impl Client {
    pub fn connect(options: Options) -> anyhow::Result<Self> {
        let url = env("BRAIN_URL").or_else(|| local::read_latest("url"));
        let url: BrainUrl =
            url.context("no brain was found: run `brain up`, or set BRAIN_URL and BRAIN_TOKEN")?.parse()?;
        // The local operator's token goes to the local brain only.
        let is_local = local::read_latest("url").is_some_and(|local| local.parse().as_ref() == Ok(&url));
        let token = env("BRAIN_TOKEN").or_else(|| local::read_latest("token").filter(|_| is_local));
        let token = token.context("set BRAIN_TOKEN; an operator makes one with `brain token create`")?;
        let http = net::client(url.url(), env("BRAIN_CA_FILE").as_deref().map(Path::new))?;
        Ok(Self { http, url, token, space: options.space, json: options.json, patience: Duration::from_secs(60) })
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.call(Method::GET, path, None).await
    }

    pub async fn call(&self, method: Method, path: &str, body: Option<Value>) -> anyhow::Result<Value> {
        let mut request = self.http.request(method, format!("{}/api/{path}", self.url));
        request = request.bearer_auth(&self.token).timeout(self.patience).query(&[("space", &self.space)]);
        if let Some(body) = body {
            request = request.json(&body);
        }
        let away = |error: reqwest::Error| {
            let cause = anyhow::Error::new(error).root_cause().to_string();
            let advice = match cause.contains("UnknownIssuer") {
                true => "If a private authority signed it, set BRAIN_CA_FILE to that authority's PEM file",
                false => "Is it running?",
            };
            Unreachable(format!("cannot reach the brain at {}: {cause}. {advice}", self.url))
        };
        let response = request.send().await.map_err(away)?;
        let status = response.status();
        let answer: Option<Value> = serde_json::from_slice(&response.bytes().await.map_err(away)?).ok();
        let why = answer.as_ref().and_then(|answer| answer["error"].as_str());
        let why = why.map_or_else(|| format!("{} answered {status}, and not as a brain does", self.url), String::from);
        match answer {
            Some(answer) if status.is_success() => Ok(answer),
            _ if matches!(status.as_u16(), 502..=504) => Err(Unreachable(why).into()),
            _ => bail!(why),
        }
    }

    /// Prints an answer as JSON, or as `for_people` words it.
    pub fn show(&self, answer: &Value, for_people: impl FnOnce(&Value) -> String) {
        show(self.json, answer, for_people);
    }
}

pub fn show(as_json: bool, answer: &Value, for_people: impl FnOnce(&Value) -> String) {
    if as_json { print_json(answer) } else { print(&for_people(answer)) }
}

pub fn print(text: &str) {
    print_raw(inert(text).trim_end());
}

/// JSON escapes only the first 32 control characters. The others that steer a terminal are escaped too, and not lost.
pub fn print_json(value: &Value) {
    let escaped = |c: char| {
        let text = c.to_string();
        if inert(&text) == text { text } else { format!("\\u{:04x}", u32::from(c)) }
    };
    print_raw(&String::from_iter(format!("{value:#}").chars().map(escaped)));
}

/// A reader that has gone, such as `head`, is no error.
fn print_raw(text: &str) {
    writeln!(std::io::stdout(), "{text}").ok();
}
