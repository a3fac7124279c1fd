//! The models that brain.toml and the environment name, and which role uses which.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

use super::{Api, Deadlines, Endpoint, preset::preset};
use crate::{config::NoModel, settings::duration};

/// Until the provider says that it is less.
const DEFAULT_WINDOW: u64 = 200_000;
const SMALLEST_WINDOW: u64 = 4000;

pub struct Catalogue {
    /// By the names that roles, rules and fallbacks use.
    pub endpoints: BTreeMap<String, Endpoint>,
    pub router: String,
    pub assessor: String,
    pub worker: String,
    pub subagent: String,
}

/// `[model]`: the usual provider, and each role's model.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Usual {
    url: Option<String>,
    api: Option<String>,
    key_env: Option<String>,
    router: Option<String>,
    assessor: Option<String>,
    worker: Option<String>,
    subagent: Option<String>,
    fallback: Option<String>,
    window: Option<u64>,
    images: Option<bool>,
    max_output_tokens: Option<u32>,
    extra: Map<String, Value>,
    #[serde(deserialize_with = "duration")]
    first_byte: Duration,
    #[serde(deserialize_with = "duration")]
    silence: Duration,
    #[serde(deserialize_with = "duration")]
    total: Duration,
}

impl Default for Usual {
    fn default() -> Self {
        let (url, api, key_env, router, assessor, worker, subagent, fallback, window, images) = Default::default();
        let [first_byte, silence, total] = [300, 300, 1800].map(Duration::from_secs);
        let (max_output_tokens, extra) = Default::default();
        Self {
            url,
            api,
            key_env,
            router,
            assessor,
            worker,
            subagent,
            fallback,
            window,
            images,
            max_output_tokens,
            extra,
            first_byte,
            silence,
            total,
        }
    }
}

/// `[models.NAME]`. With a `url` of its own it takes nothing from `[model]` but the deadlines, so that no key and no
/// work strays to another provider.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Named {
    /// What the provider calls it, if not NAME.
    id: Option<String>,
    url: Option<String>,
    api: Option<String>,
    key_env: Option<String>,
    fallback: Option<String>,
    window: Option<u64>,
    images: Option<bool>,
    max_output_tokens: Option<u32>,
    extra: Option<Map<String, Value>>,
}

impl Catalogue {
    pub fn resolve(
        usual: Usual,
        mut named: BTreeMap<String, Named>,
        env: &impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let setting = |name, from_file: &Option<String>| env(name).or(trimmed(from_file));
        let url = setting("BRAIN_MODEL_URL", &usual.url);
        let preset = preset(env).filter(|_| url.is_none());
        let router = setting("BRAIN_ROUTER_MODEL", &usual.router).or(preset.as_ref().map(|it| it.router.into()));
        let worker = setting("BRAIN_WORKER_MODEL", &usual.worker).or(preset.as_ref().map(|it| it.worker.into()));
        // A server with one model takes any name.
        let worker = worker.or(router.clone()).unwrap_or("default".into());
        let router = router.unwrap_or(worker.clone());
        let assessor = setting("BRAIN_ASSESSOR_MODEL", &usual.assessor).unwrap_or(router.clone());
        let subagent = setting("BRAIN_SUBAGENT_MODEL", &usual.subagent).unwrap_or(worker.clone());
        let fallback = setting("BRAIN_FALLBACK_MODEL", &usual.fallback);
        let window = env("BRAIN_MODEL_WINDOW").map(|tokens| tokens.parse()).transpose();
        let window =
            window.context("BRAIN_MODEL_WINDOW should be a number of tokens, such as 128000")?.or(usual.window);
        let api = parse_api(setting("BRAIN_MODEL_API", &usual.api))?;
        let provider = match (url, preset) {
            (Some(url), _) => {
                let key = key(&usual.key_env, env)?.or(env("BRAIN_MODEL_KEY"));
                Some((api.unwrap_or(Api::Chat), parse_url(&url)?, key))
            }
            (None, preset) => preset.map(|preset| (api.unwrap_or(preset.api), preset.url, Some(preset.key))),
        };

        let endpoint = |name: &str, mut own: Named| {
            let (api, url, usual_key) = match &own.url {
                Some(url) => (Api::Chat, parse_url(url)?, None),
                None => {
                    own.fallback = own.fallback.or(fallback.clone());
                    (own.window, own.images) = (own.window.or(window), own.images.or(usual.images));
                    own.max_output_tokens = own.max_output_tokens.or(usual.max_output_tokens);
                    own.extra = own.extra.or(Some(usual.extra.clone()));
                    provider.clone().ok_or(NoModel)?
                }
            };
            let window = own.window.unwrap_or(DEFAULT_WINDOW);
            ensure!(
                window >= SMALLEST_WINDOW,
                "the `window` of `{name}` is in tokens, and must be at least {SMALLEST_WINDOW}"
            );
            Ok(Endpoint {
                api: parse_api(trimmed(&own.api))?.unwrap_or(api),
                url,
                key: key(&own.key_env, env)?.or(usual_key),
                model: trimmed(&own.id).unwrap_or(name.into()),
                max_output_tokens: own.max_output_tokens,
                extra: own.extra.unwrap_or_default(),
                deadlines: Deadlines { first_byte: usual.first_byte, silence: usual.silence, total: usual.total },
                takes_images: own.images.unwrap_or(true),
                window,
                fallback: trimmed(&own.fallback).filter(|other| other != name),
            })
        };
        let fallbacks = Vec::from_iter(named.values().filter_map(|own| trimmed(&own.fallback)).chain(fallback.clone()));
        for name in [&router, &assessor, &worker, &subagent].into_iter().chain(&fallbacks) {
            if let Some(near) = named.keys().find(|other| *other != name && other.trim().eq_ignore_ascii_case(name)) {
                bail!("`{name}` and `{near}` differ only in letter case or spaces. Spell a model's name one way");
            }
            named.entry(name.clone()).or_default();
        }
        let endpoints = named.into_iter().map(|(name, own)| Ok((name.clone(), endpoint(&name, own)?)));
        Ok(Self { endpoints: endpoints.collect::<Result<_>>()?, router, assessor, worker, subagent })
    }
}

fn trimmed(value: &Option<String>) -> Option<String> {
    value.as_deref().map(str::trim).filter(|value| !value.is_empty()).map(Into::into)
}

fn key(variable: &Option<String>, env: &impl Fn(&str) -> Option<String>) -> Result<Option<String>> {
    trimmed(variable).map(|name| env(&name).context("the variable that `key_env` names is not set")).transpose()
}

fn parse_url(url: &str) -> Result<Url> {
    let parsed = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    parsed.context("the model URL should be a base such as http://127.0.0.1:8080/v1")
}

fn parse_api(api: Option<String>) -> Result<Option<Api>> {
    let Some(api) = api else { return Ok(None) };
    Ok(Some(match api.to_lowercase().as_str() {
        "chat" => Api::Chat,
        "responses" => Api::Responses,
        "messages" => Api::Messages,
        _ => bail!("the model API is `chat`, `responses` or `messages`, not `{api}`"),
    }))
}
