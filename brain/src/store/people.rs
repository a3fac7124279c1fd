//! Who may act in which space, and with which accounts they sign in.

use sqlx::{Result, query, query_as, query_scalar};

use super::Conn;
use crate::{ids::SpaceId, states::TokenRole};

/// Somebody who stops being an operator of the whole brain stays a member where they were added as one.
pub async fn put(conn: &mut Conn, name: &str, space: SpaceId, role: TokenRole, unscoped: bool) -> Result<()> {
    query!(
        "WITH others AS (UPDATE people SET role = 'member', unscoped = false
                         WHERE name = $1 AND space_id <> $2 AND unscoped AND NOT $4)
         INSERT INTO people VALUES ($1, $2, $3, $4)
         ON CONFLICT (name, space_id) DO UPDATE SET role = $3, unscoped = $4",
        name,
        space.0,
        role.as_str(),
        unscoped
    )
    .execute(conn)
    .await
    .map(drop)
}

/// The spaces that take this one's Policy.
pub async fn followers(conn: &mut Conn, space: SpaceId) -> Result<Vec<SpaceId>> {
    query_scalar!("SELECT id FROM spaces WHERE follows = $1", space.0).fetch_all(conn).await
}

pub struct Grant {
    pub name: String,
    pub space: SpaceId,
    pub space_name: String,
    pub role: TokenRole,
    pub unscoped: bool,
}

/// One person's, or everybody's.
pub async fn grants(conn: &mut Conn, name: Option<&str>) -> Result<Vec<Grant>> {
    query_as!(
        Grant,
        r#"SELECT g.name AS "name!", s.id AS space, s.name AS space_name, g.role AS "role!: _",
                  g.unscoped AS "unscoped!"
           FROM grants g JOIN spaces s ON s.id = g.space_id WHERE $1::text IS NULL OR g.name = $1 ORDER BY g.name, s.id"#,
        name
    )
    .fetch_all(conn)
    .await
}

/// Takes from these names every way into one space, or into all. Returns how many tokens that ended.
pub async fn delete(conn: &mut Conn, names: &[String], only: Option<SpaceId>) -> Result<u64> {
    let deleted = query!(
        "WITH a AS (DELETE FROM people WHERE name = ANY($1) AND ($2::bigint IS NULL OR space_id = $2 AND NOT unscoped)),
              b AS (DELETE FROM identities WHERE name = ANY($1) AND $2 IS NULL),
              c AS (DELETE FROM sign_ins WHERE name = ANY($1) AND ($2 IS NULL OR only_space = $2))
         DELETE FROM tokens WHERE name = ANY($1) AND ($2 IS NULL OR space_id = $2 AND NOT unscoped)",
        names,
        only.map(i64::from)
    );
    Ok(deleted.execute(conn).await?.rows_affected())
}

pub struct Identity {
    pub provider: String,
    pub account: String,
    pub name: String,
}

pub async fn identities(conn: &mut Conn) -> Result<Vec<Identity>> {
    query_as!(Identity, "SELECT provider, account, name FROM identities").fetch_all(conn).await
}

/// Replaces the person's account at that provider. False if the account is another person's.
pub async fn link(conn: &mut Conn, provider: &str, account: &str, name: &str) -> Result<bool> {
    query!("DELETE FROM identities WHERE provider = $1 AND name = $2", provider, name).execute(&mut *conn).await?;
    let linked = query!("INSERT INTO identities VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", provider, account, name);
    Ok(linked.execute(conn).await?.rows_affected() > 0)
}

/// The person whom a provider knows as `subject`. At their first sign-in they are found by one of `accounts`.
pub async fn recognize(conn: &mut Conn, provider: &str, subject: &str, accounts: &[String]) -> Result<Option<String>> {
    query_scalar!(
        "UPDATE identities SET subject = $2 WHERE provider = $1 AND account = (
             SELECT account FROM identities
             WHERE provider = $1 AND (subject = $2 OR subject IS NULL AND account = ANY($3))
             ORDER BY subject NULLS LAST LIMIT 1)
         AND coalesce(subject, $2) = $2 RETURNING name",
        provider,
        subject,
        accounts
    )
    .fetch_optional(conn)
    .await
}
