//! Tickets, their Mandates and their subscriptions.

use sqlx::{Result, query, query_as, query_scalar, types::Json};

use super::{Conn, Time, numbers};
use crate::{
    ids::{MachineId, SessionId, SpaceId, ThreadId, TicketId, TriggerId},
    mandate::Mandate,
    states::{Enrollment, ParkedFor, Stage},
};

/// A ticket with its newest Mandate and its Assignment.
#[derive(Clone)]
pub struct Ticket {
    pub id: TicketId,
    pub space: SpaceId,
    pub title: String,
    pub trigger: TriggerId,
    pub thread: ThreadId,
    pub session: SessionId,
    pub mandate: Json<Mandate>,
    pub stage: Stage,
    pub note: Option<String>,
    pub parked_for: Option<ParkedFor>,
    /// Where it stood before a follow-up woke it, until its next report.
    pub resumed_from: Option<Stage>,
    pub summary: Option<String>,
    pub reported_commit: Option<String>,
    pub wanted_machine: Option<MachineId>,
    pub machine: Option<MachineId>,
    pub machine_owner: Option<String>,
    pub machine_state: Option<Enrollment>,
    pub branch: Option<String>,
    pub commit: Option<String>,
    pub created_at: Time,
}

impl Ticket {
    /// A quiet ticket says nothing until it has delivered.
    pub fn is_unheard(&self) -> bool {
        self.mandate.quiet && self.commit.is_none()
    }

    pub fn pushed_branch(&self) -> Option<&str> {
        self.commit.as_ref().and(self.branch.as_deref())
    }
}

/// Newest first.
pub async fn get_all(conn: &mut Conn, ids: &[TicketId]) -> Result<Vec<Ticket>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    query_as!(
        Ticket,
        r#"SELECT t.id AS "id!", t.space_id AS "space!", t.title AS "title!", t.trigger_id AS "trigger!",
                  t.thread_id AS "thread!", s.id AS "session!",
                  (SELECT terms FROM mandates WHERE ticket_id = t.id ORDER BY id DESC LIMIT 1) AS "mandate!: _",
                  t.stage AS "stage!", t.note, t.parked_for, t.resumed_from, t.summary, t.reported_commit,
                  t.wanted_machine, a.machine_id AS "machine?", m.owner AS machine_owner, m.state AS "machine_state?",
                  a.branch, a.commit, t.created_at AS "created_at!"
           FROM tickets t JOIN sessions s ON s.ticket_id = t.id AND s.role = 'worker'
           LEFT JOIN assignments a ON a.ticket_id = t.id LEFT JOIN machines m ON m.id = a.machine_id
           WHERE t.id = ANY((SELECT $1::bigint[])::bigint[]) ORDER BY t.id DESC"#,
        &numbers(ids)
    )
    .fetch_all(conn)
    .await
}

pub async fn get(conn: &mut Conn, id: TicketId) -> Result<Option<Ticket>> {
    Ok(get_all(conn, &[id]).await?.pop())
}

pub struct NewTicket<'a> {
    pub space: SpaceId,
    pub title: &'a str,
    pub trigger: TriggerId,
    pub thread: ThreadId,
    pub wanted_machine: Option<MachineId>,
}

/// Its Worker stays suspended until the ticket has a machine.
pub async fn insert(conn: &mut Conn, new: NewTicket<'_>) -> Result<TicketId> {
    query_scalar!(
        r#"WITH ticket AS (INSERT INTO tickets (space_id, title, trigger_id, thread_id, wanted_machine)
                           VALUES ($1, $2, $3, $4, $5) RETURNING id)
           INSERT INTO sessions (space_id, role, ticket_id, suspended) SELECT $1, 'worker', id, true FROM ticket
           RETURNING ticket_id AS "id!""#,
        new.space.0,
        new.title,
        new.trigger.0,
        new.thread.0,
        new.wanted_machine.map(i64::from)
    )
    .fetch_one(conn)
    .await
}

pub async fn add_mandate(conn: &mut Conn, ticket: TicketId, mandate: &Mandate) -> Result<()> {
    query!(
        "WITH added AS (INSERT INTO mandates (ticket_id, terms) VALUES ($1, $2))
         UPDATE tickets SET repo = $3, person = $4 WHERE id = $1",
        ticket.0,
        Json(mandate) as _,
        mandate.repo,
        mandate.person
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Newest first.
pub async fn mandates(conn: &mut Conn, ticket: TicketId) -> Result<Vec<Mandate>> {
    query!(r#"SELECT terms AS "terms: Json<Mandate>" FROM mandates WHERE ticket_id = $1 ORDER BY id DESC"#, ticket.0)
        .map(|row| row.terms.0)
        .fetch_all(conn)
        .await
}

/// Writes the fields that a ticket's life changes.
pub async fn update(conn: &mut Conn, ticket: &Ticket) -> Result<()> {
    query!(
        "UPDATE tickets SET stage = $2, note = $3, parked_for = $4, resumed_from = $5, summary = $6, reported_commit = $7
         WHERE id = $1",
        ticket.id.0,
        ticket.stage.as_str(),
        ticket.note,
        ticket.parked_for.map(ParkedFor::as_str),
        ticket.resumed_from.map(Stage::as_str),
        ticket.summary,
        ticket.reported_commit
    )
    .execute(conn)
    .await
    .map(drop)
}

/// The newest `limit` below `before`.
pub async fn list(conn: &mut Conn, space: SpaceId, before: i64, limit: i64) -> Result<Vec<Ticket>> {
    let ids = query_scalar!(
        "SELECT id FROM tickets WHERE space_id = $1 AND id < $2 ORDER BY id DESC LIMIT $3",
        space.0,
        before,
        limit
    )
    .fetch_all(&mut *conn)
    .await?;
    get_all(conn, &ids).await
}

#[derive(Default)]
pub struct OpenFilter<'a> {
    pub stage: Option<Stage>,
    pub person: Option<&'a str>,
    pub before: Option<i64>,
    pub limit: Option<i64>,
}

/// Tickets that have not ended, newest first.
pub async fn open(conn: &mut Conn, space: SpaceId, filter: OpenFilter<'_>) -> Result<Vec<Ticket>> {
    let ids = query_scalar!(
        r#"(SELECT id AS "id!: TicketId" FROM tickets
            WHERE $2::text IS NULL AND space_id = $1 AND stage IN ('waiting_for_machine', 'working', 'asking', 'parked')
              AND ($3::text IS NULL OR person = $3) AND id < $4 ORDER BY id DESC LIMIT $5)
           UNION ALL
           (SELECT id FROM tickets
            WHERE $2 IN ('waiting_for_machine', 'working', 'asking', 'parked') AND space_id = $1 AND stage = $2
              AND ($3::text IS NULL OR person = $3) AND id < $4 ORDER BY id DESC LIMIT $5)"#,
        space.0,
        filter.stage.map(Stage::as_str),
        filter.person,
        filter.before.unwrap_or(i64::MAX),
        filter.limit
    )
    .fetch_all(&mut *conn)
    .await?;
    get_all(conn, &ids).await
}

pub async fn spaces_with_unplaced(conn: &mut Conn) -> Result<Vec<SpaceId>> {
    query_scalar!("SELECT DISTINCT space_id FROM tickets WHERE stage = 'waiting_for_machine'").fetch_all(conn).await
}

pub async fn subscribe(conn: &mut Conn, ticket: TicketId, thread: ThreadId) -> Result<()> {
    query!("INSERT INTO subscriptions VALUES ($1, $2) ON CONFLICT DO NOTHING", thread.0, ticket.0)
        .execute(conn)
        .await
        .map(drop)
}

pub async fn unsubscribe(conn: &mut Conn, ticket: TicketId) -> Result<()> {
    query!("DELETE FROM subscriptions WHERE ticket_id = $1", ticket.0).execute(conn).await.map(drop)
}

/// A thread's tickets, the open ones first and then the one that heard from it last.
pub async fn subscribed_to(conn: &mut Conn, thread: ThreadId) -> Result<Vec<TicketId>> {
    query_scalar!(
        "SELECT t.id FROM subscriptions s JOIN tickets t ON t.id = s.ticket_id WHERE s.thread_id = $1
         ORDER BY t.stage IN ('done', 'blocked', 'dropped'),
                  (SELECT max(trigger_id) FROM inputs WHERE ticket_id = t.id AND state <> 'handed_back') DESC NULLS LAST
         LIMIT 100",
        thread.0
    )
    .fetch_all(conn)
    .await
}

pub async fn threads_of(conn: &mut Conn, ticket: TicketId) -> Result<Vec<ThreadId>> {
    query_scalar!("SELECT thread_id FROM subscriptions WHERE ticket_id = $1 ORDER BY thread_id", ticket.0)
        .fetch_all(conn)
        .await
}

pub async fn remind_at(conn: &mut Conn, ticket: TicketId, time: Time) -> Result<()> {
    query!("UPDATE tickets SET remind_at = $2 WHERE id = $1", ticket.0, time).execute(conn).await.map(drop)
}

/// Clears a reminder that is due, and says whether there was one.
pub async fn take_reminder(conn: &mut Conn, ticket: TicketId) -> Result<bool> {
    let result = query!(
        "UPDATE tickets SET remind_at = NULL WHERE id = $1 AND stage = 'asking' AND remind_at <= clock()",
        ticket.0
    )
    .execute(conn)
    .await?;
    Ok(result.rows_affected() > 0)
}

pub struct Due {
    pub space: SpaceId,
    pub ticket: TicketId,
}

/// Open tickets that have, or can only have, a machine that is revoked or has just become another person's. A
/// removed person's stay parked.
pub async fn stranded(conn: &mut Conn) -> Result<Vec<Due>> {
    query_as!(
        Due,
        "SELECT t.space_id AS space, t.id AS ticket FROM tickets t LEFT JOIN assignments a ON a.ticket_id = t.id
         WHERE t.stage IN ('waiting_for_machine', 'working', 'asking', 'parked')
           AND t.id = ANY(ARRAY(
               SELECT ticket_id FROM assignments WHERE machine_id = ANY(ARRAY(
                   SELECT id FROM machines WHERE state = 'revoked' UNION SELECT id FROM machines WHERE must_evict))
               UNION SELECT id FROM tickets
                     WHERE wanted_machine IS NOT NULL AND stage IN ('waiting_for_machine', 'working', 'asking', 'parked')))
           AND coalesce(a.machine_id, t.wanted_machine) IN (
               SELECT id FROM machines WHERE state = 'revoked' OR must_evict AND owner IS DISTINCT FROM t.person)
           AND NOT (t.stage = 'parked' AND t.parked_for = 'policy' AND t.person IS NOT NULL
                    AND NOT EXISTS (SELECT FROM grants WHERE name = t.person))"
    )
    .fetch_all(conn)
    .await
}

pub async fn due_reminders(conn: &mut Conn) -> Result<Vec<Due>> {
    query_as!(
        Due,
        "SELECT space_id AS space, id AS ticket FROM tickets WHERE stage = 'asking' AND remind_at <= clock() LIMIT 100"
    )
    .fetch_all(conn)
    .await
}

/// Tickets whose requester has not been told that they wait: for a first machine, or for theirs to come back.
pub async fn untold_waits(conn: &mut Conn, unplaced_s: f64, offline_s: f64) -> Result<Vec<Due>> {
    query_as!(
        Due,
        r#"(SELECT space_id AS "space!: _", id AS "ticket!: _" FROM tickets
            WHERE stage = 'waiting_for_machine' AND NOT told_of_wait
              AND created_at < clock() - make_interval(secs => $1) LIMIT 100)
           UNION ALL
           (SELECT t.space_id, t.id FROM tickets t WHERE t.stage = 'working' AND NOT t.told_of_wait AND (
                SELECT true FROM (
                    SELECT machine_id FROM sessions
                    WHERE ticket_id = t.id AND runnable_at < clock() - make_interval(secs => $2) AND holder IS NULL
                    UNION ALL SELECT machine_id FROM jobs WHERE ticket_id = t.id AND running) s
                JOIN machines m ON m.id = s.machine_id
                WHERE (m.unavailable IS NOT NULL OR NOT is_alive(m.replica_id))
                  AND m.seen_at < clock() - make_interval(secs => $2) LIMIT 1)
            LIMIT 100)"#,
        unplaced_s,
        offline_s
    )
    .fetch_all(conn)
    .await
}

pub async fn mark_told_of_wait(conn: &mut Conn, ticket: TicketId) -> Result<()> {
    query!("UPDATE tickets SET told_of_wait = true WHERE id = $1", ticket.0).execute(conn).await.map(drop)
}
