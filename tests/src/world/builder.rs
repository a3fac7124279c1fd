//! What a world starts with. By default: one replica, Chat Completions, a Worker that only talks, and no hand.

use std::{fs, sync::OnceLock};

use tempfile::TempDir;

use super::{Client, OPERATOR, Replica, World, brain_command, create_token};
use crate::{
    Database, Relay, TestCa,
    model::{Answer, Api, Request, ScriptedModel, steps, with_worker},
};

type Script = Box<dyn Fn(&Request) -> Answer + Send + Sync>;

#[derive(Default)]
pub struct Builder {
    script: Option<Script>,
    model: Option<ScriptedModel>,
    api: Option<Api>,
    database: Option<Database>,
    config: String,
    env: Vec<(String, String)>,
    tls: bool,
    hand: bool,
    direct: bool,
    allow_refusals: bool,
}

impl Builder {
    /// One script for every role.
    pub fn script(self, script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        Self { script: Some(Box::new(script)), ..self }
    }

    /// The Worker's script, beside a Router that opens a ticket for each message and passes each report on.
    pub fn worker(self, script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        self.script(with_worker(script))
    }

    /// Every Worker gives these answers in turn.
    pub fn steps(self, answers: impl IntoIterator<Item = Answer>) -> Self {
        self.worker(steps(answers.into_iter().collect::<Vec<_>>()))
    }

    /// A model that is already running, in place of a script.
    pub fn model(self, model: ScriptedModel) -> Self {
        Self { model: Some(model), ..self }
    }

    pub fn api(self, api: Api) -> Self {
        Self { api: Some(api), ..self }
    }

    pub fn database(self, database: Database) -> Self {
        Self { database: Some(database), ..self }
    }

    /// Appends to `brain.toml`.
    pub fn config(self, toml: &str) -> Self {
        Self { config: format!("{}{toml}\n", self.config), ..self }
    }

    /// Sets a variable for the replicas, over those that the world sets.
    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Replicas serve `https://` and `wss://`.
    pub fn tls(self) -> Self {
        Self { tls: true, ..self }
    }

    /// Starts with a shared hand online that offers the sample repository.
    pub fn with_hand(self) -> Self {
        Self { hand: true, ..self }
    }

    /// The public URL is the first replica's own, so nothing passes through the relay.
    pub fn without_relay(self) -> Self {
        Self { direct: true, ..self }
    }

    /// For a test in which the model is meant to refuse a request.
    pub fn allow_refusals(self) -> Self {
        Self { allow_refusals: true, ..self }
    }

    pub async fn start(self) -> World {
        let home = TempDir::new().expect("a temporary folder");
        let db = self.database.unwrap_or_else(Database::create);
        let relay = Relay::start().await;
        let ca = self.tls.then(TestCa::create);
        let model = match self.model {
            Some(model) => model,
            None => ScriptedModel::start(self.script.unwrap_or_else(|| Box::new(with_worker(steps([]))))).await,
        };
        let config = home.path().join("brain.toml");
        fs::write(&config, self.config).expect("a writable folder");

        let relay_url = format!("{}://{}", if self.tls { "https" } else { "http" }, relay.address());
        let mut env = vec![("DATABASE_URL", db.url.clone()), ("BRAIN_CONFIG", config.display().to_string())];
        env.extend(model.env(self.api.unwrap_or(Api::Chat)));
        env.extend((!self.direct).then(|| ("BRAIN_PUBLIC_URL", relay_url.clone())));
        if let Some(ca) = &ca {
            env.push(("BRAIN_TLS_CERT", ca.cert_file.display().to_string()));
            env.push(("BRAIN_TLS_KEY", ca.key_file.display().to_string()));
        }
        let env: Vec<_> = env.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(self.env).collect();

        let brain = Replica::start(brain_command(&home, &env)).await;
        relay.point_to(brain.address);
        let token = create_token(brain_command(&home, &env), OPERATOR, "operator").await;
        let mut world = World {
            client: Client::new(&brain.url, &token, ca.as_ref()),
            public_url: if self.direct { brain.url.clone() } else { relay_url },
            brain,
            hands: Vec::new(),
            model,
            relay,
            db,
            env,
            ca,
            repo: OnceLock::new(),
            allow_refusals: self.allow_refusals,
            home,
        };
        if self.hand {
            world.add_hand().await;
        }
        world
    }
}
