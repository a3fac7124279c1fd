//! The commands that use the database itself: `brain serve` and `brain token`.

use std::{path::PathBuf, pin::pin, time::Duration};

use anyhow::{Context, ensure};
use clap::Subcommand;
use serde_json::json;

use super::{
    client::{print, print_json},
    layout::table,
};
use crate::{
    config::{Config, env},
    ids, local,
    serve::{Server, interrupted},
    states::TokenRole,
    store::{self, Db},
    text::counted,
    tokens,
};

const RECONNECT: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Serve {
    /// The brain.toml to read [env: BRAIN_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address to listen on [default: 127.0.0.1:7700] [env: BRAIN_LISTEN]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
}

impl Serve {
    pub fn config(&self) -> anyhow::Result<Config> {
        let config = Config::load(self.config.as_deref())?;
        Ok(Config { listen: self.listen.clone().unwrap_or(config.listen), ..config })
    }
}

pub const NO_DATABASE: &str =
    "set DATABASE_URL, such as postgres://USER:PASSWORD@HOST/DATABASE; `brain up` brings its own database";

pub async fn serve(serve: Serve) -> anyhow::Result<()> {
    let (patience, url) = (serve.config()?.limits.drain, env("DATABASE_URL").context(NO_DATABASE)?);
    crate::serve::raise_descriptor_limit();
    let mut shutdown = pin!(interrupted()?);
    let server = tokio::select! {
        server = start(&serve, &url) => server?,
        () = &mut shutdown => return Ok(()),
    };
    print(&format!("listening on {}", server.listening_on()));
    server.run(shutdown, patience).await
}

/// Waits out a database that is away. One that turns the brain down, as for a wrong password, is an error.
async fn start(serve: &Serve, url: &str) -> anyhow::Result<Server> {
    let mut told = String::new();
    loop {
        let error = match async { Server::bind(serve.config()?, Db::open(url).await?).await }.await {
            Err(error) if error.chain().filter_map(|cause| cause.downcast_ref()).any(store::is_outage) => error,
            result => return result,
        };
        let why = error.root_cause().to_string();
        if why != told {
            tracing::warn!("waiting for the database at DATABASE_URL: {why}");
            told = why;
        }
        tokio::time::sleep(RECONNECT).await;
    }
}

#[derive(Subcommand)]
pub enum Token {
    /// Print a new token. It is stored hashed, so it cannot be shown again
    Create {
        /// The person or system that holds it
        name: String,
        #[arg(long)]
        role: TokenRole,
        /// The space that it is for. Without it, an operator's is for the whole brain, and any other for `default`
        #[arg(long, value_name = "NAME")]
        space: Option<String>,
    },
    /// List who holds tokens
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Revoke all tokens of a name
    Revoke { name: String },
}

/// DATABASE_URL, or that of a local `brain up`.
pub fn database_url() -> anyhow::Result<String> {
    env("DATABASE_URL").or_else(|| local::read_latest("database-url")).context(NO_DATABASE)
}

pub async fn token(action: Token) -> anyhow::Result<()> {
    let db = Db::open_as_is(&database_url()?).await?;
    // The first token may be made before the first replica starts.
    db.set_up_if_empty().await?;
    db.require_schema().await?;
    let mut conn = db.conn().await?;
    match action {
        Token::Create { name, role, space } => print(&tokens::create(&mut conn, &name, role, space.as_deref()).await?),
        Token::List { json: true } => print_json(&json!({"tokens": store::tokens::list(&mut conn).await?})),
        Token::List { json: false } => {
            let columns = [("NAME", "/name"), ("ROLE", "/role"), ("SPACE", "/space"), ("CREATED", "/created_at")];
            let mut all = store::tokens::list(&mut conn).await?;
            all.iter_mut().filter(|token| token.unscoped).for_each(|token| token.space = "(all)".into());
            print(&table(&json!(all), &columns, "No tokens."));
        }
        Token::Revoke { name } => {
            let name = ids::name(&name).map_err(anyhow::Error::msg)?;
            let count = tokens::revoke(&mut conn, &name).await?;
            ensure!(count > 0, "{name} holds no token; see `brain token list`");
            print(&format!("Revoked {} of {name}.", counted(count, "token")));
        }
    }
    Ok(())
}
