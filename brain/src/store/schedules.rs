//! Words that run again at set times.

use serde::Serialize;
use sqlx::{Result, query, query_as, query_scalar};

use super::{Conn, Time};
use crate::ids::{ScheduleId, SessionId, SpaceId, TriggerId};

#[derive(Serialize, schemars::JsonSchema)]
pub struct Schedule {
    pub id: ScheduleId,
    #[serde(skip)]
    pub space: SpaceId,
    pub trigger: TriggerId,
    pub person: String,
    pub cron: Option<String>,
    pub zone: String,
    /// None once it is over.
    pub next_at: Option<Time>,
    pub text: String,
}

pub struct NewSchedule<'a> {
    pub trigger: TriggerId,
    pub person: &'a str,
    pub cron: Option<&'a str>,
    pub zone: &'a str,
    pub next_at: Time,
}

pub async fn insert(conn: &mut Conn, space: SpaceId, new: NewSchedule<'_>) -> Result<ScheduleId> {
    query_scalar!(
        "INSERT INTO schedules (space_id, trigger_id, person, cron, zone, next_at) VALUES ($1, $2, $3, $4, $5, $6)
         RETURNING id",
        space.0,
        new.trigger.0,
        new.person,
        new.cron,
        new.zone,
        new.next_at
    )
    .fetch_one(conn)
    .await
}

pub async fn get(conn: &mut Conn, id: ScheduleId) -> Result<Option<Schedule>> {
    query_as!(
        Schedule,
        "SELECT s.id, s.space_id AS space, s.trigger_id AS trigger, s.person, s.cron, s.zone, s.next_at, t.text
         FROM schedules s JOIN triggers t ON t.id = s.trigger_id WHERE s.id = $1",
        id.0
    )
    .fetch_optional(conn)
    .await
}

/// Those that will still run, soonest first.
pub async fn list(conn: &mut Conn, space: SpaceId) -> Result<Vec<Schedule>> {
    query_as!(
        Schedule,
        "SELECT s.id, s.space_id AS space, s.trigger_id AS trigger, s.person, s.cron, s.zone, s.next_at, t.text
         FROM schedules s JOIN triggers t ON t.id = s.trigger_id
         WHERE s.space_id = $1 AND s.next_at IS NOT NULL ORDER BY s.next_at, s.id",
        space.0
    )
    .fetch_all(conn)
    .await
}

pub async fn due(conn: &mut Conn) -> Result<Vec<(SpaceId, ScheduleId)>> {
    query!("SELECT space_id, id FROM schedules WHERE next_at <= clock() ORDER BY next_at LIMIT 100")
        .map(|row| (row.space_id, row.id))
        .fetch_all(conn)
        .await
}

/// Whether one of its runs still waits for the Router or for a first machine.
pub async fn has_waiting_run(conn: &mut Conn, id: ScheduleId, router: SessionId) -> Result<bool> {
    query_scalar!(
        r#"SELECT EXISTS (SELECT FROM inbox i WHERE session_id = $2
                            AND (SELECT schedule_id FROM triggers WHERE id = i.trigger_id) = $1)
               OR EXISTS (SELECT FROM tickets t WHERE stage = 'waiting_for_machine'
                            AND (SELECT schedule_id FROM triggers WHERE id = t.trigger_id) = $1) AS "found!""#,
        id.0,
        router.0
    )
    .fetch_one(conn)
    .await
}

pub async fn set_next(conn: &mut Conn, id: ScheduleId, next_at: Option<Time>) -> Result<()> {
    query!("UPDATE schedules SET next_at = $2 WHERE id = $1", id.0, next_at).execute(conn).await.map(drop)
}
