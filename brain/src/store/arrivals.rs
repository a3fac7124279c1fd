//! Triggers that wait for their source to fetch more.

use sqlx::{Result, query, query_as};

use super::Conn;
use crate::ids::{ThreadId, TriggerId};

pub async fn insert(conn: &mut Conn, trigger: TriggerId, details: &str) -> Result<()> {
    query!(
        "INSERT INTO arrivals (trigger_id, thread_id, source, details)
         SELECT id, thread_id, source, $2 FROM triggers WHERE id = $1",
        trigger.0,
        details
    )
    .execute(conn)
    .await
    .map(drop)
}

pub struct Arrival {
    pub trigger: TriggerId,
    pub thread: ThreadId,
    pub details: String,
    pub attempts: i32,
}

/// The first of each thread, unless it waits for a retry.
pub async fn due(conn: &mut Conn, source: &str) -> Result<Vec<Arrival>> {
    query_as!(
        Arrival,
        r#"SELECT trigger_id AS "trigger: _", thread_id AS "thread: _", details, attempts FROM arrivals a
           WHERE source = $1 AND retry_at <= clock()
             AND NOT EXISTS (SELECT FROM arrivals WHERE thread_id = a.thread_id AND trigger_id < a.trigger_id)
           ORDER BY trigger_id LIMIT 16"#,
        source
    )
    .fetch_all(conn)
    .await
}

pub async fn postpone(conn: &mut Conn, trigger: TriggerId, attempts: i32, pause_s: f64) -> Result<()> {
    query!(
        "UPDATE arrivals SET attempts = $2, retry_at = clock() + make_interval(secs => $3) WHERE trigger_id = $1",
        trigger.0,
        attempts,
        pause_s
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Returns whether it was still there.
pub async fn remove(conn: &mut Conn, trigger: TriggerId) -> Result<bool> {
    Ok(query!("DELETE FROM arrivals WHERE trigger_id = $1", trigger.0).execute(conn).await?.rows_affected() > 0)
}
