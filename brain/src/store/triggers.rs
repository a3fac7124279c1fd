//! Threads and the triggers in them.

use serde::Serialize;
use sqlx::{Result, query, query_as, query_scalar, types::Json};

use super::{Conn, Time, numbers};
use crate::{
    ids::{ScheduleId, SpaceId, ThreadId, TriggerId},
    states::{Class, Disposition, Sender},
    target::Target,
};

pub async fn ensure_thread(conn: &mut Conn, space: SpaceId, source: &str, key: &str) -> Result<ThreadId> {
    // Looking first keeps ids short, because an insert that conflicts uses one up.
    query_scalar!(
        r#"WITH old AS (SELECT id FROM threads WHERE space_id = $1 AND source = $2 AND key = $3),
           new AS (INSERT INTO threads (space_id, source, key) SELECT $1, $2, $3 WHERE NOT EXISTS (SELECT FROM old)
                   ON CONFLICT (space_id, source, key) DO UPDATE SET key = $3 RETURNING id)
           SELECT id AS "id!: ThreadId" FROM old UNION ALL SELECT id FROM new"#,
        space.0,
        source,
        key
    )
    .fetch_one(conn)
    .await
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Thread {
    pub id: ThreadId,
    #[serde(skip)]
    pub space: SpaceId,
    pub source: String,
    pub key: String,
}

pub async fn thread(conn: &mut Conn, id: ThreadId) -> Result<Option<Thread>> {
    query_as!(Thread, "SELECT id, space_id AS space, source, key FROM threads WHERE id = $1", id.0)
        .fetch_optional(conn)
        .await
}

pub async fn set_branch(conn: &mut Conn, thread: ThreadId, branch: Option<&str>) -> Result<()> {
    query!("UPDATE threads SET branch = $2 WHERE id = $1", thread.0, branch).execute(conn).await.map(drop)
}

/// The branch of the pull request that a thread is, if that was open and in no fork when a ticket was last asked for.
pub async fn branch(conn: &mut Conn, thread: ThreadId) -> Result<Option<String>> {
    query_scalar!("SELECT branch FROM threads WHERE id = $1", thread.0).fetch_one(conn).await
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Receipt {
    pub trigger_id: TriggerId,
    pub thread_id: ThreadId,
}

/// A trigger with its Decision.
#[derive(Clone, Debug)]
pub struct Trigger {
    pub id: TriggerId,
    pub space: SpaceId,
    pub thread: ThreadId,
    pub thread_key: String,
    pub source: String,
    pub account: String,
    pub sender: Sender,
    pub event: String,
    pub addressed: bool,
    pub text: String,
    pub schedule: Option<ScheduleId>,
    /// Where in its thread an answer goes, in the source's own terms.
    pub address: Option<String>,
    /// What it is an edit or the deletion of.
    pub revises: Option<TriggerId>,
    /// The repository that its thread is about.
    pub remote: Option<String>,
    pub target: Option<Json<Target>>,
    pub created_at: Time,
    pub outcome: Disposition,
    pub reason: String,
    pub policy_version: i32,
    pub class: Option<Class>,
    /// The listed person whom the gate found behind the account.
    pub person: Option<String>,
    pub rules: Vec<String>,
    pub is_right: Option<bool>,
}

impl Trigger {
    pub fn receipt(&self) -> Receipt {
        Receipt { trigger_id: self.id, thread_id: self.thread }
    }

    pub fn author(&self) -> &str {
        self.person.as_deref().unwrap_or(&self.account)
    }
}

/// Oldest first.
pub async fn get_all(conn: &mut Conn, ids: &[TriggerId]) -> Result<Vec<Trigger>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    query_as!(
        Trigger,
        r#"SELECT t.id, t.space_id AS space, t.thread_id AS thread, h.key AS thread_key, t.source, t.account, t.sender,
                t.event, t.addressed, t.text, t.schedule_id AS schedule, t.address, t.revises, h.remote, t.created_at,
                d.outcome, d.reason, d.policy_version, d.class, d.person, d.rules, d.is_right, t.target AS "target: _"
         FROM triggers t JOIN threads h ON h.id = t.thread_id JOIN decisions d ON d.trigger_id = t.id
         WHERE t.id = ANY((SELECT $1::bigint[])::bigint[]) ORDER BY t.id"#,
        &numbers(ids)
    )
    .fetch_all(conn)
    .await
}

pub async fn get(conn: &mut Conn, id: TriggerId) -> Result<Option<Trigger>> {
    Ok(get_all(conn, &[id]).await?.pop())
}

pub async fn by_key(conn: &mut Conn, source: &str, key: &str) -> Result<Option<Trigger>> {
    let ids = query_scalar!("SELECT id FROM triggers WHERE source = $1 AND source <> 'api' AND key = $2", source, key)
        .fetch_all(&mut *conn)
        .await?;
    Ok(get_all(conn, &ids).await?.pop())
}

pub async fn latest_revision(conn: &mut Conn, original: TriggerId) -> Result<Option<Trigger>> {
    let ids = query_scalar!("SELECT id FROM triggers WHERE revises = $1 ORDER BY id DESC LIMIT 1", original.0)
        .fetch_all(&mut *conn)
        .await?;
    Ok(get_all(conn, &ids).await?.pop())
}

/// The last `limit` of a thread's triggers that are numbered below `before`.
pub async fn in_thread(conn: &mut Conn, thread: ThreadId, before: i64, limit: i64) -> Result<Vec<Trigger>> {
    let ids = query_scalar!(
        "SELECT id FROM triggers WHERE thread_id = $1 AND id < $2 ORDER BY id DESC LIMIT $3",
        thread.0,
        before,
        limit
    )
    .fetch_all(&mut *conn)
    .await?;
    get_all(conn, &ids).await
}

/// Those of `ids` that are not the first in their thread.
pub async fn with_history(conn: &mut Conn, ids: &[TriggerId]) -> Result<Vec<TriggerId>> {
    query_scalar!(
        "SELECT id FROM triggers t WHERE id = ANY($1)
           AND EXISTS (SELECT FROM triggers e WHERE e.thread_id = t.thread_id AND e.id < t.id)",
        &numbers(ids)
    )
    .fetch_all(conn)
    .await
}

pub async fn latest_from_a_person(conn: &mut Conn, thread: ThreadId) -> Result<Option<TriggerId>> {
    query_scalar!(
        "SELECT t.id FROM triggers t JOIN decisions d ON d.trigger_id = t.id
         WHERE t.thread_id = $1 AND d.person IS NOT NULL ORDER BY t.id DESC LIMIT 1",
        thread.0
    )
    .fetch_optional(conn)
    .await
}

/// The newest `limit` ids since a time, newest first.
pub async fn since(conn: &mut Conn, space: SpaceId, time: Time, limit: i64) -> Result<Vec<TriggerId>> {
    query_scalar!(
        r#"SELECT id AS "id!: TriggerId" FROM triggers WHERE created_at >= $2 AND id = ANY(ARRAY(
               SELECT trigger_id FROM decisions WHERE space_id = $1 ORDER BY trigger_id DESC LIMIT $3))
           ORDER BY id DESC"#,
        space.0,
        time,
        limit
    )
    .fetch_all(conn)
    .await
}
