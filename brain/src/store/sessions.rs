//! Sessions as others see and change them, and their logs.

use serde::Serialize;
use sqlx::{Result, query, query_as, query_scalar};

use super::{Conn, Time};
use crate::{
    ids::{SessionId, SpaceId, ThreadId, TicketId},
    money::Amount,
    states::RoleName,
};

pub async fn assessor_of(conn: &mut Conn, space: SpaceId, thread: ThreadId) -> Result<SessionId> {
    query_scalar!(
        r#"WITH old AS (SELECT id FROM sessions WHERE role = 'assessor' AND thread_id = $2),
           new AS (INSERT INTO sessions (space_id, role, thread_id)
                   SELECT $1, 'assessor', $2 WHERE NOT EXISTS (SELECT FROM old) RETURNING id)
           SELECT id AS "id!: SessionId" FROM old UNION ALL SELECT id FROM new"#,
        space.0,
        thread.0
    )
    .fetch_one(conn)
    .await
}

pub struct Suspended {
    pub allowance_scopes: Vec<String>,
    pub allowance: Amount,
}

/// Fences whoever runs the session, and takes its allowance away.
pub async fn suspend(conn: &mut Conn, session: SessionId) -> Result<Suspended> {
    query!(
        "UPDATE sessions s SET suspended = true, runnable_at = NULL, retry_at = NULL, holder = NULL, epoch = epoch + 1,
                failures = 0, breaks = 0, allowance_scopes = '{}', allowance_tokens = 0, allowance_micros = 0
         FROM (SELECT allowance_scopes, allowance_tokens, allowance_micros FROM sessions WHERE id = $1
               FOR NO KEY UPDATE) was
         WHERE s.id = $1 RETURNING was.allowance_scopes, was.allowance_tokens, was.allowance_micros",
        session.0
    )
    .map(|row| Suspended {
        allowance_scopes: row.allowance_scopes,
        allowance: Amount { tokens: row.allowance_tokens, micros: row.allowance_micros },
    })
    .fetch_one(conn)
    .await
}

pub async fn resume(conn: &mut Conn, session: SessionId) -> Result<()> {
    query!(
        "UPDATE sessions SET suspended = false, runnable_at = greatest(retry_at, least(runnable_at, clock()))
         WHERE id = $1",
        session.0
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Wakes the Router and the Assessors that wait for a time, such as tomorrow's budget.
pub async fn wake_judges(conn: &mut Conn, space: SpaceId) -> Result<()> {
    query!(
        "UPDATE sessions SET runnable_at = clock()
         WHERE space_id = $1 AND ticket_id IS NULL AND runnable_at > clock() AND retry_at IS NULL",
        space.0
    )
    .execute(conn)
    .await
    .map(drop)
}

pub async fn set_stale(conn: &mut Conn, session: SessionId, stale: bool) -> Result<()> {
    query!("UPDATE sessions SET stale = $2 WHERE id = $1", session.0, stale).execute(conn).await.map(drop)
}

/// The current context: the number of its first entry, and the entries.
pub async fn context(conn: &mut Conn, session: SessionId) -> Result<(i32, Vec<String>)> {
    let row = query!(
        r#"SELECT context_from, ARRAY(SELECT body FROM entries WHERE session_id = s.id AND seq >= s.context_from
                                      ORDER BY seq) AS "bodies!"
           FROM sessions s WHERE id = $1"#,
        session.0
    )
    .fetch_one(conn)
    .await?;
    Ok((row.context_from, row.bodies))
}

/// For a transaction that has just suspended the session, and so holds its row.
pub async fn append(conn: &mut Conn, session: SessionId, (seq, entries): (i32, &[String])) -> Result<()> {
    query!(
        "INSERT INTO entries (session_id, seq, body)
         SELECT $1, $2::int + n - 1, body FROM unnest($3::text[]) WITH ORDINALITY AS new (body, n)",
        session.0,
        seq,
        entries
    )
    .execute(conn)
    .await
    .map(drop)
}

pub struct StoredEntry {
    pub seq: i32,
    pub body: String,
    pub created_at: Time,
}

/// Newest first.
pub async fn entries(conn: &mut Conn, session: SessionId, before: i64, limit: i64) -> Result<Vec<StoredEntry>> {
    query_as!(
        StoredEntry,
        "SELECT seq, body, created_at FROM entries WHERE session_id = $1 AND seq < $2::bigint ORDER BY seq DESC LIMIT $3",
        session.0,
        before,
        limit
    )
    .fetch_all(conn)
    .await
}

/// The newest entries before the current context that hold all these words, which are in lower case.
pub async fn search(conn: &mut Conn, session: SessionId, words: &[String], limit: i64) -> Result<Vec<StoredEntry>> {
    query_as!(
        StoredEntry,
        "SELECT seq, body, created_at FROM entries
         WHERE session_id = $1 AND seq < (SELECT context_from FROM sessions WHERE id = $1)
           AND NOT EXISTS (SELECT FROM unnest($2::text[]) word WHERE strpos(lower(body), word) = 0)
         ORDER BY seq DESC LIMIT $3",
        session.0,
        words,
        limit
    )
    .fetch_all(conn)
    .await
}

/// By its Worker and all subagents.
pub async fn spent_on(conn: &mut Conn, ticket: TicketId) -> Result<Amount> {
    query_as!(
        Amount,
        r#"SELECT sum(spent_tokens)::bigint AS "tokens!", sum(spent_micros)::bigint AS "micros!"
           FROM sessions WHERE ticket_id = $1"#,
        ticket.0
    )
    .fetch_one(conn)
    .await
}

pub async fn spent_in(conn: &mut Conn, space: SpaceId) -> Result<Amount> {
    query_as!(
        Amount,
        r#"SELECT sum(spent_tokens)::bigint AS "tokens!", sum(spent_micros)::bigint AS "micros!"
           FROM sessions WHERE space_id = $1"#,
        space.0
    )
    .fetch_one(conn)
    .await
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Session {
    pub id: SessionId,
    #[serde(skip)]
    pub space: SpaceId,
    pub role: RoleName,
    pub ticket: Option<TicketId>,
    pub thread: Option<ThreadId>,
    pub running: bool,
    pub queued: bool,
    /// It waits until then for its model, or for the machine that it has left.
    pub retry_at: Option<Time>,
    pub spent_tokens: i64,
    pub spent_money: f64,
}

pub async fn get(conn: &mut Conn, session: SessionId) -> Result<Option<Session>> {
    query_as!(
        Session,
        r#"SELECT id, space_id AS space, role, ticket_id AS ticket, thread_id AS thread,
                  is_alive(holder) AS "running!", coalesce(runnable_at <= clock() AND NOT is_alive(holder), false) AS "queued!",
                  CASE WHEN retry_at > clock() THEN retry_at END AS retry_at,
                  spent_tokens, spent_micros::float8 / 1e6 AS "spent_money!"
           FROM sessions WHERE id = $1"#,
        session.0
    )
    .fetch_optional(conn)
    .await
}
