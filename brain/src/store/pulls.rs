//! Tickets' pull requests, and the rounds of work that no person asked for on them.

use sqlx::{Result, query, query_as, query_scalar};

use super::Conn;
use crate::{
    ids::{SpaceId, ThreadId, TicketId},
    states::{PullState, Round},
};

pub struct Pull {
    pub ticket: TicketId,
    pub space: SpaceId,
    pub state: PullState,
    pub number: Option<i64>,
    pub url: Option<String>,
    pub thread: Option<ThreadId>,
    pub draft: Option<bool>,
    pub is_taken_over: bool,
    pub head: Option<String>,
}

/// It changes nothing if the ticket has one.
pub async fn insert(
    conn: &mut Conn,
    ticket: TicketId,
    source: &str,
    repository: &str,
    is_taken_over: bool,
) -> Result<()> {
    query!(
        "INSERT INTO pulls (ticket_id, source, repository, is_taken_over) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        ticket.0,
        source,
        repository,
        is_taken_over
    )
    .execute(conn)
    .await
    .map(drop)
}

pub async fn update(conn: &mut Conn, pull: &Pull) -> Result<()> {
    query!(
        "UPDATE pulls SET state = $2, number = $3, url = $4, thread_id = $5, draft = $6, head = $7 WHERE ticket_id = $1",
        pull.ticket.0,
        pull.state.as_str(),
        pull.number,
        pull.url,
        pull.thread.map(i64::from),
        pull.draft,
        pull.head
    )
    .execute(conn)
    .await
    .map(drop)
}

async fn get_all(conn: &mut Conn, tickets: &[TicketId]) -> Result<Vec<Pull>> {
    query_as!(
        Pull,
        "SELECT ticket_id AS ticket, t.space_id AS space, state, number, url, p.thread_id AS thread, draft,
                is_taken_over, head
         FROM pulls p JOIN tickets t ON t.id = p.ticket_id WHERE ticket_id = ANY($1)",
        &super::numbers(tickets)
    )
    .fetch_all(conn)
    .await
}

pub async fn of_ticket(conn: &mut Conn, ticket: TicketId) -> Result<Option<Pull>> {
    Ok(get_all(conn, &[ticket]).await?.pop())
}

pub async fn numbered(conn: &mut Conn, source: &str, repository: &str, number: i64) -> Result<Vec<Pull>> {
    let tickets = query_scalar!(
        "SELECT ticket_id FROM pulls WHERE source = $1 AND repository = $2 AND number = $3",
        source,
        repository,
        number
    )
    .fetch_all(&mut *conn)
    .await?;
    get_all(conn, &tickets).await
}

/// The numbers of those whose ticket could still act on them.
pub async fn open_in(conn: &mut Conn, source: &str, repository: &str) -> Result<Vec<i64>> {
    query_scalar!(
        r#"SELECT DISTINCT number AS "number!" FROM pulls p JOIN tickets t ON t.id = p.ticket_id
           WHERE source = $1 AND repository = $2 AND state = 'open' AND t.stage <> 'stopped'"#,
        source,
        repository
    )
    .fetch_all(conn)
    .await
}

/// The numbers of the open ones whose head this commit may be.
pub async fn at_commit(conn: &mut Conn, source: &str, repository: &str, commit: &str) -> Result<Vec<i64>> {
    query_scalar!(
        r#"SELECT DISTINCT number AS "number!" FROM pulls p JOIN assignments a USING (ticket_id)
           WHERE source = $1 AND repository = $2 AND state = 'open' AND $3 IN (p.head, a.commit)"#,
        source,
        repository,
        commit
    )
    .fetch_all(conn)
    .await
}

/// The space of a ticket whose pull request in this repository has no number on record yet.
pub async fn opening_in(conn: &mut Conn, ticket: TicketId, source: &str, repository: &str) -> Result<Option<SpaceId>> {
    query_scalar!(
        "SELECT t.space_id FROM pulls p JOIN tickets t ON t.id = p.ticket_id
         WHERE ticket_id = $1 AND source = $2 AND repository = $3 AND number IS NULL",
        ticket.0,
        source,
        repository
    )
    .fetch_optional(conn)
    .await
}

/// The name of the space of the ticket whose pull request this is. Until its number is on record, its thread in that
/// space stands for it.
pub async fn space_of(conn: &mut Conn, source: &str, repository: &str, number: i64) -> Result<Option<String>> {
    query_scalar!(
        "SELECT s.name FROM pulls p JOIN tickets t ON t.id = p.ticket_id JOIN spaces s ON s.id = t.space_id
         WHERE source = $1 AND repository = $2 AND (number = $3 OR number IS NULL AND EXISTS (
             SELECT FROM threads h WHERE h.space_id = s.id AND h.source = $1 AND h.key = $2 || '#' || $3::bigint))
         ORDER BY number IS NULL, t.id DESC LIMIT 1",
        source,
        repository,
        number
    )
    .fetch_optional(conn)
    .await
}

pub struct InHand {
    pub key: String,
    pub thread: String,
}

/// A repository's newest messages that wait in an inbox or are an open ticket's input, and have not been deleted.
pub async fn messages_in_hand(conn: &mut Conn, source: &str, repository: &str, limit: i64) -> Result<Vec<InHand>> {
    query_as!(
        InHand,
        r#"WITH in_hand AS (
               SELECT trigger_id FROM inbox UNION
               SELECT i.trigger_id FROM inputs i JOIN tickets k ON k.id = i.ticket_id
               WHERE k.stage IN ('waiting_for_machine', 'working', 'asking', 'parked'))
           SELECT t.key AS "key!", h.key AS thread FROM triggers t JOIN threads h ON h.id = t.thread_id
           WHERE t.id IN (SELECT coalesce(revises, id) FROM triggers JOIN in_hand ON id = trigger_id)
             AND t.source = $1 AND starts_with(t.key, $2 || ' ') AND t.sender <> 'service'
             AND NOT EXISTS (SELECT FROM triggers WHERE revises = t.id AND event = 'deleted')
           ORDER BY t.id DESC LIMIT $3"#,
        source,
        repository,
        limit
    )
    .fetch_all(conn)
    .await
}

pub struct Pushed {
    pub commit: String,
    pub title: String,
    pub body: String,
}

/// A ticket's deliveries, oldest first.
pub async fn pushes(conn: &mut Conn, ticket: TicketId) -> Result<Vec<Pushed>> {
    query_as!(Pushed, "SELECT commit, title, body FROM deliveries WHERE ticket_id = $1 ORDER BY id", ticket.0)
        .fetch_all(conn)
        .await
}

pub async fn set_base(conn: &mut Conn, ticket: TicketId, branch: &str) -> Result<()> {
    query!("UPDATE assignments SET base_branch = $2 WHERE ticket_id = $1", ticket.0, branch)
        .execute(conn)
        .await
        .map(drop)
}

pub async fn base(conn: &mut Conn, ticket: TicketId) -> Result<Option<String>> {
    query_scalar!("SELECT base_branch FROM assignments WHERE ticket_id = $1", ticket.0).fetch_one(conn).await
}

/// Counts a round if `wakes`, or if the ticket has pushed since the last. Returns how many there have been.
pub async fn count_round(
    conn: &mut Conn,
    ticket: TicketId,
    kind: Round,
    commit: Option<&str>,
    wakes: bool,
) -> Result<i32> {
    query_scalar!(
        "INSERT INTO rounds VALUES ($1, $2, 1, $3) ON CONFLICT (ticket_id, kind) DO UPDATE
         SET commit = $3, count = rounds.count + ($4 OR rounds.commit IS DISTINCT FROM $3)::int RETURNING count",
        ticket.0,
        kind.as_str(),
        commit,
        wakes
    )
    .fetch_one(conn)
    .await
}

pub async fn forget_rounds(conn: &mut Conn, ticket: TicketId) -> Result<()> {
    query!("DELETE FROM rounds WHERE ticket_id = $1", ticket.0).execute(conn).await.map(drop)
}
