//! Each ticket's branch against its base, as last delivered.

use schemars::JsonSchema;
use serde::Serialize;
use sqlx::{Result, query, query_as};

use super::Conn;
use crate::ids::TicketId;

#[derive(Serialize, JsonSchema)]
pub struct Diff {
    pub commit: String,
    pub files: i32,
    pub added: i32,
    pub removed: i32,
    /// As `git diff` prints it. A last line that starts with a backslash says if there was more.
    pub patch: String,
}

pub async fn put(conn: &mut Conn, ticket: TicketId, diff: &Diff) -> Result<()> {
    query!(
        "INSERT INTO diffs VALUES ($1, $2, $3, $4, $5, $6)
         ON CONFLICT (ticket_id) DO UPDATE SET commit = $2, files = $3, added = $4, removed = $5, patch = $6",
        ticket.0,
        diff.commit,
        diff.files,
        diff.added,
        diff.removed,
        diff.patch
    )
    .execute(conn)
    .await
    .map(drop)
}

pub async fn get(conn: &mut Conn, ticket: TicketId) -> Result<Option<Diff>> {
    query_as!(Diff, "SELECT commit, files, added, removed, patch FROM diffs WHERE ticket_id = $1", ticket.0)
        .fetch_optional(conn)
        .await
}
