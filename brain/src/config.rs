//! A replica's settings: brain.toml, with the environment laid over it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use manyhands_protocol::address::BrainUrl;
use serde::Deserialize;

use crate::{
    limits,
    model::catalogue::{self, Catalogue},
    money::Prices,
    people::provider::{self, Provider},
    retention, settings,
    source::Sources,
    watchdog,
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
    /// Opens `/metrics` and nothing else.
    pub metrics_token: Option<String>,
    pub models: Catalogue,
    /// A folder whose files, such as `worker.md`, take the place of the built-in prompts.
    pub prompts: Option<PathBuf>,
    pub prices: HashMap<String, Prices>,
    pub sources: Sources,
    pub providers: Vec<Provider>,
    pub limits: limits::Settings,
    pub watchdog: watchdog::Settings,
    pub retention: retention::Settings,
    /// Those that it was read from. brain.toml can give a secret's variable any name.
    pub variables: HashSet<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    listen: Option<String>,
    public_url: Option<String>,
    ca_file: Option<PathBuf>,
    tls: TlsFile,
    prompts: Option<PathBuf>,
    model: catalogue::Usual,
    models: BTreeMap<String, catalogue::Named>,
    prices: HashMap<String, Prices>,
    sources: BTreeMap<String, toml::Table>,
    sign_in: BTreeMap<String, toml::Table>,
    limits: limits::Settings,
    watchdog: watchdog::Settings,
    retention: retention::Settings,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TlsFile {
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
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
        let variables = RefCell::new(HashSet::new());
        let env = |name: &str| env(name).inspect(|_| _ = variables.borrow_mut().insert(name.to_owned()));
        let path =
            |name, from_file: Option<PathBuf>| env(name).map(PathBuf::from).or(from_file.map(|p| folder.join(p)));
        let tls = match (path("BRAIN_TLS_CERT", file.tls.cert), path("BRAIN_TLS_KEY", file.tls.key)) {
            (Some(cert), Some(key)) => Some((cert, key)),
            (None, None) => None,
            _ => bail!("TLS needs both a certificate (BRAIN_TLS_CERT) and its key (BRAIN_TLS_KEY)"),
        };
        let models = Catalogue::resolve(file.model, file.models, &env)?;
        for (name, prices) in &file.prices {
            ensure!(prices.are_valid(), "the prices of {name} must be 0 or more, for a million tokens");
        }
        // With some prices given, a model without one would spend past every money budget unseen.
        let unpriced = models.endpoints.values().find(|used| !file.prices.contains_key(&used.model));
        if let Some(used) = unpriced.filter(|_| !file.prices.is_empty()) {
            bail!("there are prices, but none for `{0}`: add [prices.\"{0}\"]", used.model);
        }
        let ca_file = path("BRAIN_CA_FILE", file.ca_file);
        Ok(Self {
            providers: provider::configure(file.sign_in, folder, ca_file.as_deref(), &env)?,
            sources: Sources::configure(file.sources, folder, ca_file.as_deref(), &env)?,
            listen: env("BRAIN_LISTEN").or(file.listen).map_or(DEFAULT_LISTEN.into(), |listen| listen.trim().into()),
            public_url: env("BRAIN_PUBLIC_URL").or(file.public_url).map(|url| url.parse()).transpose()?,
            tls,
            ca_file,
            metrics_token: env("BRAIN_METRICS_TOKEN"),
            models,
            prompts: path("BRAIN_PROMPTS", file.prompts),
            prices: file.prices,
            limits: file.limits,
            watchdog: file.watchdog,
            retention: file.retention,
            variables: variables.take(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Api, Endpoint};

    fn worker(config: &Config) -> &Endpoint {
        &config.models.endpoints[&config.models.worker]
    }

    fn resolve(source: &str, variables: &[(&str, &str)]) -> anyhow::Result<Config> {
        let env = |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string());
        Config::resolve(settings::parse(source).map_err(|error| anyhow!(error))?, Path::new("/etc/brain"), env)
    }

    #[test]
    fn the_environment_wins_and_paths_are_relative_to_the_file() {
        let source =
            "\u{feff}ca_file = 'ca.pem'\r\n[model]\r\nurl = ' http://a/v1'\r\napi = 'Messages '\r\nworker = 'big'";
        let config = resolve(source, &[("BRAIN_ROUTER_MODEL", "small")]).unwrap();
        assert_eq!(
            (&*config.models.router, &*config.models.assessor, &*config.models.worker),
            ("small", "small", "big")
        );
        assert_eq!((worker(&config).api, config.ca_file), (Api::Messages, Some("/etc/brain/ca.pem".into())));
    }

    #[test]
    fn a_vendors_key_goes_only_to_that_vendor() {
        let key = ("OPENAI_API_KEY", "k");
        assert_eq!(worker(&resolve("", &[key]).unwrap()).key.as_deref(), Some("k"));
        assert_eq!(worker(&resolve("", &[key, ("BRAIN_MODEL_URL", "http://other/v1")]).unwrap()).key, None);
    }

    #[test]
    fn a_model_at_another_provider_gets_neither_the_usual_key_nor_the_usual_fallback() {
        let source = "[model]\nworker = 'own'\nfallback = 'spare'\n[models.own]\nurl = 'http://own/v1'\nid = 'qwen'";
        let config = resolve(source, &[("OPENAI_API_KEY", "k")]).unwrap();
        let (own, router) = (worker(&config), &config.models.endpoints[&config.models.router]);
        assert_eq!((&*own.model, &own.key, &own.fallback), ("qwen", &None, &None));
        assert_eq!((router.fallback.as_deref(), &config.models.endpoints["spare"].fallback), (Some("spare"), &None));
        let error = resolve(&source.replace("= 'own'", "= 'Own'"), &[("OPENAI_API_KEY", "k")]).err().unwrap();
        assert!(error.to_string().contains("letter case"));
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
