//! Which keys may work.

use manyhands_protocol::key::Fingerprint;
use sqlx::Connection;

use crate::{
    brain::Brain,
    error::{Error, Result, not_found},
    hints::Hint,
    ids::{self, MachineId},
    outbox, replica,
    states::{Enrollment, Purpose, Stage},
    store::{Conn, audit::Actor, links, machines, tickets},
    ticket,
};

pub const MAX_PENDING: i64 = 200;
/// Counted from when the key last dialled.
pub const PENDING_EXPIRY_S: f64 = 24.0 * 3600.0;

/// Without an owner the machine is shared.
pub async fn approve(conn: &mut Conn, actor: Actor<'_>, key: Fingerprint, owner: Option<&str>) -> Result<MachineId> {
    let owner = owner.map(ids::name).transpose().map_err(Error::Refused)?;
    let mut db = conn.begin().await?;
    let machine = machines::approve(&mut db, key, owner.as_deref(), PENDING_EXPIRY_S).await?.ok_or_else(|| {
        Error::NotFound(format!(
            "{key} is not waiting for approval: it is mistyped, has expired or was revoked. See `brain machines`"
        ))
    })?;
    let whose = owner.map_or("shared".into(), |owner| format!("{owner}'s"));
    actor.everywhere().did(&mut db, "machine.approved", machine, &format!("as {whose}, with the key {key}")).await?;
    db.commit().await?;
    Ok(machine)
}

/// For good: the machine must join with a new key. Its socket closes, and its tickets end.
pub async fn revoke(brain: &Brain, actor: Actor<'_>, key: Fingerprint) -> Result<MachineId> {
    let mut db = brain.db.begin().await?;
    let machine = machines::revoke(&mut db, key).await?.ok_or_else(|| not_found(key))?;
    actor.everywhere().did(&mut db, "machine.revoked", machine, &format!("with the key {key}")).await?;
    db.commit().await?;
    brain.hints.raise(Hint::Control);
    end_stranded_tickets(brain).await?;
    Ok(machine)
}

/// Takes from machines that were revoked or given an owner the tickets that may not stay. The sweep does this too,
/// since a replica can die between changing a machine and dealing with its tickets.
pub async fn end_stranded_tickets(brain: &Brain) -> Result<()> {
    let mut conn = brain.db.conn().await?;
    let (newly_owned, stranded) = (links::to_evict(&mut conn).await?, tickets::stranded(&mut conn).await?);
    drop(conn);
    let mut result = Ok(());
    for due in stranded {
        result = result.and(evict(brain, due).await);
    }
    if replica::warn("taking tickets from a machine", result).is_some() {
        for (machine, owner) in newly_owned {
            links::mark_evicted(&mut *brain.db.conn().await?, machine, owner.as_deref()).await?;
        }
    }
    Ok(())
}

async fn evict(brain: &Brain, due: tickets::Due) -> Result<()> {
    let mut tx = brain.begin(due.space).await?;
    let mut ticket = tx.ticket(due.ticket).await?;
    let Some(id) = ticket.machine.or(ticket.wanted_machine).filter(|_| !ticket.stage.has_ended()) else {
        return Ok(());
    };
    let machine = machines::get(&mut tx, id).await?.ok_or_else(|| not_found(id))?;
    let revoked = machine.state == Enrollment::Revoked;
    if !revoked && (machine.owner.is_none() || machine.owner == ticket.mandate.person) {
        return Ok(());
    }
    let cause = if revoked { "its machine was revoked" } else { "its machine has become another person's own" };
    // What a revoked machine has sent is not to be trusted, its checkpoints included.
    if revoked || !ticket::moving::elsewhere(&mut tx, &mut ticket, cause).await? {
        let note = format!("{} cannot go on, because {cause}. Ask again to start over.", ticket.id);
        outbox::tell(&mut tx, &ticket, Purpose::Result, cause, &note).await?;
        ticket::end(&mut tx, &mut ticket, Stage::Blocked, Some(note)).await?;
    }
    tx.commit().await
}
