//! Sessions that a ticket's Worker, or another of them, has started.

use sqlx::{Result, query, query_as, query_scalar};

use super::{Conn, numbers};
use crate::ids::{SessionId, TicketId};

#[derive(Clone)]
pub struct Subagent {
    pub session: SessionId,
    pub parent: SessionId,
    /// 1 under the Worker.
    pub depth: i32,
    /// Its task, and what its parent said later.
    pub orders: Vec<String>,
    pub working: bool,
    pub stopping: bool,
}

/// It has no orders yet, and sleeps until it is given some.
pub async fn insert(conn: &mut Conn, parent: SessionId, depth: i32) -> Result<SessionId> {
    query_scalar!(
        "WITH new AS (INSERT INTO sessions (space_id, role, ticket_id, machine_id)
                      SELECT space_id, 'subagent', ticket_id, machine_id FROM sessions WHERE id = $1
                      RETURNING id, ticket_id)
         INSERT INTO subagents SELECT id, ticket_id, $1, $2, '{}' FROM new RETURNING session_id",
        parent.0,
        depth
    )
    .fetch_one(conn)
    .await
}

/// Oldest first. One that has ended comes without its orders.
pub async fn of_ticket(conn: &mut Conn, ticket: TicketId) -> Result<Vec<Subagent>> {
    query_as!(
        Subagent,
        r#"SELECT session_id AS session, parent_id AS parent, depth, working, stopping,
                  CASE WHEN working THEN orders ELSE '{}' END AS "orders!"
           FROM subagents WHERE ticket_id = $1 ORDER BY session_id"#,
        ticket.0
    )
    .fetch_all(conn)
    .await
}

pub async fn add_order(conn: &mut Conn, session: SessionId, order: &str) -> Result<()> {
    query!("UPDATE subagents SET orders = orders || $2::text, working = true WHERE session_id = $1", session.0, order)
        .execute(conn)
        .await
        .map(drop)
}

/// Also takes their leases, which cancels their model calls, and makes them runnable at once.
pub async fn ask_to_stop(conn: &mut Conn, sessions: &[SessionId]) -> Result<()> {
    query!(
        "WITH marked AS (UPDATE subagents SET stopping = true WHERE session_id = ANY($1))
         UPDATE sessions SET holder = NULL, epoch = epoch + 1, runnable_at = clock(), retry_at = NULL
         WHERE id = ANY($1)",
        &numbers(sessions)
    )
    .execute(conn)
    .await
    .map(drop)
}

pub async fn end(conn: &mut Conn, session: SessionId) -> Result<()> {
    query!("UPDATE subagents SET working = false, stopping = false WHERE session_id = $1", session.0)
        .execute(conn)
        .await
        .map(drop)
}

/// Wakes those that were suspended with their ticket. Returns whether there were any.
pub async fn resume(conn: &mut Conn, ticket: TicketId) -> Result<bool> {
    let result = query!(
        "UPDATE sessions SET suspended = false, runnable_at = clock()
         WHERE suspended AND id IN (SELECT session_id FROM subagents WHERE ticket_id = $1 AND working)",
        ticket.0
    );
    Ok(result.execute(conn).await?.rows_affected() > 0)
}
