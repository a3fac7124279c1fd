//! The whole system's signs of life, for the Watchdog and the metrics.

use sqlx::{Result, query, query_as, query_scalar};

use super::{Conn, Time};
use crate::{
    ids::{SessionId, SpaceId, TicketId, TriggerId},
    states::RoleName,
};

pub async fn live_replicas(conn: &mut Conn) -> Result<i64> {
    query_scalar!(r#"SELECT count(*) AS "count!" FROM replicas WHERE alive_until > now()"#).fetch_one(conn).await
}

/// A session that runs, or would if it had its machine, a slot or its model.
pub struct Active {
    pub id: SessionId,
    pub space: SpaceId,
    pub role: RoleName,
    pub ticket: Option<TicketId>,
    pub epoch: i64,
    /// Since when the replica that runs it has been up. None if none runs it.
    pub held_since: Option<Time>,
    /// Of its newest entry.
    pub seq: i32,
    pub began_at: Option<Time>,
    /// Model calls in a row.
    pub failures: i32,
    pub is_opening: bool,
    pub has_job: bool,
}

/// Without those that wait for a slot or for a machine.
pub async fn active(conn: &mut Conn) -> Result<Vec<Active>> {
    query_as!(
        Active,
        r#"SELECT s.id, s.space_id AS space, s.role, s.ticket_id AS ticket, s.epoch, s.failures,
                  (SELECT up_since FROM replicas WHERE id = s.holder AND alive_until > now()) AS held_since,
                  coalesce((SELECT max(seq) FROM entries WHERE session_id = s.id), -1) AS "seq!",
                  (SELECT created_at FROM entries WHERE session_id = s.id ORDER BY seq LIMIT 1) AS began_at,
                  EXISTS (SELECT FROM assignments WHERE ticket_id = s.ticket_id AND root IS NULL) AS "is_opening!",
                  EXISTS (SELECT FROM jobs WHERE ticket_id = s.ticket_id AND running) AS "has_job!"
           FROM sessions s WHERE s.runnable_at IS NOT NULL AND (s.holder IS NOT NULL OR s.failures > 0)
             AND (s.machine_id IS NULL OR is_alive((SELECT replica_id FROM machines WHERE id = s.machine_id)))
           ORDER BY s.id"#
    )
    .fetch_all(conn)
    .await
}

pub struct Backlog {
    pub space: String,
    pub count: i64,
    pub oldest: TriggerId,
}

/// Triggers that the gate or the Router has left for `patience_s`, though nothing holds either back.
pub async fn backlogs(conn: &mut Conn, patience_s: f64) -> Result<Vec<Backlog>> {
    query_as!(
        Backlog,
        r#"WITH waiting AS (
               SELECT trigger_id FROM decisions d WHERE outcome = 'received' AND NOT is_arriving AND NOT EXISTS (
                   SELECT FROM triggers t JOIN arrivals a USING (thread_id) WHERE t.id = d.trigger_id)
               UNION ALL
               SELECT i.trigger_id FROM sessions s JOIN inbox i ON i.session_id = s.id
               WHERE s.role = 'router' AND (s.runnable_at IS NULL OR s.runnable_at <= clock()) AND s.failures = 0
                 AND i.offers = 0 AND i.text = '' AND NOT EXISTS (SELECT FROM holds WHERE name = 'pause'))
           SELECT p.name AS "space!", count(*) AS "count!", min(t.id) AS "oldest!: TriggerId"
           FROM waiting w JOIN triggers t ON t.id = w.trigger_id JOIN spaces p ON p.id = t.space_id
           WHERE t.created_at < clock() - make_interval(secs => $1) AND is_up_for($1) GROUP BY p.name"#,
        patience_s
    )
    .fetch_all(conn)
    .await
}

pub struct SourceTrouble {
    pub source: String,
    pub what: String,
    pub error: Option<String>,
}

/// Posts that are overdue or were lately given up, and parts of a source that have failed for `patience_s`.
pub async fn source_troubles(conn: &mut Conn, patience_s: f64) -> Result<Vec<SourceTrouble>> {
    query_as!(
        SourceTrouble,
        r#"SELECT h.source AS "source!", count(*) || ' post(s) overdue' AS "what!", max(p.error) AS error
           FROM posts p JOIN threads h ON h.id = p.thread_id
           WHERE sent_at IS NULL AND failed_at IS NULL AND due_at < clock() - make_interval(secs => $1) AND is_up_for($1)
           GROUP BY h.source
           UNION ALL
           SELECT h.source, count(*) || ' post(s) given up', max(p.error) FROM posts p JOIN threads h ON h.id = p.thread_id
           WHERE failed_at IS NOT NULL AND failed_at > clock() - interval '1 hour' AND is_reply(purpose) GROUP BY h.source
           UNION ALL
           SELECT source, part || ' fails', error FROM source_faults
           WHERE since < clock() - make_interval(secs => $1) AND is_alive((SELECT holder FROM sources WHERE name = source))
           ORDER BY 1, 2"#,
        patience_s
    )
    .fetch_all(conn)
    .await
}

/// Each is a metric's name, the value of its label if it has one, and its value.
pub async fn gauges(conn: &mut Conn) -> Result<Vec<(String, String, f64)>> {
    query!(
        r#"SELECT 'tickets_open' AS "name!", stage AS "label!: String", count(*)::float8 AS "value!" FROM tickets
           WHERE stage IN ('waiting_for_machine', 'working', 'asking', 'parked') GROUP BY stage
           UNION ALL SELECT 'machines', CASE WHEN state <> 'approved' THEN state WHEN is_alive(replica_id) THEN 'online'
                                        ELSE 'offline' END, count(*) FROM machines GROUP BY 2
           UNION ALL SELECT 'sessions', CASE WHEN is_alive(holder) THEN 'running' WHEN runnable_at <= clock() THEN 'queued'
                                        ELSE 'waiting' END, count(*) FROM sessions WHERE runnable_at IS NOT NULL GROUP BY 2
           UNION ALL SELECT 'triggers_waiting', 'gate', count(*) FROM decisions
               WHERE space_id = ANY(ARRAY(SELECT id FROM spaces)) AND outcome = 'received'
           UNION ALL SELECT 'triggers_waiting', 'router', count(i.trigger_id)
                     FROM sessions s JOIN inbox i ON i.session_id = s.id WHERE s.role = 'router'
           UNION ALL SELECT 'posts', 'due', count(*) FROM posts WHERE sent_at IS NULL AND failed_at IS NULL AND due_at <= clock()
           UNION ALL SELECT 'posts', 'failed', count(*) FROM posts WHERE failed_at IS NOT NULL
           UNION ALL SELECT 'incidents_open', kind, count(*) FROM incidents WHERE cleared_at IS NULL GROUP BY kind
           UNION ALL SELECT 'replicas', '', count(*) FROM replicas WHERE alive_until > now()
           UNION ALL SELECT 'watchdog_up', '', count(*) FROM watchdog WHERE due_at > clock()"#
    )
    .map(|row| (row.name, row.label, row.value))
    .fetch_all(conn)
    .await
}
