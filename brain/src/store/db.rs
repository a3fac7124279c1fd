//! The connections to Postgres, which may restart, fail over or sit behind PgBouncer.

use std::{
    sync::{
        Arc, RwLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use sqlx::{
    ConnectOptions, Connection, PgPool,
    postgres::{PgConnectOptions, PgListener, PgPoolOptions},
};
use tokio::sync::Notify;

use super::{
    Conn,
    pool::{Lent, Pool, Transaction},
};
use crate::config::env;

const CONNECTIONS: u32 = 16;
const PATIENCE: Duration = Duration::from_secs(10);
/// While the database is known to be away, callers are not kept waiting for it.
const PATIENCE_IN_OUTAGE: Duration = Duration::from_secs(1);
/// Pauses between tries to connect grow to a fifth of this, so the heartbeat is back soon after the database.
const HEARTBEAT_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Db(Arc<Shared>);

struct Shared {
    options: PgConnectOptions,
    /// For LISTEN, which a pooler in transaction mode does not pass on.
    direct: PgConnectOptions,
    pools: RwLock<Pools>,
    is_away: AtomicBool,
    stalled: Notify,
}

struct Pools {
    work: Arc<Pool>,
    /// The heartbeat must not queue behind work.
    heartbeat: PgPool,
}

impl Pools {
    fn new(options: &PgConnectOptions) -> Self {
        Self { work: Pool::over(pool(options, CONNECTIONS, PATIENCE)), heartbeat: pool(options, 1, HEARTBEAT_PATIENCE) }
    }
}

fn pool(options: &PgConnectOptions, size: u32, patience: Duration) -> PgPool {
    let pool = PgPoolOptions::new().max_connections(size).acquire_timeout(patience).test_before_acquire(false);
    // Compiling a statement takes 10 to 100 ms at each run, and Postgres does it for any that it takes to be costly.
    let pool =
        pool.after_connect(|conn, _| Box::pin(async { sqlx::raw_sql("SET jit = off").execute(conn).await.map(drop) }));
    pool.connect_lazy_with(options.clone())
}

fn options(variable: &str, url: &str) -> anyhow::Result<PgConnectOptions> {
    let wrong = || format!("{variable} should look like postgres://USER:PASSWORD@HOST/DATABASE");
    let options: PgConnectOptions = url.trim().parse().with_context(wrong)?;
    // PgBouncer refuses a connection that sets `extra_float_digits`, which binary results do not need.
    Ok(options.application_name("manyhands").extra_float_digits(None).disable_statement_logging())
}

impl Db {
    /// Connects to DATABASE_URL and brings the schema up to date.
    pub async fn open(url: &str) -> anyhow::Result<Self> {
        Self::open_as_is(url).await?.migrated().await
    }

    /// The same for a Postgres that this program has started, of which the environment knows nothing.
    pub async fn open_private(url: &str) -> anyhow::Result<Self> {
        Self::connect(options("the private database's URL", url)?, None).await?.migrated().await
    }

    /// For a command that may be newer than the replicas, which could not restart after it had migrated.
    pub async fn open_as_is(url: &str) -> anyhow::Result<Self> {
        let direct = env("DATABASE_DIRECT_URL").map(|url| options("DATABASE_DIRECT_URL", &url)).transpose()?;
        Self::connect(options("DATABASE_URL", url)?, direct).await
    }

    async fn connect(options: PgConnectOptions, direct: Option<PgConnectOptions>) -> anyhow::Result<Self> {
        let mut conn = options.connect().await.context("cannot connect to the database at DATABASE_URL")?;
        let db = Self(Arc::new(Shared {
            direct: direct.unwrap_or(options.clone()),
            pools: Pools::new(&options).into(),
            is_away: false.into(),
            stalled: Notify::new(),
            options,
        }));
        check(&mut conn).await?;
        // A pooler that mixes up prepared statements shows it on the second connection at the latest.
        check(&mut *db.conn().await?).await?;
        conn.close().await?;
        Ok(db)
    }

    pub async fn conn(&self) -> sqlx::Result<Lent> {
        let pool = self.0.pools.read().expect("not poisoned").work.clone();
        pool.lend(if self.is_away() { PATIENCE_IN_OUTAGE } else { PATIENCE }).await
    }

    /// For what runs often: after a success the connection needs no test before its next use.
    pub async fn with<T, E: From<sqlx::Error>>(
        &self,
        work: impl AsyncFnOnce(&mut Conn) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut conn = self.conn().await?;
        work(&mut conn).await.inspect(|_| conn.give_back())
    }

    pub async fn begin(&self) -> sqlx::Result<Transaction> {
        self.conn().await?.begin("BEGIN").await
    }

    /// For locking rows that others wait for, which a frozen replica must not keep. Its statements find their rows by
    /// key: planning them for each value would take longer than their work, and a small table may not stay small.
    pub async fn begin_brief(&self) -> sqlx::Result<Transaction> {
        let begin = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '4s';
                     SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL enable_seqscan = off";
        self.conn().await?.begin(begin).await
    }

    /// A read-only transaction whose queries all see one moment.
    pub async fn snapshot(&self) -> sqlx::Result<Transaction> {
        self.conn().await?.begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await
    }

    pub(super) fn heartbeat_pool(&self) -> PgPool {
        self.0.pools.read().expect("not poisoned").heartbeat.clone()
    }

    pub(super) async fn listener(&self) -> sqlx::Result<PgListener> {
        PgListener::connect_with(&pool(&self.0.direct, 1, HEARTBEAT_PATIENCE)).await
    }

    pub fn is_away(&self) -> bool {
        self.0.is_away.load(Ordering::Relaxed)
    }

    /// After a failure all connections are made anew: the idle ones are dead, or lead to a server that is now a standby.
    pub fn set_away(&self, is_away: bool) {
        self.0.is_away.store(is_away, Ordering::Relaxed);
        if is_away {
            self.renew();
        }
    }

    pub fn renew(&self) {
        *self.0.pools.write().expect("not poisoned") = Pools::new(&self.0.options);
    }

    /// The server has vanished without closing its connections, so whoever waits on one would wait for ever.
    pub fn declare_stalled(&self) {
        self.set_away(true);
        self.0.stalled.notify_waiters();
    }

    /// Resolves at the next [`Self::declare_stalled`].
    pub fn stalled(&self) -> impl Future<Output = ()> {
        self.0.stalled.notified()
    }
}

async fn check(conn: &mut Conn) -> anyhow::Result<()> {
    let encoding = sqlx::query_scalar!(r#"SELECT current_setting('server_encoding') AS "name!""#).fetch_one(conn).await;
    match encoding {
        // A prepared statement exists already, or does not.
        Err(sqlx::Error::Database(error)) if matches!(error.code().as_deref(), Some("42P05" | "26000")) => bail!(
            "the pooler at DATABASE_URL mixes up prepared statements. In transaction mode, PgBouncer must be version \
             1.21 or later, with `max_prepared_statements = 500`"
        ),
        Err(error) => return Err(error.into()),
        Ok(name) => ensure!(name == "UTF8", "the database's encoding is {name}; create it with ENCODING 'UTF8'"),
    }
    Ok(())
}

/// Whether the same statement may well work later. Anything else is a fault of the statement or its rows.
pub fn is_outage(error: &sqlx::Error) -> bool {
    use sqlx::Error::{Database, Io, PoolClosed, PoolTimedOut, Protocol, Tls};
    match error {
        // The connection, the transaction's state, a conflict, resources, a lock, an operator, the system.
        Database(error) => error
            .code()
            .is_some_and(|code| ["08", "25", "40", "53", "55", "57", "58"].iter().any(|class| code.starts_with(class))),
        other => matches!(other, Io(_) | Tls(_) | Protocol(_) | PoolTimedOut | PoolClosed),
    }
}

/// Whether a statement is known to have had no effect, though the database is there: a bad row, or a deadlock.
pub fn is_undone(error: &sqlx::Error) -> bool {
    !is_outage(error) || error.as_database_error().and_then(|it| it.code()).is_some_and(|it| it == "40P01")
}
