//! The full-text index.

use sqlx::{Result, query};

use super::Conn;
use crate::ids::{MemoryId, ObjectId, SpaceId, TicketId, TriggerId};

#[derive(Clone, Copy)]
pub enum Kind {
    Trigger,
    Ticket,
    Memory,
}

/// Takes pairs of an id and its words.
pub async fn put(conn: &mut Conn, space: SpaceId, kind: Kind, documents: Vec<(i64, String)>) -> Result<()> {
    let kind = match kind {
        Kind::Trigger => "trigger",
        Kind::Ticket => "ticket",
        Kind::Memory => "memory",
    };
    let (ids, words): (Vec<_>, Vec<_>) = documents.into_iter().unzip();
    query!(
        "INSERT INTO documents SELECT $1, $2, id, to_tsvector('english', words)
         FROM unnest($3::bigint[], $4::text[]) AS new (id, words)
         ON CONFLICT (kind, id) DO UPDATE SET words = excluded.words",
        space.0,
        kind,
        &ids,
        &words
    )
    .execute(conn)
    .await
    .map(drop)
}

/// The best matches among the newest 500 of each kind. `terms` is in the syntax of `to_tsquery`. With `ticket`,
/// only triggers of that ticket's threads and tickets of its repository are found.
pub async fn search(
    conn: &mut Conn,
    space: SpaceId,
    terms: &str,
    ticket: Option<TicketId>,
    limit: i64,
) -> Result<Vec<ObjectId>> {
    // A common word is found fastest from the newest row back and a rare one by the index, so each needs its own plan.
    sqlx::raw_sql("SET LOCAL plan_cache_mode = force_custom_plan").execute(&mut *conn).await?;
    query!(
        r#"WITH matching AS NOT MATERIALIZED (
               SELECT kind, id, words FROM documents WHERE space_id = $1 AND words @@ to_tsquery('english', $2))
           SELECT kind AS "kind!", id AS "id!" FROM (
               SELECT newest.* FROM unnest('{trigger,ticket,memory}'::text[]) wanted,
                   LATERAL (SELECT * FROM matching WHERE kind = wanted ORDER BY id DESC LIMIT 500) newest
               WHERE $3::bigint IS NULL OR wanted = 'memory'
               UNION ALL (SELECT * FROM matching WHERE kind = 'trigger' AND id = ANY(ARRAY(
                              SELECT t.id FROM triggers t JOIN subscriptions s USING (thread_id) WHERE s.ticket_id = $3))
                          AND $3 IS NOT NULL ORDER BY id DESC LIMIT 500)
               UNION ALL (SELECT * FROM matching WHERE kind = 'ticket' AND id IN (
                              SELECT t.id FROM tickets t JOIN tickets own USING (space_id, repo) WHERE own.id = $3)
                          AND $3 IS NOT NULL ORDER BY id DESC LIMIT 500)) found
           ORDER BY ts_rank(words, to_tsquery('english', $2)) * CASE kind WHEN 'trigger' THEN 1 ELSE 2 END DESC, id DESC
           LIMIT $4"#,
        space.0,
        terms,
        ticket.map(i64::from),
        limit
    )
    .map(|row| match row.kind.as_str() {
        "trigger" => ObjectId::Trigger(TriggerId(row.id)),
        "ticket" => ObjectId::Ticket(TicketId(row.id)),
        _ => ObjectId::Memory(MemoryId(row.id)),
    })
    .fetch_all(conn)
    .await
}
