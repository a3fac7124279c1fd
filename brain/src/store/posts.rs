//! The outbox's rows.

use serde::Serialize;
use sqlx::{Result, query, query_as, query_scalar};

use super::{Conn, Time};
use crate::{
    ids::{ReplicaId, SpaceId, ThreadId, TicketId, TriggerId},
    states::Purpose,
};

pub struct NewPost<'a> {
    pub thread: ThreadId,
    /// A thread gets one post for each key.
    pub key: &'a str,
    pub purpose: Purpose,
    pub text: &'a str,
    pub ticket: Option<TicketId>,
    pub trigger: Option<TriggerId>,
    pub branch: Option<&'a str>,
}

/// Whom and where a post answers.
#[derive(Default)]
pub struct Addressee<'a> {
    pub reply_to: Option<TriggerId>,
    pub address: Option<&'a str>,
    pub mention: Option<&'a str>,
}

/// A reply is due once it is no longer over the thread's hourly cap, and never before an earlier one. Other posts are
/// due at once.
pub async fn insert(conn: &mut Conn, post: NewPost<'_>, to: Addressee<'_>, per_hour: i64) -> Result<()> {
    query!(
        "WITH replies AS NOT MATERIALIZED (
             SELECT id, due_at FROM posts WHERE thread_id = $1 AND is_reply(purpose) AND is_reply($3))
         INSERT INTO posts (thread_id, key, purpose, text, ticket_id, trigger_id, branch, reply_to, address, mention, due_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $9, $10, $11, greatest(
             clock(),
             (SELECT due_at FROM replies ORDER BY id DESC LIMIT 1),
             (SELECT due_at + interval '1 hour' FROM replies ORDER BY id DESC OFFSET $8::bigint - 1 LIMIT 1)))
         ON CONFLICT DO NOTHING",
        post.thread.0,
        post.key,
        post.purpose.as_str(),
        post.text,
        post.ticket.map(i64::from),
        post.trigger.map(i64::from),
        post.branch,
        per_hour,
        to.reply_to.map(i64::from),
        to.address,
        to.mention
    )
    .execute(conn)
    .await
    .map(drop)
}

/// The message in a thread that a ticket's next post answers: the last that its Worker has read, a person's if any.
pub async fn last_heard(conn: &mut Conn, ticket: TicketId, thread: ThreadId) -> Result<Option<TriggerId>> {
    query_scalar!(
        "SELECT t.id FROM inputs i JOIN triggers t ON t.id = i.trigger_id
         WHERE i.ticket_id = $1 AND t.thread_id = $2 AND i.state <> 'handed_back' AND t.event <> 'deleted'
         ORDER BY i.instruction DESC, i.state = 'unread', t.id DESC LIMIT 1",
        ticket.0,
        thread.0
    )
    .fetch_optional(conn)
    .await
}

/// A post in an API thread is sent by becoming visible.
pub async fn publish_due(conn: &mut Conn) -> Result<()> {
    query!(
        "UPDATE posts SET sent_at = clock() WHERE id IN (
             SELECT p.id FROM posts p JOIN threads h ON h.id = p.thread_id
             WHERE sent_at IS NULL AND failed_at IS NULL AND due_at <= clock() AND h.source = 'api'
             FOR NO KEY UPDATE OF p SKIP LOCKED)"
    )
    .execute(conn)
    .await
    .map(drop)
}

/// A post as its source gets it.
pub struct Outgoing {
    pub id: i64,
    pub thread: ThreadId,
    pub thread_key: String,
    pub purpose: Purpose,
    /// Markdown, within the word cap in a chat. Whatever in it looks like a mention must ping nobody.
    pub text: String,
    /// A UUID, the same at every try.
    pub marker: String,
    /// That of the message which it answers. Without one, the post goes to the thread as a whole.
    pub address: Option<String>,
    /// The account of the one person who must answer.
    pub mention: Option<String>,
    pub ticket: Option<TicketId>,
    pub branch: Option<String>,
    /// The address of the ticket's pull request.
    pub pull_request: Option<String>,
    /// Nothing has answered that message at this address yet.
    pub is_first_answer: bool,
    /// No try was made before this.
    pub created_at: Time,
    pub attempts: i32,
    pub overdue_s: f64,
}

/// The first post of each thread, unless it waits for a retry or, for a short while, for the pull request to link to.
pub async fn due(conn: &mut Conn, source: &str) -> Result<Vec<Outgoing>> {
    query_as!(
        Outgoing,
        r#"SELECT p.id, p.thread_id AS thread, h.key AS thread_key, purpose, text, marker, address, mention,
                  ticket_id AS ticket, p.branch, created_at, attempts,
                  (SELECT url FROM pulls WHERE ticket_id = p.ticket_id) AS pull_request,
                  NOT EXISTS (SELECT FROM posts e WHERE e.thread_id = p.thread_id AND e.id < p.id AND e.address = p.address
                              AND e.reply_to = p.reply_to AND e.purpose IN ('answer', 'result')) AS "is_first_answer!",
                  extract(epoch FROM clock() - due_at)::float8 AS "overdue_s!"
           FROM posts p JOIN threads h ON h.id = p.thread_id
           WHERE h.source = $1 AND (retry_at IS NULL OR retry_at <= clock()) AND p.id IN (
               SELECT min(id) FROM posts WHERE sent_at IS NULL AND failed_at IS NULL AND due_at <= clock()
               GROUP BY thread_id)
             AND NOT (p.purpose = 'result' AND p.due_at > clock() - interval '30 seconds' AND EXISTS (
                 SELECT FROM posts e WHERE e.ticket_id = p.ticket_id AND e.purpose = 'pull_request' AND e.id < p.id
                   AND e.sent_at IS NULL AND e.failed_at IS NULL))
           ORDER BY p.id LIMIT 16"#,
        source
    )
    .fetch_all(conn)
    .await
}

/// False if the replica has lost the source, or the post has been tried since it was read.
pub async fn begin_attempt(conn: &mut Conn, post: &Outgoing, source: &str, replica: ReplicaId) -> Result<bool> {
    let result = query!(
        "UPDATE posts SET attempts = attempts + 1 WHERE id = $1 AND attempts = $2 AND sent_at IS NULL
           AND EXISTS (SELECT FROM sources WHERE name = $3 AND holder = $4 AND is_alive($4))",
        post.id,
        post.attempts,
        source,
        replica.0
    )
    .execute(conn)
    .await?;
    Ok(result.rows_affected() > 0)
}

pub async fn mark_sent(conn: &mut Conn, id: i64, outside_id: Option<&str>) -> Result<()> {
    query!(
        "UPDATE posts SET sent_at = clock(), outside_id = $2, error = NULL, failed_at = NULL WHERE id = $1",
        id,
        outside_id
    )
    .execute(conn)
    .await
    .map(drop)
}

pub async fn postpone(conn: &mut Conn, id: i64, error: &str, pause_s: f64) -> Result<()> {
    query!(
        "UPDATE posts SET error = $2, retry_at = clock() + make_interval(secs => $3) WHERE id = $1",
        id,
        error,
        pause_s
    )
    .execute(conn)
    .await
    .map(drop)
}

pub async fn mark_failed(conn: &mut Conn, id: i64, error: &str) -> Result<()> {
    query!("UPDATE posts SET error = $2, failed_at = clock() WHERE id = $1 AND sent_at IS NULL", id, error)
        .execute(conn)
        .await
        .map(drop)
}

/// Returns whether there was such a failed post.
pub async fn retry(conn: &mut Conn, id: i64) -> Result<bool> {
    let result = query!(
        "UPDATE posts SET failed_at = NULL, retry_at = NULL, is_handed_over = false
         WHERE id = $1 AND failed_at IS NOT NULL",
        id
    )
    .execute(conn)
    .await?;
    Ok(result.rows_affected() > 0)
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Failed {
    pub id: i64,
    pub source: String,
    pub thread: ThreadId,
    pub ticket: Option<TicketId>,
    pub purpose: Purpose,
    pub text: String,
    pub error: Option<String>,
    pub attempts: i32,
    pub failed_at: Option<Time>,
}

/// Newest first.
pub async fn failed(conn: &mut Conn, space: SpaceId, before: i64, limit: i64) -> Result<Vec<Failed>> {
    query_as!(
        Failed,
        "SELECT p.id, h.source, p.thread_id AS thread, ticket_id AS ticket, purpose, text, error, attempts, failed_at
         FROM posts p JOIN threads h ON h.id = p.thread_id
         WHERE failed_at IS NOT NULL AND h.space_id = $1 AND p.id < $2 ORDER BY p.id DESC LIMIT $3",
        space.0,
        before,
        limit
    )
    .fetch_all(conn)
    .await
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Post {
    pub purpose: Purpose,
    pub text: String,
    pub ticket: Option<TicketId>,
    /// What it answers.
    pub trigger: Option<TriggerId>,
    pub branch: Option<String>,
    #[serde(skip)]
    pub due_at: Time,
    pub sent_at: Option<Time>,
}

/// The last `limit` replies that were written in a span of time, oldest first.
pub async fn in_thread(
    conn: &mut Conn,
    thread: ThreadId,
    from: Time,
    to: Option<Time>,
    limit: i64,
) -> Result<Vec<Post>> {
    let mut posts = query_as!(
        Post,
        "SELECT purpose, text, ticket_id AS ticket, trigger_id AS trigger, branch, due_at, sent_at FROM posts
         WHERE thread_id = $1 AND is_reply(purpose) AND failed_at IS NULL
           AND created_at >= $2 AND created_at < coalesce($3::timestamptz, 'infinity')
         ORDER BY id DESC LIMIT $4",
        thread.0,
        from,
        to,
        limit
    )
    .fetch_all(conn)
    .await?;
    posts.reverse();
    Ok(posts)
}
