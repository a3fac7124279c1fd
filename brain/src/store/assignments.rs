//! A ticket's place on a machine: its workspace, and a stop that is on its way there.

use manyhands_protocol::{
    action::Guide,
    message::{OpId, WorkspaceId},
};
use sqlx::{Result, query, query_as, types::Json};

use super::{Conn, storable};
use crate::ids::{MachineId, ReplicaId, SessionId, SpaceId, TicketId};

pub async fn insert(conn: &mut Conn, ticket: TicketId, machine: MachineId, workspace: WorkspaceId) -> Result<()> {
    query!(
        "WITH placed AS (INSERT INTO assignments (ticket_id, machine_id, workspace) VALUES ($1, $2, $3))
         UPDATE sessions SET machine_id = $2 WHERE ticket_id = $1 AND role = 'worker'",
        ticket.0,
        machine.0,
        &workspace.0
    )
    .execute(conn)
    .await
    .map(drop)
}

pub struct Assignment {
    pub machine: MachineId,
    pub workspace: WorkspaceId,
    /// The last operation number given out, once the ticket has had a subagent and so its sessions draw them here.
    pub shared_ops: Option<i64>,
    /// Set once the workspace is open.
    pub site: Option<Site>,
}

#[derive(Default)]
pub struct Site {
    /// The clone's path.
    pub root: String,
    /// What a Worker is told of the workspace.
    pub briefing: String,
    pub guides: Json<Vec<Guide>>,
}

pub async fn get(conn: &mut Conn, ticket: TicketId) -> Result<Assignment> {
    query!(
        r#"SELECT machine_id, workspace AS "workspace: [u8; 16]", root, briefing, guides AS "guides: Json<Vec<Guide>>",
                  shared_ops
           FROM assignments WHERE ticket_id = $1"#,
        ticket.0
    )
    .map(|row| Assignment {
        machine: row.machine_id,
        workspace: WorkspaceId(row.workspace),
        shared_ops: row.shared_ops,
        site: row.root.zip(row.briefing).map(|(root, briefing)| Site { root, briefing, guides: row.guides }),
    })
    .fetch_one(conn)
    .await
}

pub async fn set_opened(conn: &mut Conn, ticket: TicketId, branch: &str, site: &Site) -> Result<()> {
    query!(
        "UPDATE assignments SET branch = $2, root = $3, briefing = $4, guides = $5 WHERE ticket_id = $1",
        ticket.0,
        branch,
        site.root,
        site.briefing,
        storable(&site.guides)
    )
    .execute(conn)
    .await
    .map(drop)
}

pub struct Occupant {
    pub space: SpaceId,
    pub ticket: TicketId,
    pub session: SessionId,
}

/// A machine can speak only of its own workspaces.
pub async fn occupant(conn: &mut Conn, machine: MachineId, workspace: WorkspaceId) -> Result<Option<Occupant>> {
    query_as!(
        Occupant,
        "SELECT s.space_id AS space, a.ticket_id AS ticket, s.id AS session
         FROM assignments a JOIN sessions s ON s.ticket_id = a.ticket_id AND s.role = 'worker'
         WHERE a.machine_id = $1 AND a.workspace = $2",
        machine.0,
        &workspace.0
    )
    .fetch_optional(conn)
    .await
}

/// Of every operation that any of the ticket's sessions has numbered.
pub async fn request_halt(conn: &mut Conn, ticket: TicketId) -> Result<()> {
    query!(
        "UPDATE assignments SET halt_through = (SELECT max(ops) FROM sessions WHERE ticket_id = $1), halt_pending = true
         WHERE ticket_id = $1",
        ticket.0
    )
    .execute(conn)
    .await
    .map(drop)
}

/// The unconfirmed halts of one machine, or of all whose socket `replica` holds.
pub async fn halts(conn: &mut Conn, replica: ReplicaId, machine: Option<MachineId>) -> Result<Vec<(MachineId, OpId)>> {
    query!(
        r#"SELECT a.machine_id, a.workspace AS "workspace: [u8; 16]", a.halt_through AS through
           FROM assignments a WHERE halt_pending AND machine_id = coalesce($2, machine_id)
             AND (SELECT replica_id FROM machines WHERE id = machine_id) = $1"#,
        replica.0,
        machine.map(i64::from)
    )
    .map(|row| (row.machine_id, OpId { workspace: WorkspaceId(row.workspace), seq: row.through as u64 }))
    .fetch_all(conn)
    .await
}

pub async fn confirm_halt(conn: &mut Conn, machine: MachineId, op: OpId) -> Result<()> {
    query!(
        "UPDATE assignments SET halt_pending = false WHERE machine_id = $1 AND workspace = $2 AND halt_through = $3",
        machine.0,
        &op.workspace.0,
        op.seq as i64
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Returns whether the notice is new.
pub async fn record_notice(conn: &mut Conn, ticket: TicketId, number: i64) -> Result<bool> {
    let result =
        query!("UPDATE assignments SET last_notice = $2 WHERE ticket_id = $1 AND last_notice < $2", ticket.0, number)
            .execute(conn)
            .await?;
    Ok(result.rows_affected() > 0)
}
