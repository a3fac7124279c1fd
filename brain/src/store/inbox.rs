//! What sessions have yet to deal with. Rows are consumed one by one, never by a cursor.

use sqlx::{Result, query, query_as, query_scalar};

use super::{Conn, numbers};
use crate::{
    ids::{SessionId, ThreadId, TicketId, TriggerId},
    states::Stage,
};

#[derive(Default)]
pub struct Mail<'a> {
    pub trigger: Option<TriggerId>,
    /// Whose report this is, and the stage that it reports.
    pub report: Option<(TicketId, Stage)>,
    /// Where an answer belongs.
    pub threads: &'a [ThreadId],
    pub text: &'a str,
    pub urgent: bool,
}

/// Locks the session's row and marks it runnable.
pub async fn put(conn: &mut Conn, session: SessionId, mail: Mail<'_>) -> Result<()> {
    query!(
        "WITH put AS (INSERT INTO inbox (session_id, trigger_id, ticket_id, stage, threads, text)
                      VALUES ($1, $2, $3, $4, $5, $6))
         UPDATE sessions SET mail = true, urgent = urgent OR $7,
                runnable_at = CASE WHEN NOT suspended THEN greatest(retry_at, least(runnable_at, clock())) END
         WHERE id = $1",
        session.0,
        mail.trigger.map(i64::from),
        mail.report.map(|(ticket, _)| ticket.0),
        mail.report.map(|(_, stage)| stage.as_str()),
        &numbers(mail.threads),
        mail.text,
        mail.urgent
    )
    .execute(conn)
    .await
    .map(drop)
}

#[derive(Clone)]
pub struct Item {
    pub id: i64,
    pub trigger: Option<TriggerId>,
    pub ticket: Option<TicketId>,
    pub stage: Option<Stage>,
    pub threads: Vec<ThreadId>,
    pub text: String,
    /// How many times a model has been asked to deal with it.
    pub offers: i32,
}

/// Oldest first.
pub async fn peek(conn: &mut Conn, session: SessionId, limit: i64) -> Result<Vec<Item>> {
    query_as!(
        Item,
        r#"SELECT id, trigger_id AS trigger, ticket_id AS ticket, stage, threads AS "threads: Vec<ThreadId>", text, offers
           FROM inbox WHERE session_id = $1 ORDER BY id LIMIT $2"#,
        session.0,
        limit
    )
    .fetch_all(conn)
    .await
}

pub async fn count_offer(conn: &mut Conn, items: &[i64]) -> Result<()> {
    query!("UPDATE inbox SET offers = offers + 1 WHERE id = ANY($1)", items).execute(conn).await.map(drop)
}

pub async fn remove(conn: &mut Conn, session: SessionId, items: &[i64]) -> Result<()> {
    query!(
        "WITH gone AS (DELETE FROM inbox WHERE id = ANY($2))
         UPDATE sessions SET urgent = false, mail = EXISTS (SELECT FROM inbox WHERE session_id = $1 AND id <> ALL($2))
         WHERE id = $1",
        session.0,
        items
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Removes a ticket's reports and its Worker's mail.
pub async fn clear(conn: &mut Conn, ticket: TicketId, worker: SessionId) -> Result<()> {
    query!("DELETE FROM inbox WHERE ticket_id = $1 OR session_id = $2", ticket.0, worker.0)
        .execute(conn)
        .await
        .map(drop)
}

pub async fn has_report(conn: &mut Conn, ticket: TicketId) -> Result<bool> {
    query_scalar!(r#"SELECT EXISTS (SELECT FROM inbox WHERE ticket_id = $1) AS "found!""#, ticket.0)
        .fetch_one(conn)
        .await
}

/// Puts before the gate again the triggers that followed `after` in its thread and found no ticket there.
pub async fn regate_later(conn: &mut Conn, thread: ThreadId, after: TriggerId) -> Result<()> {
    query!(
        "WITH later AS (
             UPDATE decisions d SET outcome = 'received' FROM triggers t
             WHERE t.thread_id = $1 AND t.schedule_id IS NULL
               AND (t.id > $2 OR t.said_at > (SELECT said_at FROM triggers WHERE id = $2))
               AND d.trigger_id = t.id AND (d.outcome IN ('with_router', 'with_assessor')
                   OR d.class = 'inferred' AND d.outcome IN ('filtered', 'ignored', 'would_accept')
                      AND (d.person IS NOT NULL OR t.sender <> 'human'))
             RETURNING t.id)
         DELETE FROM inbox WHERE trigger_id IN (SELECT id FROM later)",
        thread.0,
        after.0
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Takes a trigger from whichever session has yet to deal with it.
pub async fn withdraw(conn: &mut Conn, trigger: TriggerId) -> Result<()> {
    query!("DELETE FROM inbox WHERE trigger_id = $1", trigger.0).execute(conn).await.map(drop)
}
