//! All SQL, a file for each group of tables. Nothing here decides anything.

pub mod arrivals;
pub mod assignments;
pub mod attachments;
pub mod audit;
pub mod chats;
pub mod decisions;
pub mod deliveries;
pub mod diffs;
pub mod documents;
pub mod inbox;
pub mod inputs;
pub mod jobs;
pub mod leases;
pub mod ledgers;
pub mod machines;
pub mod memories;
pub mod overview;
pub mod people;
pub mod posts;
pub mod prompts;
pub mod pulls;
pub mod replicas;
pub mod schedules;
pub mod sessions;
pub mod sign_ins;
pub mod sources;
pub mod spaces;
pub mod subagents;
pub mod tickets;
pub mod tokens;
pub mod triggers;
pub mod usage;
pub mod watches;

use std::time::Duration;

use anyhow::{Context, ensure};
use sqlx::{
    ConnectOptions, Connection, PgPool, Postgres, Transaction,
    migrate::MigrateError,
    pool::PoolConnection,
    postgres::{PgConnectOptions, PgPoolOptions},
};

pub type Conn = sqlx::PgConnection;
pub type Time = chrono::DateTime<chrono::Utc>;

const CONNECTIONS: u32 = 16;

#[derive(Clone)]
pub struct Db {
    pool: PgPool,
    /// For the heartbeat and the listener, which must not queue behind work.
    reserve: PgPool,
}

impl Db {
    /// Connects and brings the schema up to date.
    pub async fn open(url: &str) -> anyhow::Result<Self> {
        let options: PgConnectOptions =
            url.trim().parse().context("DATABASE_URL should look like postgres://USER:PASSWORD@HOST/DATABASE")?;
        let options = options.application_name("manyhands").disable_statement_logging();
        let mut conn = options.connect().await.context("cannot connect to the database at DATABASE_URL")?;
        let encoding =
            sqlx::query_scalar!(r#"SELECT current_setting('server_encoding') AS "name!""#).fetch_one(&mut conn).await?;
        ensure!(encoding == "UTF8", "the database's encoding is {encoding}; create it with ENCODING 'UTF8'");
        // Otherwise every start logs that the table of migrations exists.
        sqlx::raw_sql("SET client_min_messages = warning").execute(&mut conn).await?;
        match sqlx::migrate!().run(&mut conn).await {
            Err(MigrateError::VersionMissing(version)) => {
                anyhow::bail!("a newer brain wrote this database (schema {version}): upgrade this one")
            }
            result => result.context("cannot migrate the database")?,
        }
        conn.close().await?;
        let pool = |size| {
            PgPoolOptions::new()
                .max_connections(size)
                .acquire_timeout(Duration::from_secs(10))
                .test_before_acquire(false)
                .connect_lazy_with(options.clone())
        };
        Ok(Self { pool: pool(CONNECTIONS), reserve: pool(2) })
    }

    pub async fn conn(&self) -> sqlx::Result<PoolConnection<Postgres>> {
        self.pool.acquire().await
    }

    pub async fn begin(&self) -> sqlx::Result<Transaction<'static, Postgres>> {
        self.pool.begin().await
    }

    /// A read-only transaction whose queries all see one moment.
    pub async fn snapshot(&self) -> sqlx::Result<Transaction<'static, Postgres>> {
        self.pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await
    }
}

pub async fn now(conn: &mut Conn) -> sqlx::Result<Time> {
    sqlx::query_scalar!(r#"SELECT clock() AS "now!""#).fetch_one(conn).await
}

fn numbers<T: Copy + Into<i64>>(ids: &[T]) -> Vec<i64> {
    ids.iter().map(|&id| id.into()).collect()
}

/// For a jsonb column, which refuses a NUL. A machine can send one in any string.
fn storable(value: &impl serde::Serialize) -> serde_json::Value {
    fn mend(value: &mut serde_json::Value) {
        match value {
            serde_json::Value::String(text) => *text = crate::text::Text::from(std::mem::take(text)).into(),
            serde_json::Value::Array(items) => items.iter_mut().for_each(mend),
            serde_json::Value::Object(fields) => fields.values_mut().for_each(mend),
            _ => {}
        }
    }
    let mut value = serde_json::json!(value);
    mend(&mut value);
    value
}

pub async fn savepoint(conn: &mut Conn) -> sqlx::Result<()> {
    sqlx::raw_sql("SAVEPOINT tool").execute(conn).await.map(drop)
}

pub async fn undo_to_savepoint(conn: &mut Conn) -> sqlx::Result<()> {
    sqlx::raw_sql("ROLLBACK TO tool").execute(conn).await.map(drop)
}
