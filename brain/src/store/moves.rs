//! The workspaces that tickets have left, and the copies of their unpushed work.

use manyhands_protocol::{
    action::Checkpoint,
    message::{OpId, WorkspaceId},
};
use sqlx::{Result, query, query_as, query_scalar};

use super::{Conn, Time};
use crate::ids::{MachineId, ReplicaId, SpaceId, TicketId};

/// Gives a ticket a new workspace on another machine. Its sessions do not run before `not_before`.
pub async fn insert(conn: &mut Conn, ticket: TicketId, to: MachineId, cause: &str, not_before: Time) -> Result<()> {
    query!(
        "WITH noted AS (
             INSERT INTO moves (ticket_id, machine_id, workspace, was_open, to_machine, cause)
             SELECT $1, machine_id, workspace, root IS NOT NULL, $2, $3 FROM assignments WHERE ticket_id = $1),
         placed AS (
             UPDATE assignments SET machine_id = $2, workspace = $4, root = NULL, briefing = NULL, halt_pending = false,
                    last_notice = -1 WHERE ticket_id = $1)
         UPDATE sessions SET machine_id = $2, retry_at = $5 WHERE ticket_id = $1",
        ticket.0,
        to.0,
        cause,
        &WorkspaceId::random().0,
        not_before
    )
    .execute(conn)
    .await
    .map(drop)
}

pub async fn set_wanted(conn: &mut Conn, ticket: TicketId, machine: MachineId) -> Result<()> {
    query!("UPDATE tickets SET wanted_machine = $2 WHERE id = $1", ticket.0, machine.0).execute(conn).await.map(drop)
}

/// None while it is online.
pub async fn offline_since(conn: &mut Conn, machine: MachineId) -> Result<Option<Time>> {
    query_scalar!("SELECT offline_since(m) FROM machines m WHERE id = $1", machine.0).fetch_one(conn).await
}

/// The workspaces that one machine, or any whose socket `replica` holds, has not confirmed as closed.
pub async fn halts(conn: &mut Conn, replica: ReplicaId, machine: Option<MachineId>) -> Result<Vec<(MachineId, OpId)>> {
    query!(
        r#"SELECT v.machine_id, v.workspace AS "workspace: [u8; 16]" FROM moves v
           WHERE halt_pending AND machine_id = coalesce($2, machine_id)
             AND (SELECT replica_id FROM machines WHERE id = machine_id) = $1"#,
        replica.0,
        machine.map(i64::from)
    )
    .map(|row| (row.machine_id, OpId { workspace: WorkspaceId(row.workspace), seq: OpId::ALL }))
    .fetch_all(conn)
    .await
}

/// The space of the ticket that has left this workspace, until its closing is confirmed.
pub async fn halting_in(conn: &mut Conn, machine: MachineId, workspace: WorkspaceId) -> Result<Option<SpaceId>> {
    query_scalar!(
        "SELECT t.space_id FROM moves v JOIN tickets t ON t.id = v.ticket_id
         WHERE v.machine_id = $1 AND v.workspace = $2 AND v.halt_pending",
        machine.0,
        &workspace.0
    )
    .fetch_optional(conn)
    .await
}

/// The Worker need wait no longer, if this is the last workspace that it had.
pub async fn confirm_halt(conn: &mut Conn, machine: MachineId, workspace: WorkspaceId) -> Result<()> {
    query!(
        "WITH closed AS (UPDATE moves SET halt_pending = false WHERE machine_id = $1 AND workspace = $2 AND halt_pending
                         RETURNING id, ticket_id)
         UPDATE sessions s SET retry_at = NULL, runnable_at = CASE WHEN runnable_at IS NOT NULL THEN clock() END
         FROM closed c JOIN assignments a USING (ticket_id)
         WHERE s.ticket_id = c.ticket_id AND a.root IS NULL AND s.holder IS NULL
           AND c.id = (SELECT max(id) FROM moves WHERE ticket_id = c.ticket_id AND was_open)",
        machine.0,
        &workspace.0
    )
    .execute(conn)
    .await
    .map(drop)
}

pub struct Move {
    pub from: MachineId,
    pub to: MachineId,
    pub cause: String,
    pub created_at: Time,
}

/// Oldest first.
pub async fn of_ticket(conn: &mut Conn, ticket: TicketId) -> Result<Vec<Move>> {
    query_as!(
        Move,
        r#"SELECT machine_id AS "from", to_machine AS "to", cause, created_at FROM moves WHERE ticket_id = $1 ORDER BY id"#,
        ticket.0
    )
    .fetch_all(conn)
    .await
}

/// Tickets with work to do on a machine that has been offline for so long, unless somebody chose that machine.
pub async fn stranded(conn: &mut Conn, space: SpaceId, offline_s: f64) -> Result<Vec<TicketId>> {
    query_scalar!(
        "SELECT t.id FROM tickets t JOIN assignments a ON a.ticket_id = t.id JOIN machines m ON m.id = a.machine_id
         WHERE t.space_id = $1 AND t.stage = 'working' AND t.wanted_machine IS NULL AND is_up_for(least($2::float8, 60))
           AND offline_since(m) <= clock() - make_interval(secs => $2)
         ORDER BY t.id",
        space.0,
        offline_s
    )
    .fetch_all(conn)
    .await
}

/// Takes it from the ticket's workspace, or from the last one that it left while the new one is not open.
pub async fn keep_checkpoint(
    conn: &mut Conn,
    machine: MachineId,
    workspace: WorkspaceId,
    taken: Result<&Checkpoint, &str>,
) -> Result<()> {
    query!(
        "INSERT INTO checkpoints SELECT ticket_id, $3, $4, CASE WHEN $5::text IS NULL THEN clock() END, $5 FROM (
             SELECT ticket_id FROM assignments WHERE machine_id = $1 AND workspace = $2
             UNION SELECT ticket_id FROM moves v JOIN assignments a USING (ticket_id)
                   WHERE v.machine_id = $1 AND v.workspace = $2 AND a.root IS NULL
                     AND v.id = (SELECT max(id) FROM moves WHERE ticket_id = v.ticket_id AND was_open)) own
         ON CONFLICT (ticket_id) DO UPDATE SET commit = coalesce($3, checkpoints.commit),
             pack = coalesce($4, checkpoints.pack), taken_at = coalesce(excluded.taken_at, checkpoints.taken_at), problem = $5",
        machine.0,
        &workspace.0,
        taken.ok().map(|it| &*it.commit),
        taken.ok().map(|it| &it.pack[..]),
        taken.err()
    )
    .execute(conn)
    .await
    .map(drop)
}

#[derive(Default)]
pub struct Kept {
    /// None if there is no checkpoint, or the ticket has pushed since.
    pub taken: Option<(Checkpoint, Time)>,
    pub problem: Option<String>,
}

pub async fn checkpoint(conn: &mut Conn, ticket: TicketId) -> Result<Kept> {
    query!(
        "SELECT commit, pack, problem, CASE WHEN NOT EXISTS (
                    SELECT FROM deliveries WHERE ticket_id = $1 AND created_at > taken_at) THEN taken_at END AS taken_at
         FROM checkpoints WHERE ticket_id = $1",
        ticket.0
    )
    .map(|row| {
        let checkpoint = row.commit.zip(row.pack).map(|(commit, pack)| Checkpoint { commit, pack: pack.into() });
        Kept { taken: checkpoint.zip(row.taken_at), problem: row.problem }
    })
    .fetch_optional(conn)
    .await
    .map(Option::unwrap_or_default)
}
