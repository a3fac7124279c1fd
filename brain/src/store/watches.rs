//! What live pages need: marks that change when something has, and the output of watched tickets' commands.

use manyhands_protocol::message::WorkspaceId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::{Result, query, query_as, query_scalar, types::Json};

use super::Conn;
use crate::ids::{JobId, MachineId, ReplicaId, SessionId, SpaceId, TicketId};

/// Only whether a mark differs from the last means anything, except that `tickets` is the newest revision.
#[derive(Clone, Default, PartialEq)]
pub struct Marks {
    pub tickets: i64,
    pub messages: String,
    pub steps: String,
    pub health: String,
    pub settings: String,
    pub transcript: String,
}

/// Its cost follows what is under way, and not the length of history.
pub async fn marks(conn: &mut Conn, space: SpaceId, ticket: Option<TicketId>) -> Result<Marks> {
    query_as!(
        Marks,
        r#"SELECT (SELECT coalesce(max(revision), 0) FROM tickets WHERE space_id = $1) AS "tickets!",
           concat_ws(' ',
               (SELECT max(trigger_id) FROM decisions WHERE space_id = $1),
               (SELECT string_agg((SELECT concat(min(trigger_id), '-', max(trigger_id)) FROM decisions
                                   WHERE space_id = $1 AND outcome = place), ' ')
                FROM unnest('{received,with_router,with_assessor,with_worker}'::text[]) AS place),
               (SELECT messages FROM usage WHERE space_id = $1 AND day = (clock() AT TIME ZONE 'UTC')::date),
               (SELECT count(*) FROM posts p JOIN threads h ON h.id = p.thread_id
                WHERE sent_at IS NULL AND failed_at IS NULL AND h.space_id = $1)) AS "messages!",
           (SELECT concat(sum(id + epoch + spent_tokens)) FROM sessions
            WHERE runnable_at IS NOT NULL AND space_id = $1) AS "steps!",
           concat_ws(' ',
               (SELECT sum(hashtext(concat(id, state, link_epoch, replica_id, repos, slots, confined, unavailable)))
                FROM machines),
               (SELECT sum(id) FROM replicas WHERE alive_until > now()),
               (SELECT string_agg(name, ' ' ORDER BY name) FROM holds WHERE until > clock()),
               (SELECT sum(hashtext(error)) FROM source_faults),
               (SELECT sum(holder) FROM sources),
               (SELECT sum(id + hashtext(summary)) FROM incidents WHERE cleared_at IS NULL),
               (SELECT max(id) FROM posts WHERE failed_at IS NOT NULL)) AS "health!",
           concat_ws(' ',
               (SELECT max(id) FROM audit WHERE coalesce(space_id, 0) = $1),
               (SELECT max(id) FROM audit WHERE coalesce(space_id, 0) = 0)) AS "settings!",
           concat_ws(' ',
               (SELECT sum(epoch + (SELECT coalesce(max(seq), 0) FROM entries WHERE session_id = s.id))
                FROM sessions s WHERE ticket_id = $2),
               (SELECT hashtext(output::text || diff) FROM watches WHERE ticket_id = $2)) AS "transcript!""#,
        space.0,
        ticket.map(i64::from)
    )
    .fetch_one(conn)
    .await
}

/// The tickets that have changed since a revision, each with its own, oldest first.
pub async fn changed(conn: &mut Conn, space: SpaceId, since: i64, limit: i64) -> Result<Vec<(TicketId, i64)>> {
    query!(
        "SELECT id, revision FROM tickets WHERE space_id = $1 AND revision > $2 ORDER BY revision LIMIT $3",
        space.0,
        since,
        limit
    )
    .map(|row| (row.id, row.revision))
    .fetch_all(conn)
    .await
}

/// Writes nothing unless the ticket can go on and its watch is half over.
pub async fn renew(conn: &mut Conn, ticket: TicketId, life_s: f64) -> Result<()> {
    query!(
        "INSERT INTO watches SELECT id, now() + make_interval(secs => $2) FROM tickets
         WHERE id = $1 AND stage IN ('working', 'asking', 'parked', 'blocked') AND NOT EXISTS (
             SELECT FROM watches WHERE ticket_id = $1 AND until > now() + make_interval(secs => $2 / 2))
         ON CONFLICT (ticket_id) DO UPDATE SET until = excluded.until",
        ticket.0,
        life_s
    )
    .execute(conn)
    .await
    .map(drop)
}

#[derive(Clone)]
pub struct Watched {
    pub ticket: TicketId,
    pub machine: MachineId,
    pub workspace: WorkspaceId,
    /// Those that are in the middle of a step.
    pub sessions: Vec<SessionId>,
    /// How far it has come, if a new diff is due for that.
    pub diff_step: Option<i64>,
}

/// The watched tickets on the machines whose socket `replica` holds. Watches that have run out go, with their output.
pub async fn on(conn: &mut Conn, replica: ReplicaId) -> Result<Vec<Watched>> {
    query!(
        r#"WITH over AS (DELETE FROM watches WHERE ticket_id IN (
               SELECT ticket_id FROM watches WHERE until < now() FOR UPDATE SKIP LOCKED))
           SELECT a.ticket_id, a.machine_id, a.workspace AS "workspace: [u8; 16]",
                  ARRAY(SELECT id FROM sessions WHERE holder = $1 AND ticket_id = a.ticket_id ORDER BY id)
                  AS "sessions!: Vec<SessionId>",
                  CASE WHEN diff_after <= now() AND a.branch IS NOT NULL THEN nullif((
                      SELECT sum((SELECT max(seq) FROM entries WHERE session_id = s.id))
                      FROM sessions s WHERE ticket_id = a.ticket_id), diff_step) END AS diff_step
           FROM watches w JOIN assignments a USING (ticket_id)
           WHERE w.until >= now() AND (SELECT replica_id FROM machines WHERE id = a.machine_id) = $1"#,
        replica.0
    )
    .map(|row| Watched {
        ticket: row.ticket_id,
        machine: row.machine_id,
        workspace: WorkspaceId(row.workspace),
        sessions: row.sessions,
        diff_step: row.diff_step,
    })
    .fetch_all(conn)
    .await
}

/// The end of what a running command has printed.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Tail {
    pub job: JobId,
    pub command: String,
    pub text: String,
    /// How much it has printed in all.
    pub bytes: u64,
}

pub async fn set_output(conn: &mut Conn, ticket: TicketId, tails: &[Tail]) -> Result<()> {
    query!("UPDATE watches SET output = $2 WHERE ticket_id = $1 AND output <> $2", ticket.0, Json(tails) as _)
        .execute(conn)
        .await
        .map(drop)
}

pub async fn output(conn: &mut Conn, ticket: TicketId) -> Result<Vec<Tail>> {
    let found = query_scalar!(
        r#"SELECT output AS "output: Json<Vec<Tail>>" FROM watches WHERE ticket_id = $1 AND until >= now()"#,
        ticket.0
    );
    Ok(found.fetch_optional(conn).await?.map(|output| output.0).unwrap_or_default())
}

/// The workspace's diff as last copied. From now on it is kept up to date, for as long as the ticket is watched.
pub async fn ask_for_diff(conn: &mut Conn, ticket: TicketId) -> Result<Option<String>> {
    query_scalar!(
        "WITH asked AS (UPDATE watches SET diff_after = now() WHERE ticket_id = $1 AND diff_after IS NULL)
         SELECT diff FROM watches WHERE ticket_id = $1 AND diff <> '' AND until >= now()",
        ticket.0
    )
    .fetch_optional(conn)
    .await
}

/// Without a diff and its step, it only puts off the next try.
pub async fn set_diff(conn: &mut Conn, ticket: TicketId, taken: Option<(&str, i64)>, pause_s: f64) -> Result<()> {
    query!(
        "UPDATE watches SET diff = coalesce($2, diff), diff_step = coalesce($3, diff_step),
                diff_after = now() + make_interval(secs => $4) WHERE ticket_id = $1",
        ticket.0,
        taken.map(|(diff, _)| diff),
        taken.map(|(_, step)| step),
        pause_s
    )
    .execute(conn)
    .await
    .map(drop)
}
