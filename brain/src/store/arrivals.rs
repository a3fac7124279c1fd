//! Triggers that wait for their source to fetch more.

use sqlx::{Result, query, query_as};

use super::{Conn, triggers::Trigger};
use crate::ids::{ThreadId, TriggerId};

pub struct Arrival {
    pub trigger: TriggerId,
    pub thread: ThreadId,
    pub details: String,
    pub attempts: i32,
}

/// The first of each thread, unless it waits for a retry. Threads that hold something urgent come first, and a thread
/// may come more than once.
pub async fn due(conn: &mut Conn, source: &str) -> Result<Vec<Arrival>> {
    query_as!(
        Arrival,
        r#"SELECT a.trigger_id AS "trigger!: _", a.thread_id AS "thread!: _", details AS "details!", attempts AS "attempts!"
           FROM ((SELECT first.* FROM (SELECT * FROM arrivals WHERE is_urgent ORDER BY trigger_id OFFSET 0) urgent,
                      LATERAL (SELECT * FROM arrivals WHERE thread_id = urgent.thread_id ORDER BY thread_id, trigger_id LIMIT 1) first
                  WHERE first.source = $1 AND first.retry_at <= clock() AND urgent.trigger_id = (
                      SELECT trigger_id FROM arrivals WHERE thread_id = urgent.thread_id AND is_urgent
                      ORDER BY thread_id, trigger_id LIMIT 1)
                  LIMIT 8)
                 UNION ALL
                 (SELECT * FROM (SELECT * FROM arrivals ORDER BY trigger_id OFFSET 0) oldest
                  WHERE source = $1 AND retry_at <= clock() AND trigger_id = (
                      SELECT trigger_id FROM arrivals WHERE thread_id = oldest.thread_id ORDER BY thread_id, trigger_id LIMIT 1)
                  LIMIT 16)) a"#,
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

/// Writes what the source has fetched, and lets the trigger on to the gate or, if it is `void`, ends it. Nothing has read
/// the trigger yet, so this needs no lock. Returns false if it had been done already.
pub async fn finish(conn: &mut Conn, trigger: &Trigger, void: Option<&str>) -> Result<bool> {
    let finished = query!(
        "WITH gone AS (DELETE FROM arrivals WHERE trigger_id = $1 RETURNING 1),
         completed AS (
             UPDATE triggers SET account = $2, sender = $3, addressed = $4, text = $5, address = $6
             WHERE id = $1 AND EXISTS (SELECT FROM gone)
               AND (account, sender, addressed, text, address) IS DISTINCT FROM ($2, $3, $4, $5, $6))
         UPDATE decisions SET is_arriving = false, reason = coalesce($7, reason),
                outcome = CASE WHEN $7::text IS NULL THEN outcome ELSE 'filtered' END
         WHERE trigger_id = $1 AND EXISTS (SELECT FROM gone)",
        trigger.id.0,
        trigger.account,
        trigger.sender.as_str(),
        trigger.addressed,
        trigger.text,
        trigger.address,
        void
    );
    Ok(finished.execute(conn).await?.rows_affected() > 0)
}
