//! One replica: its listener, its routes and its chores, from the start to the end of its drain.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use manyhands_protocol::address::BrainUrl;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use crate::{
    brain::Brain,
    config::Config,
    http::{self, guard, listener::Listener},
    replica,
    store::{Db, replicas},
};

/// For each of the last steps. What is left undone then is made up for by the others, a few seconds later.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct Server {
    pub brain: Arc<Brain>,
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

    pub fn listening_on(&self) -> String {
        self.listener.address()
    }

    /// After `shutdown` it waits up to `patience` for its model calls, or until the next signal.
    pub async fn run(self, shutdown: impl Future<Output = ()>, patience: Duration) -> anyhow::Result<()> {
        let brain = &self.brain;
        let routes = guard::around(http::routes(brain.clone()), brain.clone());
        let ending = async {
            shutdown.await;
            if !patience.is_zero() {
                let again = interrupted()?;
                tokio::select! {
                    drained = timeout(patience, replica::drain(brain)) => if drained.is_err() {
                        tracing::warn!("giving up on model calls that have not ended; another replica will repeat them");
                    },
                    () = again => {}
                }
            }
            anyhow::Ok(())
        };
        tokio::select! {
            never = self.listener.serve(routes, brain.limits.connections.clone()) => match never {},
            ended = replica::work(brain) => bail!("a chore has ended: {ended}"),
            ended = ending => ended?,
        }
        let (_, retired) = tokio::join!(
            timeout(LAST_WORDS, brain.life.answered_all()),
            timeout(LAST_WORDS, replicas::retire(&brain.db, brain.id))
        );
        replica::warn("giving up the leases", retired.unwrap_or(Err(sqlx::Error::PoolTimedOut)));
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

/// Every hand takes a descriptor, and the usual soft limit is 1,024.
pub fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();
}
