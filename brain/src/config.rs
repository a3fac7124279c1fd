//! A replica's settings: brain.toml, with the environment laid over it.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use manyhands_protocol::address::BrainUrl;
use serde::Deserialize;
use url::Url;

use crate::{
    model::{self, Api, Deadlines, Endpoint},
    money::Prices,
    settings::{self, duration},
    source::Sources,
};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:7700";

#[derive(Debug, thiserror::Error)]
#[error(
    "no model is configured. Set one of these and start again:
  DEEPSEEK_API_KEY, ANTHROPIC_API_KEY or OPENAI_API_KEY
  BRAIN_MODEL_URL (such as http://127.0.0.1:8080/v1), with BRAIN_MODEL_KEY, BRAIN_ROUTER_MODEL and BRAIN_WORKER_MODEL
To see a demonstration without a model, run deploy/quickstart."
)]
pub struct NoModel;

pub struct Config {
    pub listen: String,
    pub public_url: Option<BrainUrl>,
    /// The certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub ca_file: Option<PathBuf>,
    pub router: Endpoint,
    pub assessor: Endpoint,
    pub worker: Endpoint,
    pub prices: HashMap<String, Prices>,
    pub sources: Sources,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    listen: Option<String>,
    public_url: Option<String>,
    ca_file: Option<PathBuf>,
    tls: TlsFile,
    model: ModelFile,
    prices: HashMap<String, Prices>,
    sources: BTreeMap<String, toml::Table>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TlsFile {
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ModelFile {
    url: Option<String>,
    api: Option<String>,
    key_env: Option<String>,
    router: Option<String>,
    assessor: Option<String>,
    worker: Option<String>,
    max_output_tokens: Option<u32>,
    extra: serde_json::Map<String, serde_json::Value>,
    #[serde(deserialize_with = "duration")]
    first_byte: Duration,
    #[serde(deserialize_with = "duration")]
    silence: Duration,
    #[serde(deserialize_with = "duration")]
    total: Duration,
}

impl Default for ModelFile {
    fn default() -> Self {
        Self {
            url: None,
            api: None,
            key_env: None,
            router: None,
            assessor: None,
            worker: None,
            max_output_tokens: None,
            extra: serde_json::Map::new(),
            first_byte: Duration::from_secs(300),
            silence: Duration::from_secs(300),
            total: Duration::from_secs(1800),
        }
    }
}

/// A variable that is empty counts as unset.
pub fn env(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Config {
    /// Reads `file`, or the one that BRAIN_CONFIG names. None is picked up from the working directory, where it
    /// could send the model's key elsewhere.
    pub fn load(file: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = file.map(PathBuf::from).or_else(|| env("BRAIN_CONFIG").map(PathBuf::from)) else {
            return Self::resolve(File::default(), Path::new(""), env);
        };
        let source = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let file = settings::parse(&source).map_err(|error| anyhow!("{}, {error}", path.display()))?;
        Self::resolve(file, path.parent().unwrap_or(&path), env)
    }

    fn resolve(file: File, folder: &Path, env: impl Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        let path =
            |name, from_file: Option<PathBuf>| env(name).map(PathBuf::from).or(from_file.map(|p| folder.join(p)));
        let tls = match (path("BRAIN_TLS_CERT", file.tls.cert), path("BRAIN_TLS_KEY", file.tls.key)) {
            (Some(cert), Some(key)) => Some((cert, key)),
            (None, None) => None,
            _ => bail!("TLS needs both a certificate (BRAIN_TLS_CERT) and its key (BRAIN_TLS_KEY)"),
        };
        let [router, assessor, worker] = endpoints(file.model, &env)?;
        for (name, prices) in &file.prices {
            ensure!(prices.are_valid(), "the prices of {name} must be 0 or more, for a million tokens");
        }
        // With some prices given, a model without one would spend past every money budget unseen.
        let unpriced = [&router, &assessor, &worker].into_iter().find(|used| !file.prices.contains_key(&used.model));
        if let Some(used) = unpriced.filter(|_| !file.prices.is_empty()) {
            bail!("there are prices, but none for `{0}`: add [prices.\"{0}\"]", used.model);
        }
        let ca_file = path("BRAIN_CA_FILE", file.ca_file);
        Ok(Self {
            sources: Sources::configure(file.sources, folder, ca_file.as_deref(), &env)?,
            listen: env("BRAIN_LISTEN").or(file.listen).map_or(DEFAULT_LISTEN.into(), |listen| listen.trim().into()),
            public_url: env("BRAIN_PUBLIC_URL").or(file.public_url).map(|url| url.parse()).transpose()?,
            tls,
            ca_file,
            router,
            assessor,
            worker,
            prices: file.prices,
        })
    }
}

/// For the Router, the Assessor and Workers.
fn endpoints(file: ModelFile, env: &impl Fn(&str) -> Option<String>) -> anyhow::Result<[Endpoint; 3]> {
    let setting =
        |name, from_file: &Option<String>| env(name).or(from_file.as_deref().map(|value| value.trim().into()));
    let (router, worker) = (setting("BRAIN_ROUTER_MODEL", &file.router), setting("BRAIN_WORKER_MODEL", &file.worker));
    let api = setting("BRAIN_MODEL_API", &file.api).map(|api| match api.to_lowercase().as_str() {
        "chat" => Ok(Api::Chat),
        "responses" => Ok(Api::Responses),
        "messages" => Ok(Api::Messages),
        _ => Err(anyhow!("the model API is `chat`, `responses` or `messages`, not `{api}`")),
    });
    let api = api.transpose()?;
    let (api, url, key, router, worker) = if let Some(url) = setting("BRAIN_MODEL_URL", &file.url) {
        let parsed = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = parsed.context("the model URL should be a base such as http://127.0.0.1:8080/v1")?;
        let key = match &file.key_env {
            Some(name) => Some(env(name.trim()).context("the variable that `key_env` names is not set")?),
            None => env("BRAIN_MODEL_KEY"),
        };
        // A server with one model takes any name.
        let either = worker.clone().or(router.clone()).unwrap_or("default".into());
        (api.unwrap_or(Api::Chat), url, key, router.unwrap_or(either.clone()), either)
    } else {
        let preset = model::preset(env).ok_or(NoModel)?;
        let (router, worker) = (router.unwrap_or(preset.router.into()), worker.unwrap_or(preset.worker.into()));
        (api.unwrap_or(preset.api), preset.url, Some(preset.key), router, worker)
    };
    let assessor = setting("BRAIN_ASSESSOR_MODEL", &file.assessor).unwrap_or(router.clone());
    Ok([router, assessor, worker].map(|model| Endpoint {
        api,
        url: url.clone(),
        key: key.clone(),
        model,
        max_output_tokens: file.max_output_tokens,
        extra: file.extra.clone(),
        takes_images: true,
        deadlines: Deadlines { first_byte: file.first_byte, silence: file.silence, total: file.total },
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(source: &str, variables: &[(&str, &str)]) -> anyhow::Result<Config> {
        let env = |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string());
        Config::resolve(settings::parse(source).map_err(|error| anyhow!(error))?, Path::new("/etc/brain"), env)
    }

    #[test]
    fn the_environment_wins_and_paths_are_relative_to_the_file() {
        let source =
            "\u{feff}ca_file = 'ca.pem'\r\n[model]\r\nurl = ' http://a/v1'\r\napi = 'Messages '\r\nworker = 'big'";
        let config = resolve(source, &[("BRAIN_ROUTER_MODEL", "small")]).unwrap();
        assert_eq!((&*config.router.model, &*config.assessor.model, &*config.worker.model), ("small", "small", "big"));
        assert_eq!((config.worker.api, config.ca_file), (Api::Messages, Some("/etc/brain/ca.pem".into())));
    }

    #[test]
    fn a_vendors_key_goes_only_to_that_vendor() {
        let key = ("OPENAI_API_KEY", "k");
        assert_eq!(resolve("", &[key]).unwrap().worker.key.as_deref(), Some("k"));
        assert_eq!(resolve("", &[key, ("BRAIN_MODEL_URL", "http://other/v1")]).unwrap().worker.key, None);
    }

    #[test]
    fn mistakes_are_named() {
        let error = |source| resolve(source, &[]).err().unwrap().to_string();
        assert!(error("").contains("DEEPSEEK_API_KEY"));
        assert!(error("[model]\nsilence = 'soon'").starts_with("line 2: `soon` is not a duration"));
        assert!(
            error("[model]\nurl = 'http://a'\n[prices.other]\ninput = 1\noutput = 2").contains("none for `default`")
        );
    }
}
