//! What all of a replica's tasks share. Nothing in it would be missed after a crash.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use anyhow::{Context, anyhow};
use manyhands_protocol::address::BrainUrl;

use crate::{
    config::Config,
    desk::{assessor, router},
    error::Result,
    hints::Hints,
    ids::{ReplicaId, SpaceId},
    intake,
    limits::Limits,
    link::Links,
    live::Live,
    people::provider::Provider,
    policy::Policy,
    replica::Life,
    retention,
    session::{Engines, Persona},
    source::Sources,
    space::Tx,
    states::RoleName,
    store::{Conn, Db, spaces},
    watchdog::{self, Alerts},
    worker::{self, team},
};

pub struct Brain {
    pub id: ReplicaId,
    pub url: BrainUrl,
    pub db: Db,
    pub hints: Arc<Hints>,
    pub intake: intake::Queue,
    pub links: Links,
    pub sources: Sources,
    pub providers: Vec<Provider>,
    pub live: Live,
    pub engines: Engines,
    pub life: Life,
    pub limits: Limits,
    pub metrics_token: Option<String>,
    pub watchdog: watchdog::Settings,
    pub alerts: Alerts,
    pub retention: retention::Settings,
    router: Persona,
    assessor: Persona,
    worker: Persona,
    subagent: Persona,
    /// The newest version seen of each space's Policy.
    policies: Mutex<HashMap<SpaceId, (i32, Arc<Policy>)>>,
}

impl Brain {
    pub fn new(id: ReplicaId, url: BrainUrl, db: Db, config: Config) -> anyhow::Result<Self> {
        let (engines, models) = (Engines::new(&config)?, &config.models);
        let persona = |role, prompt, tools, model: &str| {
            let engine = engines.get(model).context("every role's model is in the catalogue")?.clone();
            Persona::new(prompt, tools, engine).prompted_from(config.prompts.as_deref(), role)
        };
        Ok(Self {
            id,
            url,
            intake: intake::Queue::start(db.clone()),
            db,
            hints: Arc::default(),
            links: Links::default(),
            router: persona(RoleName::Router, router::PROMPT, router::tools(), &models.router)?,
            assessor: persona(RoleName::Assessor, assessor::PROMPT, assessor::tools(), &models.assessor)?,
            worker: persona(RoleName::Worker, worker::PROMPT, worker::tools(), &models.worker)?,
            subagent: persona(RoleName::Subagent, team::PROMPT, team::tools(), &models.subagent)?,
            engines,
            life: Life::default(),
            limits: Limits::new(&config.limits),
            metrics_token: config.metrics_token,
            watchdog: config.watchdog,
            alerts: Alerts::new(config.ca_file.as_deref())?,
            retention: config.retention,
            sources: config.sources,
            providers: config.providers,
            live: Live::default(),
            policies: Mutex::default(),
        })
    }

    pub fn persona(&self, role: RoleName) -> &Persona {
        match role {
            RoleName::Router => &self.router,
            RoleName::Assessor => &self.assessor,
            RoleName::Worker => &self.worker,
            RoleName::Subagent => &self.subagent,
        }
    }

    pub async fn begin(&self, space: SpaceId) -> Result<Tx> {
        let mut db = self.db.begin_brief().await?;
        let locked = spaces::lock(&mut db, space).await?;
        let policy = self.policy(&mut db, space, locked.policy_version).await?;
        Ok(Tx::new(db, space, locked, policy, self.hints.clone()))
    }

    pub async fn policy(&self, conn: &mut Conn, space: SpaceId, version: i32) -> Result<Arc<Policy>> {
        let cached = self.policies.lock().expect("not poisoned").get(&space).cloned();
        if let Some((_, policy)) = cached.as_ref().filter(|(held, _)| *held == version) {
            return Ok(policy.clone());
        }
        let stored = spaces::policy(conn, space, Some(version)).await?;
        let policy = stored.map_or(Ok(Policy::default()), |stored| Policy::parse(&stored.source));
        let policy = Arc::new(policy.map_err(|error| anyhow!(error)).context("a stored Policy cannot be read")?);
        if cached.is_none_or(|(held, _)| held < version) {
            self.policies.lock().expect("not poisoned").insert(space, (version, policy.clone()));
        }
        Ok(policy)
    }
}
