//! A machine that remembers more of a ticket than the database does, as after a restore from a backup.

use manyhands_protocol::message::OpId;

use crate::{
    brain::Brain,
    error::Result,
    ids::MachineId,
    session::log,
    space::Tx,
    states::ParkedFor,
    store::{assignments, links, subagents, tickets::Ticket},
};

const AHEAD: &str = "Its machine remembers later work than the database does, as after a restore from a backup. \
                     Check the branch, then say \"continue\" or \"stop\".";
const MOVED: &str = "Its machine remembers that it was moved away, as after a restore from a backup. \
                     Use `brain move` to give it a new workspace and then say \"continue\", or say \"stop\".";

pub async fn park(tx: &mut Tx, ticket: &mut Ticket) -> Result<()> {
    super::park(tx, ticket, ParkedFor::Fault, AHEAD).await
}

/// The hand has said so when it connected, and `seen` is the last operation that it knows.
pub async fn hand_is_ahead(brain: &Brain, machine: MachineId, seen: OpId) -> Result<()> {
    let occupant = assignments::occupant(&mut *brain.db.conn().await?, machine, seen.workspace).await?;
    let Some(occupant) = occupant else { return Ok(()) };
    let mut tx = brain.begin(occupant.space).await?;
    let mut ticket = tx.ticket(occupant.ticket).await?;
    // No real count comes near the number that closes a workspace.
    let (note, floor) = if seen.seq < OpId::ALL / 2 { (AHEAD, seen.seq as i64) } else { (MOVED, 0) };
    if ticket.stage.has_ended() || ticket.machine != Some(machine) || ticket.note.as_deref() == Some(note) {
        return Ok(());
    }
    super::suspend(&mut tx, ticket.session).await?;
    // Before the halt, so that it also ends the jobs that the database has never heard of.
    links::renumber(&mut tx, ticket.id, floor).await?;
    super::park(&mut tx, &mut ticket, ParkedFor::Fault, note).await?;
    let subagents = subagents::of_ticket(&mut tx, ticket.id).await?;
    let news = "The database was restored from a backup, so work was done that this conversation does not show. Look at \
                the files and at `git log` before you go on";
    for session in subagents.iter().filter(|it| it.working).map(|it| it.session).chain([ticket.session]) {
        log::answer_open_calls(&mut tx, session, "outcome unknown").await?;
        tx.send(session, crate::store::inbox::Mail { text: news, ..Default::default() }).await?;
    }
    tx.commit().await
}
