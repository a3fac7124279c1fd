//! Spaces and the versions of their Policy.

use serde::Serialize;
use sqlx::{Result, query, query_as, query_scalar};

use super::{Conn, Time};
use crate::ids::{SessionId, SpaceId};

pub struct Locked {
    pub policy_version: i32,
    pub router: SessionId,
    pub now: Time,
}

pub async fn lock(conn: &mut Conn, space: SpaceId) -> Result<Locked> {
    let row = query!(
        r#"SELECT p.policy_version, s.id AS router, clock() AS "now!"
           FROM spaces p JOIN sessions s ON s.space_id = p.id AND s.role = 'router'
           WHERE p.id = $1 FOR NO KEY UPDATE OF p"#,
        space.0
    )
    .fetch_one(conn)
    .await?;
    Ok(Locked { policy_version: row.policy_version, router: row.router, now: row.now })
}

pub async fn policy_version(conn: &mut Conn, space: SpaceId) -> Result<i32> {
    query_scalar!("SELECT policy_version FROM spaces WHERE id = $1", space.0).fetch_one(conn).await
}

pub async fn router(conn: &mut Conn, space: SpaceId) -> Result<SessionId> {
    query_scalar!("SELECT id FROM sessions WHERE space_id = $1 AND role = 'router'", space.0).fetch_one(conn).await
}

pub async fn by_name(conn: &mut Conn, name: &str) -> Result<Option<SpaceId>> {
    query_scalar!("SELECT id FROM spaces WHERE name = $1", name).fetch_optional(conn).await
}

/// None if the name is taken.
pub async fn create(conn: &mut Conn, name: &str) -> Result<Option<SpaceId>> {
    query_scalar!(
        "WITH space AS (INSERT INTO spaces (name) VALUES ($1) ON CONFLICT DO NOTHING RETURNING id)
         INSERT INTO sessions (space_id, role) SELECT id, 'router' FROM space RETURNING space_id",
        name
    )
    .fetch_optional(conn)
    .await
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Space {
    #[serde(skip)]
    pub id: SpaceId,
    pub name: String,
    pub policy_version: i32,
}

pub async fn list(conn: &mut Conn) -> Result<Vec<Space>> {
    query_as!(Space, "SELECT id, name, policy_version FROM spaces ORDER BY id").fetch_all(conn).await
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct PolicyVersion {
    pub version: i32,
    pub source: String,
    pub applied_by: String,
    pub applied_at: Time,
}

/// The given version, or the newest.
pub async fn policy(conn: &mut Conn, space: SpaceId, version: Option<i32>) -> Result<Option<PolicyVersion>> {
    query_as!(
        PolicyVersion,
        "SELECT version, source, applied_by, applied_at FROM policies
         WHERE space_id = $1 AND version = coalesce($2, version) ORDER BY version DESC LIMIT 1",
        space.0,
        version
    )
    .fetch_optional(conn)
    .await
}

pub async fn add_policy(conn: &mut Conn, space: SpaceId, source: &str, applied_by: &str) -> Result<i32> {
    query_scalar!(
        "WITH space AS (UPDATE spaces SET policy_version = policy_version + 1, follows = NULL WHERE id = $1
                        RETURNING policy_version)
         INSERT INTO policies (space_id, version, source, applied_by)
         SELECT $1, policy_version, $2, $3 FROM space RETURNING version",
        space.0,
        source,
        applied_by
    )
    .fetch_one(conn)
    .await
}

/// Until it is next given a Policy, the space takes the leader's.
pub async fn follow(conn: &mut Conn, space: SpaceId, leader: SpaceId) -> Result<()> {
    query!("UPDATE spaces SET follows = $2 WHERE id = $1", space.0, leader.0).execute(conn).await.map(drop)
}

pub struct Behind {
    pub space: SpaceId,
    pub leader: SpaceId,
    pub source: String,
    pub applied_by: String,
}

/// Spaces whose Policy is not yet that of the space they follow, with that one.
pub async fn behind(conn: &mut Conn) -> Result<Vec<Behind>> {
    query_as!(
        Behind,
        r#"SELECT s.id AS space, l.id AS leader, theirs.source, theirs.applied_by
           FROM spaces s JOIN spaces l ON l.id = s.follows
           JOIN policies theirs ON theirs.space_id = l.id AND theirs.version = l.policy_version
           WHERE NOT EXISTS (
               SELECT FROM policies WHERE space_id = s.id AND version = s.policy_version AND source = theirs.source)"#
    )
    .fetch_all(conn)
    .await
}
