//! Who holds each source, what is wrong with it, and how far it has read.

use serde::Serialize;
use serde_json::Value;
use sqlx::{Result, query, query_as, query_scalar};

use super::{Conn, Time};
use crate::ids::ReplicaId;

/// Whether the replica holds the source now. Holding on writes nothing.
pub async fn claim(conn: &mut Conn, source: &str, replica: ReplicaId) -> Result<bool> {
    query_scalar!(
        r#"WITH taken AS (
               INSERT INTO sources SELECT $1, $2
               WHERE is_alive($2) AND NOT EXISTS (SELECT FROM sources WHERE name = $1 AND is_alive(holder))
               ON CONFLICT (name) DO UPDATE SET holder = $2 WHERE NOT is_alive(sources.holder) RETURNING 1)
           SELECT EXISTS (SELECT FROM taken)
               OR EXISTS (SELECT FROM sources WHERE name = $1 AND holder = $2 AND is_alive($2)) AS "held!""#,
        source,
        replica.0
    )
    .fetch_one(conn)
    .await
}

pub async fn holder(conn: &mut Conn, source: &str) -> Result<Option<ReplicaId>> {
    query_scalar!(r#"SELECT holder AS "id: ReplicaId" FROM sources WHERE name = $1 AND is_alive(holder)"#, source)
        .fetch_optional(conn)
        .await
}

/// Records a fault or its end. Returns whether this is a new fault.
pub async fn set_fault(conn: &mut Conn, source: &str, part: &str, error: Option<&str>) -> Result<bool> {
    let result = query!(
        "WITH mended AS (DELETE FROM source_faults WHERE source = $1 AND part = $2 AND $3::text IS NULL)
         INSERT INTO source_faults (source, part, error) SELECT $1, $2, $3 WHERE $3 IS NOT NULL
         ON CONFLICT (source, part) DO UPDATE SET error = $3 WHERE source_faults.error <> $3",
        source,
        part,
        error
    )
    .execute(conn)
    .await?;
    Ok(result.rows_affected() > 0)
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct SourceFault {
    pub part: String,
    pub error: String,
    pub since: Time,
}

pub async fn faults(conn: &mut Conn, source: &str) -> Result<Vec<SourceFault>> {
    query_as!(SourceFault, "SELECT part, error, since FROM source_faults WHERE source = $1 ORDER BY part", source)
        .fetch_all(conn)
        .await
}

pub async fn cursor(conn: &mut Conn, source: &str, name: &str) -> Result<Option<Value>> {
    query_scalar!("SELECT value FROM cursors WHERE source = $1 AND name = $2", source, name).fetch_optional(conn).await
}

pub async fn set_cursor(conn: &mut Conn, source: &str, name: &str, value: &Value) -> Result<()> {
    query!(
        "INSERT INTO cursors VALUES ($1, $2, $3)
         ON CONFLICT (source, name) DO UPDATE SET value = $3 WHERE cursors.value <> $3",
        source,
        name,
        value
    )
    .execute(conn)
    .await
    .map(drop)
}
