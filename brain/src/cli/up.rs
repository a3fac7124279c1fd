//! `brain up`: a private Postgres, a replica, the Watchdog and an approved hand, in one terminal.

use std::{path::PathBuf, pin::pin, process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow};
use manyhands_protocol::address::BrainUrl;
use tokio::sync::oneshot;

use super::{client::print, direct::Serve, layout::shell_word};
use crate::{
    config::{Config, NoModel, env},
    enrollment,
    ids::{self, MachineId},
    local::{DataFolder, LocalHand, Postgres, as_typed},
    people::sign_in,
    serve::{Server, interrupted},
    states::{Enrollment, TokenRole},
    store::{
        Db,
        machines::{self, Machine},
        sign_ins::SignIn,
    },
    tokens, watchdog,
};

/// `EX_CONFIG`, by which the quick start knows to run its demonstration.
const NO_MODEL: u8 = 78;
const LOOK_AGAIN: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
#[command(after_help = "It runs until Ctrl-C or SIGTERM. With no model configured, the exit code is 78.")]
pub struct Up {
    /// A git repository to work on; it stays on offer in later runs. Can be given more than once
    #[arg(long, value_name = "PATH")]
    repo: Vec<PathBuf>,
    /// Where the database, the token and the hand's workspaces are kept [default: manyhands/up in the user's data
    /// folder]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    serve: Serve,
    /// Only check the configuration
    #[arg(long)]
    check: bool,
}

pub async fn run(up: Up) -> Result<ExitCode> {
    let config = match up.serve.config() {
        Err(error) if error.is::<NoModel>() => {
            eprintln!("error: {error}");
            return Ok(NO_MODEL.into());
        }
        config => config?,
    };
    if up.check {
        print("The configuration is valid.");
    } else {
        start_and_stop(up, config).await?;
    }
    Ok(ExitCode::SUCCESS)
}

/// However it ends, the hand stops first, then the replica, then Postgres.
async fn start_and_stop(up: Up, config: Config) -> Result<()> {
    let mut interrupted = pin!(interrupted()?);
    let data = DataFolder::claim(up.data.as_deref())?;
    let mut hand = LocalHand::find(&data, &config)?;
    let preparing = async {
        for repo in &up.repo {
            hand.offer(repo).await?;
        }
        Postgres::start(&data).await
    };
    let mut postgres = tokio::select! {
        postgres = preparing => postgres?,
        () = &mut interrupted => return Ok(()),
    };

    let database_url = postgres.url();
    let ending = async {
        tokio::select! {
            failure = postgres.failure() => Err(failure),
            () = interrupted => Ok(()),
        }
    };
    let result = serve(&data, &database_url, config, &mut hand, ending).await;
    result.and(postgres.stop().await).inspect(|()| print("Stopped. `brain up` goes on from here."))
}

async fn serve(
    data: &DataFolder,
    database_url: &str,
    config: Config,
    hand: &mut LocalHand,
    ending: impl Future<Output = Result<()>>,
) -> Result<()> {
    let db = Db::open_private(database_url).await?;
    let server = Server::bind(config, db.clone()).await?;
    let url = server.url().clone();
    let (stop_replica, stopping) = oneshot::channel::<()>();
    let watchdog = watchdog::run(server.brain.clone(), watchdog::Outage::default());
    // No other replica would take over, so a model call is not waited for.
    let mut replica = tokio::spawn(server.run(async { stopping.await.unwrap_or_default() }, Duration::ZERO));

    let working = async {
        keep_token(data, &db).await?;
        let link = sign_in_link(data, &db, &url).await?;
        let machine = enroll(hand, &db, &url).await?;
        data.write("database-url", database_url)?;
        let _announced = data.announce(&url.to_string())?;
        data.mark_latest()?;
        let commands = Commands::of(hand)?;
        let announcing = async {
            print(&welcome(data, &url, &link, &online(&db, machine).await?, &commands));
            Ok(())
        };
        tokio::try_join!(hand.keep_running(), announcing).map(drop)
    };
    let result = tokio::select! {
        result = working => result,
        result = ending => result,
        never = watchdog => match never {},
        ended = &mut replica => return ended?.and(Err(anyhow!("the replica has ended"))),
    };
    let hand_stopped = hand.stop().await;
    drop(stop_replica);
    let replica_stopped = replica.await?;
    result.and(hand_stopped).and(replica_stopped)
}

/// The token of the last run is kept, unless it has been revoked.
async fn keep_token(data: &DataFolder, db: &Db) -> Result<()> {
    let mut conn = db.conn().await?;
    if tokens::holder(&mut conn, &data.read("token").unwrap_or_default()).await?.is_some() {
        return Ok(());
    }
    let name = env("USER").and_then(|user| ids::name(&user).ok()).unwrap_or("operator".into());
    data.write("token", &tokens::create(&mut conn, &name, TokenRole::Operator, None).await?)
}

async fn sign_in_link(data: &DataFolder, db: &Db, url: &BrainUrl) -> Result<String> {
    let mut conn = db.conn().await?;
    let holder = tokens::holder(&mut conn, &data.read("token").unwrap_or_default()).await?;
    let who = SignIn::of(holder.context("the local token was revoked")?.name);
    Ok(sign_in::link(&mut conn, url, tokens::DATABASE_USER, &who).await?)
}

/// Only a new key is approved, so that a machine which was since given an owner does not become shared again.
async fn enroll(hand: &LocalHand, db: &Db, url: &BrainUrl) -> Result<MachineId> {
    let key = hand.join(&url.to_string()).await?;
    let mut conn = db.conn().await?;
    let known = machines::list(&mut conn, enrollment::PENDING_EXPIRY_S).await?;
    match known.iter().find(|it| it.fingerprint == key.to_string() && it.state == Enrollment::Approved) {
        Some(machine) => Ok(machine.id),
        None => Ok(enrollment::approve(&mut conn, tokens::DATABASE_USER, key, None).await?),
    }
}

async fn online(db: &Db, id: MachineId) -> Result<Machine> {
    loop {
        let machine = machines::get(&mut *db.conn().await?, id).await?.context("the local hand is not enrolled")?;
        if machine.online {
            return Ok(machine);
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    }
}

/// What to type to reach this brain and its hand.
struct Commands {
    brain: String,
    hand: String,
}

impl Commands {
    fn of(hand: &LocalHand) -> Result<Self> {
        let (home, program) = (shell_word(&hand.home.to_string_lossy()), shell_word(&as_typed(&hand.program)));
        Ok(Self {
            brain: shell_word(&as_typed(&std::env::current_exe()?)),
            hand: format!("HAND_HOME={home} {program}"),
        })
    }
}

fn welcome(
    data: &DataFolder,
    url: &BrainUrl,
    link: &str,
    machine: &Machine,
    Commands { brain, hand }: &Commands,
) -> String {
    let repos = if machine.repos.is_empty() { "none yet".into() } else { machine.repos.join(", ") };
    let trouble = machine.unavailable.as_ref().map(|why| format!("\nThis machine takes no work yet: {why}\n"));
    format!(
        "Manyhands is up at {url}
  Repositories: {repos}
  Data, with your token: {data}
{trouble}
Open the panel with this link, which works once (`{brain} people link` prints another):
  {link}
Or ask for work in another terminal:
  {brain} ask --wait \"Fix the failing test\"
To offer another repository:
  {hand} repo add PATH

Ctrl-C stops it, and keeps the data.",
        data = data.path().display(),
        trouble = trouble.unwrap_or_default(),
    )
}
