//! The versions of a space's own instructions for the Router and for Workers.

use sqlx::{Result, query_as, query_scalar};

use super::{Conn, spaces::PolicyVersion};
use crate::{ids::SpaceId, states::RoleName};

/// The given version, or the newest.
pub async fn get(
    conn: &mut Conn,
    space: SpaceId,
    role: RoleName,
    version: Option<i32>,
) -> Result<Option<PolicyVersion>> {
    query_as!(
        PolicyVersion,
        "SELECT version, source, applied_by, applied_at FROM prompts
         WHERE space_id = $1 AND role = $2 AND version = coalesce($3, version) ORDER BY version DESC LIMIT 1",
        space.0,
        role.as_str(),
        version
    )
    .fetch_optional(conn)
    .await
}

pub async fn add(conn: &mut Conn, space: SpaceId, role: RoleName, source: &str, applied_by: &str) -> Result<i32> {
    query_scalar!(
        "INSERT INTO prompts (space_id, role, version, source, applied_by)
         SELECT $1, $2, coalesce(max(version), 0) + 1, $3, $4 FROM prompts WHERE space_id = $1 AND role = $2
         RETURNING version",
        space.0,
        role.as_str(),
        source,
        applied_by
    )
    .fetch_one(conn)
    .await
}
