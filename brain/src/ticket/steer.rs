//! Messages into a ticket that exists: who may instruct it, and what that does to its Mandate.

use super::pull;
use crate::{
    error::{Result, refuse},
    gate::mark::mark,
    ids::{TicketId, TriggerId},
    mandate::Mandate,
    space::Tx,
    states::{Class, Disposition, Enrollment, InputState, ParkedFor, PullState, Stage},
    store::{
        inbox::Mail,
        inputs, machines, pulls, targets,
        tickets::{self, Ticket},
        triggers::{self, Trigger},
    },
};

pub enum Admission {
    Instruction { successor: Option<Box<Mandate>> },
    Evidence,
    Barred(String),
}

/// What today's Policy grants in place of the ticket's Mandate, or why it grants less.
pub async fn upheld(tx: &mut Tx, ticket: &Ticket) -> Result<Result<Mandate, String>> {
    let ground = tx.trigger(ticket.mandate.trigger).await?;
    Ok(ticket.mandate.upheld_by(&tx.policy, &ground))
}

/// The same Mandate, with its budget given once more.
pub async fn with_more_budget(tx: &mut Tx, ticket: &Ticket) -> Result<Mandate> {
    let more = upheld(tx, ticket).await?.map(|now| now.budget).unwrap_or_default();
    Ok(Mandate { budget: ticket.mandate.budget + more, ..ticket.mandate.0.clone() })
}

/// The tickets of a trigger's thread, in the order of [`tickets::subscribed_to`], less those about another target.
pub async fn followers(tx: &mut Tx, trigger: &Trigger) -> Result<Vec<TicketId>> {
    let mut all = tickets::subscribed_to(tx, trigger.thread).await?;
    if let Some(target) = &trigger.target {
        let same = targets::opened_for(tx, &all, target).await?;
        all.retain(|id| same.contains(id));
    }
    Ok(all)
}

/// Standing in one repository gives no say over another's tickets.
pub fn reaches(ticket: &Ticket, trigger: &Trigger) -> bool {
    trigger.remote.is_none() || trigger.remote == ticket.mandate.remote || trigger.thread == ticket.thread
}

/// Only a message that `asks` can put its sender's authority in place of the ticket's.
pub async fn admit(tx: &mut Tx, ticket: &Ticket, trigger: &Trigger, asks: bool) -> Result<Admission> {
    let (id, mandate, ended) = (ticket.id, &ticket.mandate, ticket.stage.has_ended());
    let barred = |why: &str| Ok(Admission::Barred(format!("{id} cannot take it: {why}")));
    let machine_state = match ticket.wanted_machine.filter(|_| ticket.machine.is_none()) {
        Some(wanted) => machines::get(tx, wanted).await?.map(|machine| machine.state),
        None => ticket.machine_state,
    };
    if ticket.stage == Stage::Stopped || machine_state == Some(Enrollment::Revoked) {
        return barred("it has ended for good");
    }
    if !reaches(ticket, trigger) {
        return barred("it is in another repository");
    }
    let pull = if mandate.remote.is_some() { pulls::of_ticket(tx, id).await? } else { None };
    if let Some(state @ (PullState::Merged | PullState::Closed)) = pull.as_ref().map(|pull| pull.state) {
        return barred(&format!("its pull request was {state}"));
    }
    if mark(&tx.policy, trigger).person.is_none() {
        let is_on_its_push = ticket.commit.is_some() && targets::owners(tx, trigger).await?.contains(&id);
        if is_on_its_push || pull.is_some_and(|pull| pull.thread == Some(trigger.thread)) {
            return pull::admit_round(tx, ticket, trigger)
                .await?
                .map_or_else(|why| barred(&why), |()| Ok(Admission::Evidence));
        }
        return if ended { barred("it has ended") } else { Ok(Admission::Evidence) };
    }
    let standing = upheld(tx, ticket).await?;
    let own = Mandate::derive(&tx.policy, trigger, Class::Explicit, None, mandate.repo.as_deref());
    let Some(own) = own.ok().filter(|own| own.access >= mandate.access || standing.is_err()) else {
        return if asks || ended { barred("the sender has less authority") } else { Ok(Admission::Evidence) };
    };
    // A personal machine starts work only for its owner.
    let may_use_machine = ticket.machine_owner.is_none() || ticket.machine_owner == own.person;
    if ended && !may_use_machine {
        return barred("it has ended, on another person's machine");
    }
    let widens = standing.is_err() || mandate.class == Class::Inferred || own.access > mandate.access;
    if asks && widens && may_use_machine {
        let budget = own.budget.zip(mandate.budget, i64::max);
        return Ok(Admission::Instruction {
            successor: Some(Box::new(Mandate { budget, remote: mandate.remote.clone(), ..own })),
        });
    }
    standing.map_or_else(|why| barred(&why), |_| Ok(Admission::Instruction { successor: None }))
}

/// Puts a trigger in the Worker's inbox. An instruction also wakes a ticket that waits for a person, unless what it
/// waits for is budget and the Mandate stays the same. Evidence that is admitted to an ended ticket resumes it.
pub async fn give(tx: &mut Tx, ticket: &mut Ticket, trigger: &Trigger, admission: Admission) -> Result<()> {
    let takes_over = matches!(admission, Admission::Instruction { successor: Some(_) });
    let instruction = match admission {
        Admission::Barred(why) => refuse!("{why}"),
        Admission::Evidence => false,
        Admission::Instruction { successor } => {
            if let Some(successor) = successor {
                tickets::add_mandate(tx, ticket.id, &successor).await?;
                ticket.mandate.0 = *successor;
            }
            true
        }
    };
    let waits_for_a_person = ticket.stage.has_ended()
        || ticket.stage == Stage::Asking
        || matches!(ticket.parked_for, Some(ParkedFor::Policy | ParkedFor::Fault))
        || takes_over && ticket.stage == Stage::Parked;
    if instruction && waits_for_a_person || ticket.stage.has_ended() {
        super::resume(tx, ticket).await?;
    }
    if instruction && ticket.commit.is_some() {
        pulls::forget_rounds(tx, ticket.id).await?;
    }
    tickets::subscribe(tx, ticket.id, trigger.thread).await?;
    inputs::add(tx, ticket.id, trigger.id, instruction).await?;
    // The spare slot is for work that has begun.
    let urgent = instruction && ticket.branch.is_some();
    tx.send(ticket.session, Mail { trigger: Some(trigger.id), urgent, ..Mail::default() }).await
}

/// A Mandate cannot rest on a message that the ticket has handed back. The ticket gets the one that it would have had
/// without that message. Returns whether that changed anything.
pub async fn fall_back(tx: &mut Tx, ticket: &mut Ticket) -> Result<bool> {
    let mut kept = inputs::of_ticket(tx, ticket.id).await?;
    kept.retain(|input| input.state != InputState::HandedBack);
    let stands = |mandate: &Mandate| kept.iter().any(|input| input.trigger == mandate.trigger);
    if stands(&ticket.mandate) {
        return Ok(false);
    }
    let Some(earlier) = tickets::mandates(tx, ticket.id).await?.into_iter().find(stands) else { return Ok(false) };
    let later = kept.iter().filter(|input| input.instruction && input.trigger > ticket.mandate.trigger);
    let later = triggers::get_all(tx, &later.map(|input| input.trigger).collect::<Vec<_>>()).await?;
    ticket.mandate.0 = Mandate { repo: ticket.mandate.repo.clone(), remote: ticket.mandate.remote.clone(), ..earlier };
    for trigger in later {
        let asks = trigger.class == Some(Class::Explicit) && trigger.outcome != Disposition::Continued;
        if let Admission::Instruction { successor: Some(successor) } = admit(tx, ticket, &trigger, asks).await? {
            ticket.mandate.0 = *successor;
        }
    }
    tickets::add_mandate(tx, ticket.id, &ticket.mandate).await?;
    Ok(true)
}

/// Parks the ticket if today's Policy grants less than its Mandate, and returns whether it did.
pub async fn park_unless_upheld(tx: &mut Tx, ticket: &mut Ticket) -> Result<bool> {
    let Err(why) = upheld(tx, ticket).await? else { return Ok(false) };
    let note = format!("The Policy changed: {why}. Say \"continue\" to go on under your own authority.");
    super::park(tx, ticket, ParkedFor::Policy, &note).await.map(|()| true)
}

/// Unless another ticket has it too, the trigger goes through the gate again, past all subscriptions.
pub async fn hand_back(tx: &mut Tx, ticket: &Ticket, trigger: TriggerId, reason: &str) -> Result<()> {
    inputs::mark_handed_back(tx, ticket.id, trigger).await?;
    if inputs::of_trigger(tx, trigger).await?.iter().all(|input| input.state == InputState::HandedBack) {
        let reason = format!("{} handed it back: {}", ticket.id, crate::text::headline(reason, 300));
        tx.decide(trigger, Disposition::Received, &reason).await?;
    }
    Ok(())
}
