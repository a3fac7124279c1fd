//! Files that came with a trigger.

use sqlx::{Result, query, query_as};

use super::Conn;
use crate::ids::TriggerId;

pub async fn insert(
    conn: &mut Conn,
    trigger: TriggerId,
    name: &str,
    media_type: Option<&str>,
    bytes: &[u8],
) -> Result<()> {
    query!(
        "INSERT INTO attachments (trigger_id, name, media_type, bytes) VALUES ($1, $2, $3, $4)",
        trigger.0,
        name,
        media_type,
        bytes
    )
    .execute(conn)
    .await
    .map(drop)
}

pub struct Kept {
    pub name: String,
    /// `text/plain` or an image's. None if the file was left out, and then `bytes` says why.
    pub media_type: Option<String>,
    pub bytes: Vec<u8>,
}

pub async fn of_trigger(conn: &mut Conn, trigger: TriggerId) -> Result<Vec<Kept>> {
    query_as!(Kept, "SELECT name, media_type, bytes FROM attachments WHERE trigger_id = $1 ORDER BY id", trigger.0)
        .fetch_all(conn)
        .await
}
