//! Measures a team's models and prompts on cases, in a brain of its own that is thrown away afterwards.

pub mod cases;
mod routing;
mod work;

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use cases::Cases;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::{
    brain::Brain,
    config::Config,
    ids::SpaceId,
    intake,
    local::{DataFolder, LocalHand, Postgres},
    mandate::Mandate,
    money::Amount,
    serve::Server,
    space::Tx,
    states::{Class, Disposition, RoleName, Sender},
    store::{
        Db,
        decisions::{self, Decision},
        intake::NewTrigger,
        spaces,
        tickets::Ticket,
    },
    ticket,
};

/// Who asks, unless a case names an account.
const PERSON: &str = "ada";
const LOOK_AGAIN: Duration = Duration::from_millis(50);

pub struct Settings<'a> {
    pub repeat: usize,
    pub at_once: usize,
    /// For one case.
    pub timeout: Duration,
    pub hand_policy: Option<&'a Path>,
}

#[derive(Serialize)]
pub struct Run {
    pub kind: &'static str,
    pub name: String,
    /// Why it failed.
    pub failure: Option<String>,
    pub tokens: i64,
    pub money: f64,
    pub seconds: f64,
}

impl Run {
    fn new(kind: &'static str, name: &str, failure: Option<String>, spent: Amount, took: Duration) -> Self {
        let (tokens, money) = (spent.tokens, spent.money());
        Self { kind, name: name.into(), failure, tokens, money, seconds: took.as_secs_f64() }
    }
}

struct Lab<'a> {
    brain: Arc<Brain>,
    settings: &'a Settings<'a>,
    /// Is told of each run as it ends.
    progress: &'a dyn Fn(&Run),
}

/// An error means that there is no score. `interrupted` ends it early.
pub async fn run(
    config: Config,
    cases: &Cases,
    settings: &Settings<'_>,
    progress: &dyn Fn(&Run),
    interrupted: impl Future<Output = ()>,
) -> Result<Vec<Run>> {
    // It listens only for its own hand, and reaches no channel.
    let config =
        Config { listen: "127.0.0.1:0".into(), public_url: None, tls: None, sources: Default::default(), ..config };
    let folder = tempfile::Builder::new().prefix("manyhands-eval-").tempdir()?;
    let data = DataFolder::claim(Some(folder.path()))?;
    let mut hand = (!cases.work.is_empty()).then(|| LocalHand::find(&data, &config)).transpose()?;
    let postgres = Postgres::start(&data).await?;
    let measuring = async {
        let server = Server::bind(config, Db::open_private(&postgres.url()).await?).await?;
        let lab = Lab { brain: server.brain.clone(), settings, progress };
        let all = async {
            let mut runs = routing::run(&lab, &cases.routing).await?;
            if let Some(hand) = &mut hand {
                runs.extend(work::run(&lab, &cases.work, hand, data.path()).await?);
            }
            Ok(runs)
        };
        tokio::select! {
            runs = all => runs,
            ended = server.run(interrupted, Duration::ZERO) => {
                ended.and(Err(anyhow!("interrupted, so there is no score")))
            }
        }
    };
    let runs = measuring.await;
    if let Some(hand) = &mut hand {
        hand.stop().await?;
    }
    postgres.stop().await.and(runs)
}

impl Lab<'_> {
    /// Each case as often as asked, with a number of its own.
    fn numbered<'c, C>(&self, cases: &'c [C]) -> impl Iterator<Item = (usize, &'c C)> {
        (1..).zip(cases.iter().flat_map(|case| std::iter::repeat_n(case, self.settings.repeat)))
    }

    async fn gather(
        &self,
        runs: impl Iterator<Item = impl Future<Output = Result<Run>>>,
        at_once: usize,
    ) -> Result<Vec<Run>> {
        stream::iter(runs).buffered(at_once).inspect_ok(self.progress).try_collect().await
    }

    /// A model that cannot be reached must not be given a score of nothing.
    async fn require_model(&self, role: RoleName) -> Result<()> {
        let model = &self.brain.persona(role).engine.model;
        let mut conversation = model.conversation("Answer in one word.", &[], "eval");
        conversation.push_input("Are you there?", &[]);
        if let Err(failure) = model.call(&conversation).await {
            bail!("the {role}'s model `{}` does not answer, so nothing was measured: {failure}", model.endpoint.model);
        }
        Ok(())
    }

    /// Nothing carries over from one run to the next, because each has a space.
    async fn space(&self, name: &str, policy: &str) -> Result<SpaceId> {
        let mut db = self.brain.db.begin().await?;
        let space = spaces::create(&mut db, name).await?.context("every run has a name of its own")?;
        spaces::add_policy(&mut db, space, policy, "eval").await?;
        db.commit().await?;
        Ok(space)
    }

    /// None if the case's time runs out.
    async fn wait_for<T>(&self, mut look: impl AsyncFnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        let began = Instant::now();
        while began.elapsed() < self.settings.timeout {
            if let Some(found) = look().await? {
                return Ok(Some(found));
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        Ok(None)
    }

    fn too_slow(&self) -> String {
        format!("it took over {}", humantime::format_duration(self.settings.timeout))
    }
}

fn message<'a>(space: SpaceId, thread_key: &'a str, text: &'a str) -> NewTrigger<'a> {
    let (source, account, sender) = (intake::API, PERSON, Sender::Member);
    NewTrigger {
        space,
        source,
        thread_key,
        account,
        sender,
        key: None,
        event: "message",
        addressed: true,
        text,
        schedule: None,
        target: None,
        delivered: Default::default(),
    }
}

/// As the Router would, with no model.
async fn open_ticket(tx: &mut Tx, thread: &str, title: &str, request: &str, repo: &str) -> Result<Ticket> {
    let new = message(tx.space, thread, request);
    let id = intake::receive(tx, new).await?.trigger_id;
    let trigger = tx.trigger(id).await?;
    let mandate =
        Mandate::derive(&tx.policy, &trigger, Class::Explicit, None, Some(repo)).map_err(|why| anyhow!(why))?;
    let ticket = ticket::open(tx, &trigger, title, mandate, None).await?;
    let marks = Some((Class::Explicit, ticket.mandate.person.as_deref()));
    let (outcome, reason) = (Disposition::Opened, &format!("opened {}", ticket.id));
    let decision = Decision { outcome, reason, policy_version: tx.policy_version, marks, rules: None };
    decisions::set(tx, id, decision).await?;
    Ok(ticket)
}
