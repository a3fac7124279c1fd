//! The outbox's rows.

use serde::Serialize;
use sqlx::{Result, query, query_as};

use super::{Conn, Time};
use crate::{
    ids::{ThreadId, TicketId, TriggerId},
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

/// The post is due once it is no longer over the thread's hourly cap, and never before an earlier one.
pub async fn insert(conn: &mut Conn, post: NewPost<'_>, per_hour: i64) -> Result<()> {
    query!(
        "INSERT INTO posts (thread_id, key, purpose, text, ticket_id, trigger_id, branch, due_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, greatest(
             clock(),
             (SELECT due_at FROM posts WHERE thread_id = $1 ORDER BY id DESC LIMIT 1),
             (SELECT due_at + interval '1 hour' FROM posts WHERE thread_id = $1
              ORDER BY id DESC OFFSET $8::bigint - 1 LIMIT 1)))
         ON CONFLICT DO NOTHING",
        post.thread.0,
        post.key,
        post.purpose.as_str(),
        post.text,
        post.ticket.map(i64::from),
        post.trigger.map(i64::from),
        post.branch,
        per_hour
    )
    .execute(conn)
    .await
    .map(drop)
}

/// A post in an API thread is sent by becoming visible.
pub async fn publish_due(conn: &mut Conn) -> Result<()> {
    query!(
        "UPDATE posts SET sent_at = clock() WHERE id IN (
             SELECT id FROM posts WHERE sent_at IS NULL AND due_at <= clock() FOR NO KEY UPDATE SKIP LOCKED)"
    )
    .execute(conn)
    .await
    .map(drop)
}

#[derive(Serialize)]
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

/// The last `limit` that were written in a span of time, oldest first.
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
         WHERE thread_id = $1 AND created_at >= $2 AND created_at < coalesce($3::timestamptz, 'infinity')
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
