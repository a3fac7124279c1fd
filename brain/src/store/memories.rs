//! What people have asked the agent to keep in mind.

use serde::Serialize;
use sqlx::{Result, query, query_as, query_scalar};

use super::{Conn, Time};
use crate::ids::{MemoryId, SpaceId, TriggerId};

#[derive(Serialize, schemars::JsonSchema)]
pub struct Memory {
    pub id: MemoryId,
    #[serde(skip)]
    pub space: SpaceId,
    /// Whose preference it is. None for a fact of the team.
    pub person: Option<String>,
    pub repo: Option<String>,
    pub text: String,
    pub author: String,
    pub trigger: Option<TriggerId>,
    pub updated_at: Time,
}

pub struct NewMemory<'a> {
    pub person: Option<&'a str>,
    pub repo: Option<&'a str>,
    pub text: &'a str,
    pub author: &'a str,
    pub trigger: Option<TriggerId>,
}

pub async fn insert(conn: &mut Conn, space: SpaceId, new: &NewMemory<'_>) -> Result<MemoryId> {
    query_scalar!(
        "INSERT INTO memories (space_id, person, repo, text, author, trigger_id) VALUES ($1, $2, $3, $4, $5, $6)
         RETURNING id",
        space.0,
        new.person,
        new.repo,
        new.text,
        new.author,
        new.trigger.map(i64::from)
    )
    .fetch_one(conn)
    .await
}

pub async fn get(conn: &mut Conn, id: MemoryId) -> Result<Option<Memory>> {
    query_as!(
        Memory,
        "SELECT id, space_id AS space, person, repo, text, author, trigger_id AS trigger, updated_at FROM memories
         WHERE id = $1",
        id.0
    )
    .fetch_optional(conn)
    .await
}

/// Newest first. With `people`, only the team's and theirs.
pub async fn list(conn: &mut Conn, space: SpaceId, people: Option<&[String]>) -> Result<Vec<Memory>> {
    query_as!(
        Memory,
        "SELECT id, space_id AS space, person, repo, text, author, trigger_id AS trigger, updated_at FROM memories
         WHERE space_id = $1 AND ($2::text[] IS NULL OR person IS NULL OR person = ANY($2)) ORDER BY id DESC",
        space.0,
        people
    )
    .fetch_all(conn)
    .await
}

pub async fn set_text(conn: &mut Conn, id: MemoryId, text: &str, author: &str) -> Result<()> {
    query!("UPDATE memories SET text = $2, author = $3, updated_at = clock() WHERE id = $1", id.0, text, author)
        .execute(conn)
        .await
        .map(drop)
}

pub async fn delete(conn: &mut Conn, id: MemoryId) -> Result<()> {
    query!(
        "WITH unindexed AS (DELETE FROM documents WHERE kind = 'memory' AND id = $1) DELETE FROM memories WHERE id = $1",
        id.0
    )
    .execute(conn)
    .await
    .map(drop)
}
