//! A model as sessions use it: its prices, the holds that stop calls to it, and what is known of its window.

use std::{
    collections::HashMap,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use sha2::{Digest, Sha256};

use crate::{
    config::Config,
    error::Result,
    model::{Endpoint, Model, Usage},
    money::{Amount, Prices},
    net,
    store::{Conn, replicas},
};

/// An overflow that states no number may have had another cause, so it teaches no window below this.
const SMALLEST_GUESS: u64 = 16_000;

pub struct Engine {
    pub model: Model,
    pub prices: Prices,
    /// Names the hold that all users of this provider and key share.
    pub cooldown: String,
    /// Names the hold during which sessions turn to the fallback.
    pub outage: String,
    /// What overflows have shown. After a restart it is learned again, which costs one refused request.
    window: AtomicU64,
}

/// By name.
pub struct Engines(HashMap<String, Arc<Engine>>);

impl Engines {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let mut clients = HashMap::new();
        let mut engine = |endpoint: &Endpoint, ca_file: Option<&Path>| {
            let Endpoint { url, key, model, window, .. } = endpoint;
            if !clients.contains_key(url) {
                clients.insert(url.clone(), net::client(url, ca_file)?);
            }
            let account = hex::encode(&Sha256::digest(format!("{url} {}", key.as_deref().unwrap_or_default()))[..6]);
            anyhow::Ok(Arc::new(Engine {
                model: Model::new(endpoint.clone(), clients[url].clone()),
                prices: config.prices.get(model).copied().unwrap_or_default(),
                cooldown: format!("cooldown {account}"),
                outage: format!("outage {account} {model}"),
                window: AtomicU64::new(*window),
            }))
        };
        let all =
            config.models.endpoints.iter().map(|(name, it)| Ok((name.clone(), engine(it, config.ca_file.as_deref())?)));
        Ok(Self(all.collect::<anyhow::Result<_>>()?))
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Engine>> {
        self.0.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim())).map(|(_, engine)| engine)
    }

    pub fn fallback_of(&self, engine: &Engine) -> Option<&Arc<Engine>> {
        self.get(engine.model.endpoint.fallback.as_deref()?)
    }

    /// `first`, unless it is down and its fallback is not, or is due to be tried again sooner.
    pub async fn choose(&self, conn: &mut Conn, first: &Arc<Engine>) -> Result<Arc<Engine>> {
        let Some(fallback) = self.fallback_of(first) else { return Ok(first.clone()) };
        let down_until = replicas::held_until(conn, &first.outage).await?;
        let stands_in = down_until.is_some() && replicas::held_until(conn, &fallback.outage).await? < down_until;
        Ok(if stands_in { fallback } else { first }.clone())
    }
}

impl Engine {
    /// What is reserved for a request of this size: all of it uncached, and a reply of the usual length.
    pub fn estimate(&self, bytes: usize) -> Amount {
        self.prices.cost(Usage { input: bytes as u64 / 3, output: 1000, ..Usage::default() })
    }

    pub fn window(&self) -> u64 {
        self.window.load(Ordering::Relaxed)
    }

    /// The tokens that a request can have. Some providers count the limit on the reply against the window.
    pub fn capacity(&self) -> u64 {
        self.window() - u64::from(self.model.endpoint.max_output_tokens.unwrap_or(0)).min(self.window() / 2)
    }

    /// The tokens that a context may grow to. The rest is for one more step, and for the notes.
    pub fn room(&self) -> u64 {
        self.capacity() * 3 / 4
    }

    /// `refused` is the size of the request that overflowed, if that says anything.
    pub fn learn(&self, stated: Option<u64>, refused: Option<u64>) {
        let stated = stated.filter(|tokens| (1000..self.window()).contains(tokens));
        if let Some(tokens) = stated.or(refused.map(|tokens| tokens.max(SMALLEST_GUESS))) {
            self.window.fetch_min(tokens, Ordering::Relaxed);
        }
    }
}
