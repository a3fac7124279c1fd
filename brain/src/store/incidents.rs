//! What the Watchdog has found and done.

use serde::Serialize;
use sqlx::{Result, query, query_as, query_scalar};

use super::{Conn, Time};
use crate::{
    ids::{SessionId, TicketId},
    states::{Course, IncidentKind, Remedy},
};

/// What is wrong at this moment.
#[derive(Clone)]
pub struct Finding {
    pub kind: IncidentKind,
    /// One incident is open for each kind and subject.
    pub subject: String,
    pub session: Option<SessionId>,
    pub ticket: Option<TicketId>,
    /// Ids and figures only, because it leaves the brain.
    pub summary: String,
    pub evidence: String,
}

/// Returns its incident: the open one, one that was cleared within `relapse_s`, or a new one.
pub async fn raise(conn: &mut Conn, finding: &Finding, relapse_s: f64) -> Result<i64> {
    query_scalar!(
        r#"WITH old AS (
               UPDATE incidents SET cleared_at = NULL, summary = $5, evidence = $6
               WHERE id = (SELECT max(id) FROM incidents WHERE kind = $1 AND subject = $2)
                 AND (cleared_at IS NULL OR cleared_at > clock() - make_interval(secs => $7)) RETURNING id),
           new AS (
               INSERT INTO incidents (kind, subject, session_id, ticket_id, summary, evidence)
               SELECT $1, $2, $3, $4, $5, $6 WHERE NOT EXISTS (SELECT FROM old)
               ON CONFLICT (kind, subject) WHERE cleared_at IS NULL DO UPDATE SET summary = $5 RETURNING id)
           SELECT id AS "id!" FROM old UNION ALL SELECT id FROM new"#,
        finding.kind.as_str(),
        finding.subject,
        finding.session.map(i64::from),
        finding.ticket.map(i64::from),
        finding.summary,
        finding.evidence,
        relapse_s
    )
    .fetch_one(conn)
    .await
}

/// Also records that the Watchdog is there, and by when it will be again.
pub async fn clear_all_but(conn: &mut Conn, open: &[i64], due_in_s: f64) -> Result<()> {
    query!(
        "WITH cleared AS (UPDATE incidents SET cleared_at = clock() WHERE cleared_at IS NULL AND id <> ALL($1))
         INSERT INTO watchdog (seen_at, due_at) VALUES (clock(), clock() + make_interval(secs => $2))
         ON CONFLICT (only_row) DO UPDATE SET seen_at = excluded.seen_at, due_at = excluded.due_at",
        open,
        due_in_s
    )
    .execute(conn)
    .await
    .map(drop)
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Presence {
    /// When it last made its checks.
    pub seen_at: Option<Time>,
    pub running: bool,
    /// It does not run, though the brain has been up for a minute.
    pub missing: bool,
}

pub async fn presence(conn: &mut Conn) -> Result<Presence> {
    query_as!(
        Presence,
        r#"SELECT max(seen_at) AS seen_at, coalesce(max(due_at) > clock(), false) AS "running!",
                  coalesce(max(due_at) <= clock(), true) AND is_up_for(60) AS "missing!" FROM watchdog"#
    )
    .fetch_one(conn)
    .await
}

/// Takes the next alert that is due, and puts its next try off by `retry_s`.
pub async fn take_alert(conn: &mut Conn, retry_s: f64) -> Result<Option<Incident>> {
    let id = query_scalar!(
        "UPDATE incidents SET alert_at = now() + make_interval(secs => $1) WHERE id = (
             SELECT id FROM incidents WHERE alert_at <= now() ORDER BY id LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)
         RETURNING id",
        retry_s
    )
    .fetch_all(&mut *conn)
    .await?;
    Ok(get_all(conn, &id).await?.pop())
}

pub async fn mark_alerted(conn: &mut Conn, id: i64) -> Result<()> {
    query!("UPDATE incidents SET alert_at = NULL WHERE id = $1", id).execute(conn).await.map(drop)
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Incident {
    pub id: i64,
    pub kind: IncidentKind,
    pub session: Option<SessionId>,
    pub ticket: Option<TicketId>,
    pub summary: String,
    pub evidence: String,
    pub opened_at: Time,
    /// Null while it lasts.
    pub cleared_at: Option<Time>,
    /// Oldest first.
    pub actions: Vec<Intervention>,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Intervention {
    pub remedy: Remedy,
    pub evidence: String,
    pub at: Time,
}

/// Newest first.
async fn get_all(conn: &mut Conn, ids: &[i64]) -> Result<Vec<Incident>> {
    let mut all = Vec::new();
    for row in query!("SELECT * FROM incidents WHERE id = ANY($1) ORDER BY id DESC", ids).fetch_all(&mut *conn).await? {
        all.push(Incident {
            id: row.id,
            kind: row.kind,
            session: row.session_id,
            ticket: row.ticket_id,
            summary: row.summary,
            evidence: row.evidence,
            opened_at: row.opened_at,
            cleared_at: row.cleared_at,
            actions: interventions(conn, row.id).await?,
        });
    }
    Ok(all)
}

/// The newest `limit` below `before`.
pub async fn list(conn: &mut Conn, only_open: bool, before: i64, limit: i64) -> Result<Vec<Incident>> {
    let ids = query_scalar!(
        // The open ones are few and have their own index, which an order by `id` would pass over.
        r#"WITH open AS MATERIALIZED (SELECT id FROM incidents WHERE cleared_at IS NULL)
           SELECT id AS "id!" FROM open WHERE $1 AND id < $2
           UNION ALL (SELECT id FROM incidents WHERE NOT $1 AND id < $2 ORDER BY id DESC LIMIT $3)
           ORDER BY 1 DESC LIMIT $3"#,
        only_open,
        before,
        limit
    )
    .fetch_all(&mut *conn)
    .await?;
    get_all(conn, &ids).await
}

/// The newest about a session, or about any of a ticket's.
pub async fn about(conn: &mut Conn, session: SessionId, ticket: Option<TicketId>) -> Result<Vec<Incident>> {
    let ids = query_scalar!(
        "SELECT id FROM incidents WHERE subject = $1 OR ticket_id = $2 ORDER BY id DESC LIMIT 10",
        session.to_string(),
        ticket.map(i64::from)
    )
    .fetch_all(&mut *conn)
    .await?;
    get_all(conn, &ids).await
}

pub async fn interventions(conn: &mut Conn, incident: i64) -> Result<Vec<Intervention>> {
    query_as!(
        Intervention,
        "SELECT remedy, evidence, created_at AS at FROM interventions WHERE incident_id = $1 ORDER BY id",
        incident
    )
    .fetch_all(conn)
    .await
}

pub async fn add_intervention(conn: &mut Conn, incident: i64, remedy: Remedy, evidence: &str) -> Result<()> {
    query!(
        "INSERT INTO interventions (incident_id, remedy, evidence) VALUES ($1, $2, $3)",
        incident,
        remedy.as_str(),
        evidence
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Fences whoever runs the session, and lets it run again. With `afresh` it starts a new context.
pub async fn restart(conn: &mut Conn, session: SessionId, afresh: bool) -> Result<()> {
    query!(
        "UPDATE sessions SET holder = NULL, epoch = epoch + 1, stale = stale OR $2 WHERE id = $1 AND NOT suspended",
        session.0,
        afresh
    )
    .execute(conn)
    .await
    .map(drop)
}

/// False if the session has had a review within `every_s`.
pub async fn begin_review(conn: &mut Conn, session: SessionId, seq: i32, every_s: f64) -> Result<bool> {
    let result = query!(
        "INSERT INTO reviews (session_id, seq) SELECT $1, $2 WHERE NOT EXISTS (
             SELECT FROM reviews WHERE session_id = $1 AND created_at > clock() - make_interval(secs => $3))
         ON CONFLICT DO NOTHING",
        session.0,
        seq,
        every_s
    );
    Ok(result.execute(conn).await?.rows_affected() > 0)
}

pub async fn end_review(
    conn: &mut Conn,
    session: SessionId,
    seq: i32,
    verdict: Option<Course>,
    reason: &str,
) -> Result<()> {
    query!(
        "UPDATE reviews SET verdict = $3, reason = $4 WHERE session_id = $1 AND seq = $2",
        session.0,
        seq,
        verdict.map(Course::as_str),
        reason
    )
    .execute(conn)
    .await
    .map(drop)
}

pub struct Review {
    pub seq: i32,
    pub verdict: Option<Course>,
    pub reason: String,
    pub created_at: Time,
    /// The Watchdog has done something to the session since.
    pub is_acted_on: bool,
}

pub async fn latest_review(conn: &mut Conn, session: SessionId) -> Result<Option<Review>> {
    query_as!(
        Review,
        r#"SELECT seq, verdict, reason, created_at, EXISTS (
                      SELECT FROM incidents i JOIN interventions a ON a.incident_id = i.id
                      WHERE i.subject = $2 AND a.created_at > r.created_at) AS "is_acted_on!"
           FROM reviews r WHERE session_id = $1 ORDER BY seq DESC LIMIT 1"#,
        session.0,
        session.to_string()
    )
    .fetch_optional(conn)
    .await
}
