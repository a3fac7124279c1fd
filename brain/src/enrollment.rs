//! Which keys may work.

use manyhands_protocol::key::Fingerprint;
use sqlx::Connection;

use crate::{
    brain::Brain,
    error::{Error, Result, not_found},
    hints::Hint,
    ids::{self, MachineId},
    outbox,
    states::{Purpose, Stage},
    store::{Conn, audit::Actor, machines, tickets},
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

/// The sweep does this too, since a replica can die between revoking a machine and ending its tickets.
pub async fn end_stranded_tickets(brain: &Brain) -> Result<()> {
    let stranded = tickets::stranded(&mut *brain.db.conn().await?).await?;
    for due in stranded {
        let mut tx = brain.begin(due.space).await?;
        let mut ticket = tx.ticket(due.ticket).await?;
        if !ticket.stage.has_ended() {
            let note = format!("{} cannot go on, because its machine was revoked. Ask again to start over.", ticket.id);
            outbox::tell(&mut tx, &ticket, Purpose::Result, "revoked", &note).await?;
            ticket::end(&mut tx, &mut ticket, Stage::Blocked, Some(note)).await?;
        }
        tx.commit().await?;
    }
    Ok(())
}
