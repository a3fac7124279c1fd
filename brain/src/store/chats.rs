//! What chats need to know of their own threads and messages.

use sqlx::{Result, query, query_as, query_scalar};

use super::{Conn, Time, tickets, triggers};
use crate::ids::{ThreadId, TicketId, TriggerId};

/// A message together with its edits.
pub struct Versions {
    /// Whether any has addressed the agent.
    pub addressed: bool,
    pub newest: Option<Time>,
}

pub async fn versions(conn: &mut Conn, original: TriggerId) -> Result<Versions> {
    query_as!(
        Versions,
        r#"SELECT coalesce(bool_or(addressed), false) AS "addressed!", max(said_at) AS newest
           FROM triggers WHERE id = $1 OR revises = $1"#,
        original.0
    )
    .fetch_one(conn)
    .await
}

/// Whether the Router has put a question to this account in a thread, and has not heard from it since.
pub async fn awaits_answer(conn: &mut Conn, source: &str, thread_key: &str, account: &str) -> Result<bool> {
    query_scalar!(
        r#"SELECT EXISTS (
               SELECT FROM posts p JOIN threads h ON h.id = p.thread_id
               WHERE h.space_id IN (SELECT id FROM spaces) AND h.source = $1 AND h.key = $2
                 AND p.purpose = 'question' AND p.ticket_id IS NULL AND p.mention = $3
                 AND NOT EXISTS (SELECT FROM triggers t WHERE t.thread_id = h.id AND t.account = $3
                                 AND t.revises IS NULL AND t.created_at > p.created_at)) AS "awaits!""#,
        source,
        thread_key,
        account
    )
    .fetch_one(conn)
    .await
}

/// A thread that a ticket subscribes to.
pub struct Followed {
    pub key: String,
    pub has_open_ticket: bool,
    /// Since its last trigger.
    pub quiet_s: Option<f64>,
}

/// All that have an open ticket, and then those of the newest tickets until there are `limit`.
pub async fn followed(conn: &mut Conn, source: &str, limit: i64) -> Result<Vec<Followed>> {
    query_as!(
        Followed,
        r#"WITH subscribed AS (
               SELECT h.id, h.key, max(t.id) AS newest,
                      bool_or(t.stage NOT IN ('done', 'blocked', 'dropped', 'stopped')) AS is_open
               FROM subscriptions s JOIN threads h ON h.id = s.thread_id JOIN tickets t ON t.id = s.ticket_id
               WHERE h.source = $1 GROUP BY h.id)
           SELECT key AS "key!", is_open AS "has_open_ticket!",
                  (SELECT extract(epoch FROM clock() - created_at)::float8 FROM triggers
                   WHERE thread_id = h.id ORDER BY id DESC LIMIT 1) AS quiet_s
           FROM subscribed h ORDER BY is_open DESC, newest DESC
           LIMIT greatest($2, (SELECT count(*) FROM subscribed WHERE is_open))"#,
        source,
        limit
    )
    .fetch_all(conn)
    .await
}

/// The keys of a thread's messages that are not known to be deleted. Left out are those so new that a service's
/// history may not have them yet, and those so old that it may hide them.
pub async fn standing(conn: &mut Conn, source: &str, thread_key: &str) -> Result<Vec<String>> {
    query_scalar!(
        r#"SELECT t.key AS "key!" FROM triggers t JOIN threads h ON h.id = t.thread_id
           WHERE h.space_id IN (SELECT id FROM spaces) AND h.source = $1 AND h.key = $2 AND t.revises IS NULL
             AND t.created_at < clock() - interval '1 minute' AND t.said_at > clock() - interval '30 days'
             AND NOT EXISTS (SELECT FROM triggers WHERE revises = t.id AND event = 'deleted')
           ORDER BY t.id"#,
        source,
        thread_key
    )
    .fetch_all(conn)
    .await
}

/// The part before the `/` of each of a source's thread keys.
pub async fn rooms(conn: &mut Conn, source: &str) -> Result<Vec<String>> {
    query_scalar!(
        r#"SELECT DISTINCT split_part(key, '/', 1) AS "room!" FROM threads
           WHERE space_id IN (SELECT id FROM spaces) AND source = $1"#,
        source
    )
    .fetch_all(conn)
    .await
}

/// Subscribes a ticket to a thread in the same space and source as `sibling`.
pub async fn subscribe_beside(conn: &mut Conn, ticket: TicketId, sibling: ThreadId, key: &str) -> Result<()> {
    let Some(sibling) = triggers::thread(conn, sibling).await? else { return Ok(()) };
    let thread = triggers::ensure_thread(conn, sibling.space, &sibling.source, key).await?;
    tickets::subscribe(conn, ticket, thread).await
}

/// Puts a new post off until it is within the hourly cap of the person whom it answers, over all their threads.
pub async fn cap_for(conn: &mut Conn, thread: ThreadId, key: &str, addressee: &str, per_hour: i64) -> Result<()> {
    query!(
        "UPDATE posts SET addressee = $3, due_at = greatest(due_at, (
             SELECT due_at + interval '1 hour' FROM posts WHERE addressee = $3
             ORDER BY due_at DESC OFFSET $4::bigint - 1 LIMIT 1))
         WHERE thread_id = $1 AND key = $2 AND addressee IS NULL AND is_reply(purpose)",
        thread.0,
        key,
        addressee,
        per_hour
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Records that a post may be with its service, or that it surely is not. False if that was on record already.
pub async fn set_handed_over(conn: &mut Conn, post: i64, is_so: bool) -> Result<bool> {
    let result = query!("UPDATE posts SET is_handed_over = $2 WHERE id = $1 AND is_handed_over <> $2", post, is_so);
    Ok(result.execute(conn).await?.rows_affected() > 0)
}

pub async fn is_handed_over(conn: &mut Conn, post: i64) -> Result<bool> {
    query_scalar!("SELECT is_handed_over FROM posts WHERE id = $1", post).fetch_one(conn).await
}
