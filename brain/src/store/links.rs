//! Where what a replica or a hand believes of a link is held against the database.

use manyhands_protocol::message::{OpId, ToHand, WorkspaceId};
use sqlx::{Result, query};

use super::{Conn, numbers};
use crate::ids::{MachineId, ReplicaId, TicketId};

/// Takes a replica's links with their epochs, and returns those that are not their machine's newest. A machine that is
/// recorded as here and has had no link for a while is recorded as gone.
pub async fn reconcile(conn: &mut Conn, me: ReplicaId, links: &[(MachineId, i64)]) -> Result<Vec<(MachineId, i64)>> {
    let (machines, epochs): (Vec<_>, Vec<_>) = links.iter().copied().unzip();
    query!(
        r#"WITH here AS (SELECT * FROM unnest($2::bigint[], $3::bigint[]) AS link (id, epoch)),
           recorded AS (SELECT id, link_epoch FROM machines WHERE replica_id = $1),
           gone AS (UPDATE machines SET replica_id = NULL, seen_at = clock()
                    WHERE id = ANY(ARRAY(SELECT id FROM recorded EXCEPT SELECT id FROM here))
                      AND replica_id = $1 AND seen_at < clock() - interval '30 seconds')
           SELECT id AS "id!: MachineId", epoch AS "epoch!" FROM here EXCEPT SELECT * FROM recorded"#,
        me.0,
        &numbers(&machines),
        &epochs
    )
    .map(|row| (row.id, row.epoch))
    .fetch_all(conn)
    .await
}

/// What the database holds of each open ticket on a machine.
pub async fn expectations(conn: &mut Conn, machine: MachineId) -> Result<Vec<ToHand>> {
    query!(
        r#"SELECT a.workspace AS "workspace: [u8; 16]",
                  (SELECT max(ops) FROM sessions WHERE ticket_id = t.id) AS "last!",
                  ARRAY(SELECT seq FROM jobs WHERE ticket_id = t.id AND running) AS "jobs!"
           FROM assignments a JOIN tickets t ON t.id = a.ticket_id
           WHERE a.machine_id = $1 AND t.stage IN ('waiting_for_machine', 'working', 'asking', 'parked')"#,
        machine.0
    )
    .map(|row| ToHand::Expect {
        last: OpId { workspace: WorkspaceId(row.workspace), seq: row.last as u64 },
        jobs: row.jobs.iter().map(|&job| job as u64).collect(),
    })
    .fetch_all(conn)
    .await
}

/// Has a suspended ticket's sessions number their operations above `floor`, and above all that any has given out. The
/// Worker keeps a range to itself, for opening a workspace.
pub async fn renumber(conn: &mut Conn, ticket: TicketId, floor: i64) -> Result<()> {
    query!(
        "WITH top AS (SELECT greatest(max(ops), $2) AS ops FROM sessions WHERE ticket_id = $1),
         own AS (UPDATE sessions SET ops = top.ops FROM top WHERE ticket_id = $1)
         UPDATE assignments SET shared_ops = greatest(shared_ops, top.ops + 1000) FROM top
         WHERE ticket_id = $1 AND shared_ops IS NOT NULL",
        ticket.0,
        floor
    )
    .execute(conn)
    .await
    .map(drop)
}

/// The machines that may still have other people's tickets, each with its new owner.
pub async fn to_evict(conn: &mut Conn) -> Result<Vec<(MachineId, Option<String>)>> {
    query!("SELECT id, owner FROM machines WHERE must_evict").map(|row| (row.id, row.owner)).fetch_all(conn).await
}

/// Unless its owner has changed again.
pub async fn mark_evicted(conn: &mut Conn, machine: MachineId, owner: Option<&str>) -> Result<()> {
    query!("UPDATE machines SET must_evict = false WHERE id = $1 AND owner IS NOT DISTINCT FROM $2", machine.0, owner)
        .execute(conn)
        .await
        .map(drop)
}
