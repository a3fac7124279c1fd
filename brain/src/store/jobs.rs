//! Commands that outlasted their call. A job's start and its end can be recorded in either order.

use sqlx::{Result, query, query_as, query_scalar};

use super::Conn;
use crate::ids::{JobId, SessionId, TicketId};

pub struct Job {
    pub id: JobId,
    pub session: SessionId,
    pub command: String,
    /// How many bytes of its output its call has shown.
    pub shown: i64,
}

/// Returns the news of its end, if that came first.
pub async fn start(conn: &mut Conn, ticket: TicketId, job: &Job) -> Result<Option<String>> {
    query_scalar!(
        "WITH started AS (
             INSERT INTO jobs (ticket_id, seq, machine_id, running, session_id, command, shown)
             SELECT $1, $2, machine_id, $2 > halt_through, $3, $4, $5 FROM assignments WHERE ticket_id = $1
             ON CONFLICT (ticket_id, seq) DO UPDATE SET session_id = $3, early_end = NULL)
         SELECT (SELECT early_end FROM jobs WHERE ticket_id = $1 AND seq = $2)",
        ticket.0,
        job.id.0,
        job.session.0,
        job.command,
        job.shown
    )
    .fetch_one(conn)
    .await
}

/// Returns the job if it was running. If its start is yet to be recorded, `news` is kept for then.
pub async fn end(conn: &mut Conn, ticket: TicketId, id: JobId, news: Option<&str>) -> Result<Option<Job>> {
    let row = query!(
        "INSERT INTO jobs (ticket_id, seq, machine_id, running, early_end)
         SELECT $1, $2, machine_id, false, $3 FROM assignments WHERE ticket_id = $1
         ON CONFLICT (ticket_id, seq) DO UPDATE SET running = false WHERE jobs.running
         RETURNING session_id, command, shown",
        ticket.0,
        id.0,
        news
    );
    let row = row.fetch_optional(conn).await?;
    Ok(row.and_then(|row| Some(Job { id, session: row.session_id?, command: row.command, shown: row.shown })))
}

/// Oldest first.
pub async fn running(conn: &mut Conn, ticket: TicketId) -> Result<Vec<Job>> {
    query_as!(
        Job,
        r#"SELECT seq AS id, session_id AS "session!", command, shown FROM jobs
           WHERE ticket_id = $1 AND running ORDER BY seq"#,
        ticket.0
    )
    .fetch_all(conn)
    .await
}

pub async fn pass_on(conn: &mut Conn, ticket: TicketId, from: SessionId, to: SessionId) -> Result<Vec<JobId>> {
    query_scalar!(
        "UPDATE jobs SET session_id = $3 WHERE ticket_id = $1 AND session_id = $2 AND running RETURNING seq",
        ticket.0,
        from.0,
        to.0
    )
    .fetch_all(conn)
    .await
}

pub async fn end_all(conn: &mut Conn, ticket: TicketId) -> Result<()> {
    query!("UPDATE jobs SET running = false WHERE ticket_id = $1 AND running", ticket.0).execute(conn).await.map(drop)
}
