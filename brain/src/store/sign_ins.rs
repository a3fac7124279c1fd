//! One-time links and signed-in browsers, of whose secrets only hashes are kept.

use sqlx::{Result, query, query_as};

use super::Conn;
use crate::ids::SpaceId;

pub struct SignIn {
    pub name: String,
    pub only_space: Option<SpaceId>,
    pub only_member: bool,
}

impl SignIn {
    /// With every role that the person has.
    pub fn of(name: String) -> Self {
        Self { name, only_space: None, only_member: false }
    }
}

pub async fn insert(conn: &mut Conn, hash: &[u8], is_link: bool, who: &SignIn, life_s: f64) -> Result<()> {
    query!(
        "WITH expired AS (DELETE FROM sign_ins WHERE hash IN (
             SELECT hash FROM sign_ins WHERE expires_at < clock() FOR UPDATE SKIP LOCKED))
         INSERT INTO sign_ins VALUES ($1, $2, $3, $4, $5, clock() + make_interval(secs => $6))",
        hash,
        is_link,
        who.name,
        who.only_space.map(i64::from),
        who.only_member,
        life_s
    )
    .execute(conn)
    .await
    .map(drop)
}

pub async fn take(conn: &mut Conn, hash: &[u8], is_link: bool) -> Result<Option<SignIn>> {
    query_as!(
        SignIn,
        r#"DELETE FROM sign_ins WHERE hash = $1 AND is_link = $2 AND expires_at > clock()
           RETURNING name, only_space AS "only_space: _", only_member"#,
        hash,
        is_link
    )
    .fetch_optional(conn)
    .await
}

pub async fn browser(conn: &mut Conn, hash: &[u8]) -> Result<Option<SignIn>> {
    query_as!(
        SignIn,
        r#"SELECT name, only_space AS "only_space: _", only_member FROM sign_ins
           WHERE hash = $1 AND NOT is_link AND expires_at > clock()"#,
        hash
    )
    .fetch_optional(conn)
    .await
}

pub async fn end_all(conn: &mut Conn, name: &str) -> Result<()> {
    query!("DELETE FROM sign_ins WHERE name = $1", name).execute(conn).await.map(drop)
}
