//! Pruning, a small batch in each statement. Nothing here touches what an open ticket may read.

use sqlx::{Result, query, query_as, query_scalar};

use super::{Conn, Time};
use crate::ids::{SessionId, SpaceId, TicketId};

/// Whether this replica has the turn, which then lasts for `seconds`.
pub async fn take_turn(conn: &mut Conn, seconds: f64) -> Result<bool> {
    let result = query!(
        "INSERT INTO holds VALUES ('retention', clock() + make_interval(secs => $1))
         ON CONFLICT (name) DO UPDATE SET until = excluded.until WHERE holds.until <= clock()",
        seconds
    );
    Ok(result.execute(conn).await?.rows_affected() > 0)
}

pub struct Aged {
    pub id: SessionId,
    pub space: SpaceId,
    pub ticket: Option<TicketId>,
}

/// The next sessions, after `after`, whose first entry is older than `cutoff`.
pub async fn aged_sessions(conn: &mut Conn, after: i64, cutoff: Time, limit: i64) -> Result<Vec<Aged>> {
    query_as!(
        Aged,
        "SELECT id, space_id AS space, ticket_id AS ticket FROM sessions s
         WHERE id > $1 AND (SELECT created_at FROM entries WHERE session_id = s.id ORDER BY seq LIMIT 1) < $2
         ORDER BY id LIMIT $3",
        after,
        cutoff,
        limit
    )
    .fetch_all(conn)
    .await
}

/// Ends the context of a session that has been idle since `cutoff`, and says whether it did.
pub async fn close_context(conn: &mut Conn, session: SessionId, cutoff: Time) -> Result<bool> {
    let result = query!(
        "UPDATE sessions s SET context_from = last.seq + 1
         FROM (SELECT seq, created_at FROM entries WHERE session_id = $1 ORDER BY seq DESC LIMIT 1) last
         WHERE s.id = $1 AND s.runnable_at IS NULL AND last.created_at < $2 AND s.context_from <= last.seq",
        session.0,
        cutoff
    );
    Ok(result.execute(conn).await?.rows_affected() > 0)
}

/// Deletes old entries that lie before the session's context. Returns how many.
pub async fn delete_entries(conn: &mut Conn, session: SessionId, cutoff: Time, limit: i64) -> Result<u64> {
    let result = query!(
        "WITH judged AS (DELETE FROM reviews WHERE session_id = $1 AND created_at < $2)
         DELETE FROM entries WHERE session_id = $1 AND created_at < $2 AND seq IN (
             SELECT seq FROM entries WHERE session_id = $1 AND seq < (SELECT context_from FROM sessions WHERE id = $1)
             ORDER BY seq LIMIT $3)",
        session.0,
        cutoff,
        limit
    );
    Ok(result.execute(conn).await?.rows_affected())
}

/// What a closed context of an ended ticket leaves beside its log: commands, orders, and the output of failed checks.
pub async fn delete_leftovers(conn: &mut Conn, session: SessionId, ticket: TicketId) -> Result<()> {
    query!(
        "WITH commands AS (DELETE FROM jobs WHERE ticket_id = $2 AND coalesce(session_id, $1) = $1 AND NOT running),
         told AS (UPDATE subagents SET orders = '{}' WHERE session_id = $1 AND NOT working)
         DELETE FROM refutations WHERE ticket_id = $2 AND EXISTS (SELECT FROM sessions WHERE id = $1 AND role = 'worker')",
        session.0,
        ticket.0
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Empties what may go among a space's next `limit` triggers after `after`. Returns the last that was looked at, or
/// None if none of them is older than `cutoff`.
pub async fn prune_triggers(
    conn: &mut Conn,
    space: SpaceId,
    after: i64,
    cutoff: Time,
    limit: i64,
    mark: &str,
) -> Result<Option<i64>> {
    query_scalar!(
        "WITH batch AS (SELECT id, thread_id, created_at, text = $5 AS is_pruned FROM triggers WHERE id = ANY(ARRAY(
                 SELECT trigger_id FROM decisions WHERE space_id = $1 AND trigger_id > $2 ORDER BY trigger_id LIMIT $4))),
         open AS (SELECT id, trigger_id FROM tickets
                  WHERE space_id = $1 AND stage IN ('waiting_for_machine', 'working', 'asking', 'parked')),
         old AS (
             SELECT b.id FROM batch b JOIN decisions d ON d.trigger_id = b.id
             WHERE b.created_at < $3 AND NOT b.is_pruned
               AND d.outcome NOT IN ('received', 'with_router', 'with_assessor', 'with_worker')
               AND NOT EXISTS (SELECT FROM open WHERE trigger_id = b.id)
               AND NOT EXISTS (SELECT FROM inputs WHERE trigger_id = b.id AND ticket_id IN (SELECT id FROM open))
               AND NOT EXISTS (SELECT FROM subscriptions WHERE thread_id = b.thread_id AND ticket_id IN (SELECT id FROM open))
               AND NOT EXISTS (SELECT FROM schedules WHERE trigger_id = b.id AND next_at IS NOT NULL)),
         files AS (DELETE FROM attachments WHERE trigger_id IN (SELECT id FROM old)),
         words AS (DELETE FROM documents WHERE kind = 'trigger' AND id IN (SELECT id FROM old)),
         texts AS (UPDATE triggers SET text = $5 WHERE id IN (SELECT id FROM old))
         SELECT max(id) FROM batch WHERE created_at < $3",
        space.0,
        after,
        cutoff,
        limit,
        mark
    )
    .fetch_one(conn)
    .await
}

/// Of tickets that have ended. Returns how many.
pub async fn delete_checkpoints(conn: &mut Conn, space: SpaceId, cutoff: Time, limit: i64) -> Result<u64> {
    let result = query!(
        "DELETE FROM checkpoints WHERE ticket_id IN (
             SELECT t.id FROM checkpoints c JOIN tickets t ON t.id = c.ticket_id
             WHERE t.space_id = $1 AND c.taken_at < $2 AND t.stage IN ('done', 'blocked', 'dropped', 'stopped') LIMIT $3)",
        space.0,
        cutoff,
        limit
    );
    Ok(result.execute(conn).await?.rows_affected())
}

/// Puts `mark` in place of the patches of ended tickets that last delivered before `cutoff`. Returns how many.
pub async fn prune_diffs(conn: &mut Conn, space: SpaceId, cutoff: Time, limit: i64, mark: &str) -> Result<u64> {
    let result = query!(
        "UPDATE diffs SET patch = $4 WHERE ticket_id IN (
             SELECT t.id FROM diffs d JOIN tickets t ON t.id = d.ticket_id
             WHERE t.space_id = $1 AND t.created_at < $2 AND t.stage IN ('done', 'blocked', 'dropped', 'stopped')
               AND d.patch <> $4 AND NOT EXISTS (SELECT FROM deliveries WHERE ticket_id = t.id AND created_at >= $2)
             LIMIT $3)",
        space.0,
        cutoff,
        limit,
        mark
    );
    Ok(result.execute(conn).await?.rows_affected())
}

/// Their evidence quotes transcripts. Returns how many.
pub async fn delete_incidents(conn: &mut Conn, cutoff: Time, limit: i64) -> Result<u64> {
    let result = query!(
        "WITH old AS (SELECT id FROM incidents i WHERE cleared_at < $1 AND NOT EXISTS (
                          SELECT FROM tickets WHERE id = i.ticket_id
                            AND stage IN ('waiting_for_machine', 'working', 'asking', 'parked')) LIMIT $2),
         actions AS (DELETE FROM interventions WHERE incident_id IN (SELECT id FROM old))
         DELETE FROM incidents WHERE id IN (SELECT id FROM old)",
        cutoff,
        limit
    );
    Ok(result.execute(conn).await?.rows_affected())
}
