//! All SQL, a file for each group of tables. Nothing here decides anything.

pub mod arrivals;
pub mod assignments;
pub mod attachments;
pub mod audit;
pub mod chats;
mod db;
pub mod decisions;
pub mod deliveries;
pub mod diffs;
pub mod documents;
pub mod inbox;
pub mod incidents;
pub mod inputs;
pub mod intake;
pub mod jobs;
pub mod leases;
pub mod ledgers;
pub mod links;
pub mod machines;
pub mod memories;
pub mod moves;
pub mod overview;
pub mod people;
mod pool;
pub mod posts;
pub mod prompts;
pub mod pulls;
pub mod replicas;
pub mod retention;
pub mod schedules;
mod schema;
pub mod sessions;
pub mod sign_ins;
pub mod sources;
pub mod spaces;
pub mod subagents;
pub mod targets;
pub mod tickets;
pub mod tokens;
pub mod triggers;
pub mod usage;
pub mod vitals;
pub mod watches;

pub use db::{Db, is_outage, is_undone};
pub use pool::Transaction;

pub type Conn = sqlx::PgConnection;
pub type Time = chrono::DateTime<chrono::Utc>;

pub async fn now(conn: &mut Conn) -> sqlx::Result<Time> {
    sqlx::query_scalar!(r#"SELECT clock() AS "now!""#).fetch_one(conn).await
}

/// For an array parameter. A costly query takes it through a subquery, or Postgres would plan anew for each length.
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
