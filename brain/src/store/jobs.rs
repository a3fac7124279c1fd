//! Commands that outlasted their call. A job's start and its end can be recorded in either order.

use sqlx::{Result, query, query_as, query_scalar};

use super::Conn;
use crate::ids::{JobId, SessionId, TicketId};

pub struct Job {
    pub id: JobId,
    pub session: SessionId,
    pub command: String,
}

/// Returns the news of its end, if that came first.
pub async fn start(conn: &mut Conn, ticket: TicketId, job: &Job) -> Result<Option<String>> {
    query_scalar!(
        "WITH started AS (
             INSERT INTO jobs (ticket_id, seq, machine_id, running, session_id, command)
             SELECT $1, $2, machine_id, $2 > halt_through, $3, $4 FROM assignments WHERE ticket_id = $1
             ON CONFLICT (ticket_id, seq) DO UPDATE SET session_id = $3, early_end = NULL)
         SELECT (SELECT early_end FROM jobs WHERE ticket_id = $1 AND seq = $2)",
        ticket.0,
        job.id.0,
        job.session.0,
        job.command
    )
    .fetch_one(conn)
    .await
}

/// Returns who must be given the news now.
pub async fn end(conn: &mut Conn, ticket: TicketId, job: JobId, news: Option<&str>) -> Result<Option<SessionId>> {
    let owner = query_scalar!(
        "INSERT INTO jobs (ticket_id, seq, machine_id, running, early_end)
         SELECT $1, $2, machine_id, false, $3 FROM assignments WHERE ticket_id = $1
         ON CONFLICT (ticket_id, seq) DO UPDATE SET running = false WHERE jobs.running RETURNING session_id",
        ticket.0,
        job.0,
        news
    );
    Ok(owner.fetch_optional(conn).await?.flatten())
}

/// Oldest first.
pub async fn running(conn: &mut Conn, ticket: TicketId) -> Result<Vec<Job>> {
    query_as!(
        Job,
        r#"SELECT seq AS id, session_id AS "session!", command FROM jobs WHERE ticket_id = $1 AND running ORDER BY seq"#,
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
