//! Bearer tokens, of which only hashes are kept.

use serde::Serialize;
use sqlx::{Result, query, query_as, query_scalar};

use super::{Conn, Time};
use crate::{ids::SpaceId, states::TokenRole};

pub struct Holder {
    pub name: String,
    pub role: TokenRole,
    pub space: SpaceId,
    /// An operator of the whole brain, and so of every space.
    pub unscoped: bool,
}

pub async fn insert(conn: &mut Conn, hash: &[u8], holder: &Holder) -> Result<()> {
    query!(
        "INSERT INTO tokens (hash, name, role, space_id, unscoped) VALUES ($1, $2, $3, $4, $5)",
        hash,
        holder.name,
        holder.role.as_str(),
        holder.space.0,
        holder.unscoped
    )
    .execute(conn)
    .await
    .map(drop)
}

pub async fn holder(conn: &mut Conn, hash: &[u8]) -> Result<Option<Holder>> {
    query_as!(Holder, "SELECT name, role, space_id AS space, unscoped FROM tokens WHERE hash = $1", hash)
        .fetch_optional(conn)
        .await
}

/// The strongest role in which `name` may still act in the space.
pub async fn role_of(conn: &mut Conn, space: SpaceId, name: &str) -> Result<Option<TokenRole>> {
    query_scalar!(
        r#"SELECT role AS "role!: TokenRole" FROM grants WHERE name = $2 AND (unscoped OR space_id = $1)
           ORDER BY role = 'operator' DESC LIMIT 1"#,
        space.0,
        name
    )
    .fetch_optional(conn)
    .await
}

#[derive(Serialize)]
pub struct Token {
    pub name: String,
    pub role: TokenRole,
    pub space: String,
    pub unscoped: bool,
    pub created_at: Time,
}

pub async fn list(conn: &mut Conn) -> Result<Vec<Token>> {
    query_as!(
        Token,
        "SELECT t.name, t.role, s.name AS space, t.unscoped, t.created_at
         FROM tokens t JOIN spaces s ON s.id = t.space_id ORDER BY t.name, t.created_at"
    )
    .fetch_all(conn)
    .await
}

pub async fn delete(conn: &mut Conn, name: &str) -> Result<u64> {
    Ok(query!("DELETE FROM tokens WHERE name = $1", name).execute(conn).await?.rows_affected())
}
