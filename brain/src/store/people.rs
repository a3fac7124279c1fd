//! Who may act in which space, and with which accounts they sign in.

use sqlx::{Result, query, query_as, query_scalar};

use super::Conn;
use crate::{ids::SpaceId, states::TokenRole};

/// An operator stays one until they are added as a member, which leaves them that space and any others.
pub async fn put(conn: &mut Conn, name: &str, space: SpaceId, role: TokenRole) -> Result<()> {
    query!(
        "WITH others AS (UPDATE people SET role = $3 WHERE name = $1 AND space_id <> $2 AND $3 = 'member')
         INSERT INTO people VALUES ($1, $2, $3) ON CONFLICT (name, space_id) DO UPDATE SET role = $3",
        name,
        space.0,
        role.as_str()
    )
    .execute(conn)
    .await
    .map(drop)
}

pub struct Grant {
    pub name: String,
    pub space: SpaceId,
    pub space_name: String,
    pub role: TokenRole,
}

/// One person's, or everybody's.
pub async fn grants(conn: &mut Conn, name: Option<&str>) -> Result<Vec<Grant>> {
    query_as!(
        Grant,
        r#"SELECT g.name AS "name!", s.id AS space, s.name AS space_name, g.role AS "role!: _"
           FROM grants g JOIN spaces s ON s.id = g.space_id WHERE $1::text IS NULL OR g.name = $1 ORDER BY g.name, s.id"#,
        name
    )
    .fetch_all(conn)
    .await
}

/// Takes every way in from these names. Returns how many tokens they held.
pub async fn delete(conn: &mut Conn, names: &[String]) -> Result<u64> {
    let deleted = query!(
        "WITH a AS (DELETE FROM people WHERE name = ANY($1)), b AS (DELETE FROM identities WHERE name = ANY($1)),
              c AS (DELETE FROM sign_ins WHERE name = ANY($1))
         DELETE FROM tokens WHERE name = ANY($1)",
        names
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
