//! A ticket's life: open, park, resume, end, stop.

pub mod delivery;
pub mod moving;
pub mod orders;
pub mod placement;
pub mod pull;
pub mod report;
pub mod restored;
pub mod review;
pub mod steer;

use steer::Admission;

use crate::{
    budget,
    error::{Result, refuse},
    hints::Hint,
    ids::{MachineId, SessionId},
    mandate::Mandate,
    outbox, policy,
    session::log,
    space::Tx,
    states::{Disposition, ParkedFor, Purpose, Stage},
    store::{
        assignments,
        documents::{self, Kind},
        inbox::{self, Mail},
        inputs, jobs, sessions, subagents,
        tickets::{self, NewTicket, Ticket},
        triggers::{self, Trigger},
    },
    text::headline,
    words,
};

const MAX_TITLE_CHARS: usize = 120;

pub async fn open(
    tx: &mut Tx,
    trigger: &Trigger,
    title: &str,
    mandate: Mandate,
    wanted_machine: Option<MachineId>,
) -> Result<Ticket> {
    let (space, title) = (tx.space, headline(title, MAX_TITLE_CHARS));
    if title.is_empty() {
        refuse!("`title` is empty");
    }
    let rule = mandate.rule.as_ref().filter(|_| mandate.person.is_none()).and_then(|name| tx.policy.rule(name));
    let thread = match rule.and_then(|rule| rule.report_to.clone()) {
        Some(place) => {
            let (source, key) = policy::split_source(&place);
            triggers::ensure_thread(tx, space, source.as_deref().unwrap_or(&trigger.source), key).await?
        }
        None => trigger.thread,
    };
    let id =
        tickets::insert(tx, NewTicket { space, title: &title, trigger: trigger.id, thread, wanted_machine }).await?;
    tickets::add_mandate(tx, id, &mandate).await?;
    let mut ticket = tx.ticket(id).await?;
    let admission =
        if mandate.person.is_some() { Admission::Instruction { successor: None } } else { Admission::Evidence };
    steer::give(tx, &mut ticket, trigger, admission).await?;
    index(tx, &ticket).await?;
    if !placement::place(tx, &mut ticket).await? {
        // A machine may have come while this transaction ran.
        tx.hint(Hint::Placement);
    }
    Ok(ticket)
}

async fn index(tx: &mut Tx, ticket: &Ticket) -> Result<()> {
    let text = format!("{} {}", ticket.title, ticket.summary.as_deref().unwrap_or_default());
    Ok(documents::put(tx, ticket.space, Kind::Ticket, vec![(ticket.id.0, words::index_terms(&text))]).await?)
}

/// Fences whoever runs the session, and gives its allowance back.
pub async fn suspend(tx: &mut Tx, session: SessionId) -> Result<()> {
    let suspended = sessions::suspend(tx, session).await?;
    budget::give_back(tx, &suspended.allowance_scopes, suspended.allowance).await
}

/// Fences the Worker and its subagents, and has their machine end whatever runs for them. Subagents end with their
/// ticket, and outlast its being parked.
async fn halt(tx: &mut Tx, ticket: &Ticket) -> Result<()> {
    suspend(tx, ticket.session).await?;
    let jobs = jobs::running(tx, ticket.id).await?;
    let mut stopped = Vec::from_iter(jobs.iter().map(|job| (job.session, job.id.to_string())));
    for subagent in subagents::of_ticket(tx, ticket.id).await?.iter().filter(|it| it.working) {
        suspend(tx, subagent.session).await?;
        if ticket.stage.has_ended() {
            subagents::end(tx, subagent.session).await?;
            log::cancel_open_calls(tx, subagent.session).await?;
            stopped.push((subagent.parent, format!("The subagent {}", subagent.session)));
        }
    }
    jobs::end_all(tx, ticket.id).await?;
    assignments::request_halt(tx, ticket.id).await?;
    for (owner, what) in stopped {
        let text = format!("{what} was stopped when the ticket became {}.", ticket.stage);
        tx.send(owner, Mail { text: &text, ..Mail::default() }).await?;
    }
    tx.hint(Hint::Control);
    tx.hint(Hint::Sessions);
    Ok(tickets::update(tx, ticket).await?)
}

/// The ticket waits for a person, who is asked once.
pub async fn park(tx: &mut Tx, ticket: &mut Ticket, cause: ParkedFor, note: &str) -> Result<()> {
    let key = format!("parked {}", tx.now);
    park_once(tx, ticket, cause, note, &key).await
}

/// Parking again under the same `key` asks nobody, unless a person has written to it since.
pub async fn park_once(tx: &mut Tx, ticket: &mut Ticket, cause: ParkedFor, note: &str, key: &str) -> Result<()> {
    (ticket.stage, ticket.parked_for, ticket.note) = (Stage::Parked, Some(cause), Some(note.into()));
    halt(tx, ticket).await?;
    // Whoever is asked can answer there.
    tickets::subscribe(tx, ticket.id, ticket.thread).await?;
    let instructions = inputs::of_ticket(tx, ticket.id).await?.iter().filter(|input| input.instruction).count();
    let key = &format!("{key} after {instructions}");
    outbox::tell(tx, ticket, Purpose::Question, key, &format!("{} is parked. {note}", ticket.id)).await
}

pub async fn resume(tx: &mut Tx, ticket: &mut Ticket) -> Result<()> {
    if ticket.stage.has_ended() || ticket.stage == Stage::Asking {
        ticket.resumed_from = Some(ticket.stage);
    }
    (ticket.parked_for, ticket.note) = (None, None);
    if ticket.machine.is_some() {
        ticket.stage = Stage::Working;
        sessions::resume(tx, ticket.session).await?;
        tx.hint(Hint::Sessions);
    } else {
        ticket.stage = Stage::WaitingForMachine;
        tx.hint(Hint::Placement);
    }
    Ok(tickets::update(tx, ticket).await?)
}

/// What its Worker has not read goes through the gate again.
pub async fn end(tx: &mut Tx, ticket: &mut Ticket, stage: Stage, note: Option<String>) -> Result<()> {
    end_for(tx, ticket, stage, note, None).await
}

/// For good. What the person who stops it had sent it before is void.
pub async fn stop(tx: &mut Tx, ticket: &mut Ticket, person: &str) -> Result<()> {
    if ticket.stage.has_ended() {
        refuse!("{} has ended already: it is {}", ticket.id, ticket.stage);
    }
    end_for(tx, ticket, Stage::Stopped, Some(format!("Stopped by {person}.")), Some(person)).await?;
    tickets::unsubscribe(tx, ticket.id).await?;
    inbox::clear(tx, ticket.id, ticket.session).await?;
    log::cancel_open_calls(tx, ticket.session).await
}

async fn end_for(
    tx: &mut Tx,
    ticket: &mut Ticket,
    stage: Stage,
    note: Option<String>,
    stopper: Option<&str>,
) -> Result<()> {
    (ticket.stage, ticket.note, ticket.parked_for, ticket.resumed_from) = (stage, note, None, None);
    halt(tx, ticket).await?;
    let unread = inputs::withdraw_unread(tx, ticket.id, ticket.session).await?;
    for trigger in triggers::get_all(tx, &unread).await? {
        let void = stopper.is_some() && trigger.person.as_deref() == stopper;
        let outcome = if void { Disposition::Stopped } else { Disposition::Received };
        tx.decide(trigger.id, outcome, &format!("{} became {stage} before its Worker read this", ticket.id)).await?;
    }
    Ok(())
}
