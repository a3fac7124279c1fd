//! One replica: its listener, its routes and its chores.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use manyhands_protocol::address::BrainUrl;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    brain::Brain,
    config::Config,
    http::{self, listener::Listener},
    replica,
    store::{Db, replicas},
};

pub struct Server {
    brain: Arc<Brain>,
    listener: Listener,
}

impl Server {
    pub async fn bind(config: Config, db: Db) -> anyhow::Result<Self> {
        let listener = Listener::bind(&config.listen, config.tls.as_ref()).await?;
        let url = config.public_url.clone().map_or_else(|| listener.url(), Ok)?;
        let id = replicas::register(&mut *db.conn().await?, replica::LEASE_S).await?;
        Ok(Self { brain: Arc::new(Brain::new(id, url, db, config)?), listener })
    }

    /// The public URL, which hands join.
    pub fn url(&self) -> &BrainUrl {
        &self.brain.url
    }

    pub fn brain(&self) -> Arc<Brain> {
        self.brain.clone()
    }

    pub fn listening_on(&self) -> String {
        self.listener.address()
    }

    pub async fn run(self, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
        let mut chores = replica::start(&self.brain);
        tokio::select! {
            never = self.listener.serve(http::routes(self.brain.clone())) => match never {},
            ended = chores.join_next() => bail!("a chore has ended: {ended:?}"),
            () = shutdown => {}
        }
        chores.shutdown().await;
        // Otherwise the leases run out by themselves.
        tokio::time::timeout(Duration::from_secs(2), replicas::retire(&self.brain.db, self.brain.id)).await.ok();
        Ok(())
    }
}

/// Resolves on Ctrl-C or SIGTERM, counted from this call.
pub fn interrupted() -> anyhow::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot watch for signals")?;
    let mut terminate = signal(SignalKind::terminate()).context("cannot watch for signals")?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
