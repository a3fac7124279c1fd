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

pub struct NewTrigger<'a> {
    pub space: SpaceId,
    pub source: &'a str,
    pub thread_key: &'a str,
    pub account: &'a str,
    pub sender: Sender,
    /// The same key is the same trigger: from one token's holder, or from anyone on a service.
    pub key: Option<&'a str>,
    pub event: &'a str,
    pub addressed: bool,
    pub text: &'a str,
    pub schedule: Option<ScheduleId>,
    pub target: Option<&'a Target>,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Receipt {
    pub trigger_id: TriggerId,
    pub thread_id: ThreadId,
}

pub async fn insert(conn: &mut Conn, new: &NewTrigger<'_>) -> Result<Receipt> {
    Ok(insert_once(conn, new).await?.0)
}

/// Also returns whether the trigger is new.
pub async fn insert_once(conn: &mut Conn, new: &NewTrigger<'_>) -> Result<(Receipt, bool)> {
    let thread_id = ensure_thread(conn, new.space, new.source, new.thread_key).await?;
    let inserted = query_scalar!(
        "WITH new AS (
             INSERT INTO triggers
                 (space_id, thread_id, source, account, sender, key, event, addressed, text, schedule_id, target)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) ON CONFLICT DO NOTHING RETURNING id)
         INSERT INTO decisions (trigger_id, space_id) SELECT id, $1 FROM new RETURNING trigger_id",
        new.space.0,
        thread_id.0,
        new.source,
        new.account,
        new.sender.as_str(),
        new.key,
        new.event,
        new.addressed,
        new.text,
        new.schedule.map(i64::from),
        new.target.map(Json) as _
    )
    .fetch_optional(&mut *conn)
    .await?;
    if let Some(trigger_id) = inserted {
        return Ok((Receipt { trigger_id, thread_id }, true));
    }
    query_as!(
        Receipt,
        "SELECT id AS trigger_id, thread_id FROM triggers
         WHERE source = $2 AND key = $4 AND (source <> 'api' OR space_id = $1 AND account = $3)",
        new.space.0,
        new.source,
        new.account,
        new.key
    )
    .fetch_one(conn)
    .await
    .map(|receipt| (receipt, false))
}

/// Adds what only a service's triggers have, in the transaction that inserts one.
pub async fn locate(
    conn: &mut Conn,
    id: TriggerId,
    address: Option<&str>,
    revises: Option<TriggerId>,
    remote: Option<&str>,
) -> Result<()> {
    query!(
        "WITH located AS (UPDATE triggers SET address = $2, revises = $3 WHERE id = $1 RETURNING thread_id)
         UPDATE threads SET remote = $4 FROM located
         WHERE id = thread_id AND $4::text IS NOT NULL AND remote IS DISTINCT FROM $4",
        id.0,
        address,
        revises.map(i64::from),
        remote
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Writes what a source has fetched, before anything has read the trigger.
pub async fn complete(conn: &mut Conn, trigger: &Trigger) -> Result<()> {
    query!(
        "UPDATE triggers SET account = $2, sender = $3, addressed = $4, text = $5, address = $6 WHERE id = $1",
        trigger.id.0,
        trigger.account,
        trigger.sender.as_str(),
        trigger.addressed,
        trigger.text,
        trigger.address
    )
    .execute(conn)
    .await
    .map(drop)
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
         WHERE t.id = ANY($1) ORDER BY t.id"#,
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
        r#"SELECT id AS "id!: TriggerId" FROM (
               SELECT id, created_at FROM triggers WHERE space_id = $1 ORDER BY id DESC LIMIT $3) newest
           WHERE created_at >= $2"#,
        space.0,
        time,
        limit
    )
    .fetch_all(conn)
    .await
}
