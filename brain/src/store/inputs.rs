//! Which triggers each ticket was given, and how far it is with them.

use serde::Serialize;
use sqlx::{Result, query, query_as, query_scalar};

use super::{Conn, numbers};
use crate::{
    ids::{SessionId, ThreadId, TicketId, TriggerId},
    states::InputState,
};

#[derive(Serialize, schemars::JsonSchema)]
pub struct Input {
    #[serde(skip)]
    pub ticket: TicketId,
    pub trigger: TriggerId,
    pub thread: ThreadId,
    /// Otherwise it is evidence.
    pub instruction: bool,
    pub state: InputState,
}

pub async fn add(conn: &mut Conn, ticket: TicketId, trigger: TriggerId, instruction: bool) -> Result<()> {
    query!("INSERT INTO inputs VALUES ($1, $2, $3)", ticket.0, trigger.0, instruction).execute(conn).await.map(drop)
}

pub async fn of_trigger(conn: &mut Conn, trigger: TriggerId) -> Result<Vec<Input>> {
    query_as!(
        Input,
        "SELECT i.ticket_id AS ticket, i.trigger_id AS trigger, t.thread_id AS thread, i.instruction, i.state
         FROM inputs i JOIN triggers t ON t.id = i.trigger_id WHERE i.trigger_id = $1 ORDER BY i.ticket_id",
        trigger.0
    )
    .fetch_all(conn)
    .await
}

/// Oldest first.
pub async fn of_ticket(conn: &mut Conn, ticket: TicketId) -> Result<Vec<Input>> {
    query_as!(
        Input,
        "SELECT i.ticket_id AS ticket, i.trigger_id AS trigger, t.thread_id AS thread, i.instruction, i.state
         FROM inputs i JOIN triggers t ON t.id = i.trigger_id WHERE i.ticket_id = $1 ORDER BY i.trigger_id",
        ticket.0
    )
    .fetch_all(conn)
    .await
}

/// Returns those that are instructions. A trigger that waited for a Worker is now recorded as read.
pub async fn mark_read(conn: &mut Conn, ticket: TicketId, triggers: &[TriggerId]) -> Result<Vec<TriggerId>> {
    query_scalar!(
        r#"WITH decided AS (UPDATE decisions SET outcome = 'read' WHERE trigger_id = ANY($2) AND outcome = 'with_worker'),
           marked AS (UPDATE inputs SET state = 'read' WHERE ticket_id = $1 AND trigger_id = ANY($2) RETURNING *)
           SELECT trigger_id AS "id!: TriggerId" FROM marked WHERE instruction"#,
        ticket.0,
        &numbers(triggers)
    )
    .fetch_all(conn)
    .await
}

/// Returns the threads in which a person waits for this answer, the latest last.
pub async fn mark_answered(conn: &mut Conn, ticket: TicketId) -> Result<Vec<ThreadId>> {
    query_scalar!(
        "WITH marked AS (UPDATE inputs SET state = 'answered' WHERE ticket_id = $1 AND state = 'read' RETURNING *)
         SELECT t.thread_id FROM marked JOIN triggers t ON t.id = marked.trigger_id WHERE marked.instruction
         GROUP BY t.thread_id ORDER BY max(t.id)",
        ticket.0
    )
    .fetch_all(conn)
    .await
}

pub async fn mark_handed_back(conn: &mut Conn, ticket: TicketId, trigger: TriggerId) -> Result<()> {
    query!("UPDATE inputs SET state = 'handed_back' WHERE ticket_id = $1 AND trigger_id = $2", ticket.0, trigger.0)
        .execute(conn)
        .await
        .map(drop)
}

/// Takes back the follow-ups that the Worker has not read, and returns the triggers that no other Worker holds or has read.
pub async fn withdraw_unread(conn: &mut Conn, ticket: TicketId, session: SessionId) -> Result<Vec<TriggerId>> {
    query_scalar!(
        "WITH unread AS (
             DELETE FROM inputs i USING decisions d
             WHERE i.ticket_id = $1 AND i.state = 'unread' AND d.trigger_id = i.trigger_id
               AND d.outcome IN ('with_worker', 'read', 'attached')
             RETURNING i.trigger_id),
         mail AS (DELETE FROM inbox WHERE session_id = $2 AND trigger_id IN (SELECT trigger_id FROM unread))
         SELECT trigger_id FROM decisions d WHERE trigger_id IN (SELECT trigger_id FROM unread) AND NOT EXISTS (
             SELECT FROM inputs WHERE trigger_id = d.trigger_id AND ticket_id <> $1 AND state <> 'handed_back')
         ORDER BY trigger_id",
        ticket.0,
        session.0
    )
    .fetch_all(conn)
    .await
}
