//! The fast path: code sends each stored trigger to a Worker, the Router, the Assessor or nowhere.

mod command;
pub mod mark;
mod poison;
mod revision;

pub use command::{Verb, is_stop, parse as parse_command};
use mark::{Marks, covering, mark};

use crate::{
    brain::Brain,
    error::Result,
    hints::Hint,
    ids::{SpaceId, TriggerId},
    outbox,
    source::DELETED,
    space::Tx,
    states::{Class, Disposition, InputState},
    store::{
        decisions::{self, Decision},
        documents::{self, Kind},
        inbox::Mail,
        inputs, sessions, targets,
        tickets::{self, Ticket},
        triggers::{self, Trigger},
    },
    ticket::steer::{self, Admission},
    words,
};

const PER_TRANSACTION: usize = 50;

/// One transaction for each space that has triggers waiting, so that a flood in one holds up no other.
pub async fn pass(brain: &Brain) -> Result<()> {
    let spaces = decisions::spaces_with_received(&mut *brain.db.conn().await?).await?;
    for space in spaces {
        crate::replica::warn("the gate", pass_in(brain, space).await);
    }
    Ok(())
}

async fn pass_in(brain: &Brain, space: SpaceId) -> Result<()> {
    let mut tx = brain.begin(space).await?;
    let ids = decisions::received(&mut tx, space, PER_TRANSACTION as i64).await?;
    match sort(&mut tx, &ids).await {
        Ok(()) => {}
        Err(error) if error.is_outage() => return Err(error),
        Err(_) => {
            drop(tx);
            tx = brain.begin(space).await?;
            poison::sort_one_by_one(&mut tx).await?;
        }
    }
    if ids.len() == PER_TRANSACTION {
        tx.hint(Hint::Gate);
    }
    tx.commit().await
}

async fn sort(tx: &mut Tx, ids: &[TriggerId]) -> Result<()> {
    let space = tx.space;
    let (mut searchable, mut ignored, policy_version) = (Vec::new(), Vec::new(), tx.policy_version);
    for trigger in triggers::get_all(tx, ids).await? {
        let marks = mark(&tx.policy, &trigger);
        // A flood is mostly these, so each run of them is one statement.
        if marks.class == Class::Ignored && trigger.event != DELETED {
            ignored.push((trigger.id, marks.reason));
            continue;
        }
        decisions::ignore_all(tx, std::mem::take(&mut ignored), policy_version).await?;
        let trigger = Trigger { class: Some(marks.class), person: marks.person.clone(), ..trigger };
        let route = route(tx, &trigger, &marks).await?;
        let decision = Decision {
            outcome: route.outcome,
            reason: &route.reason,
            policy_version,
            marks: Some((marks.class, marks.person.as_deref())),
            rules: Some(&route.rules),
        };
        decisions::set(tx, trigger.id, decision).await?;
        let taken_up = !matches!(route.outcome, Disposition::Filtered | Disposition::WithAssessor);
        if taken_up && marks.person.is_some() && trigger.event != DELETED {
            outbox::acknowledge(tx, &trigger).await?;
        }
        if marks.class != Class::Ignored {
            searchable.push((trigger.id.0, words::index_terms(&trigger.text)));
        }
    }
    decisions::ignore_all(tx, ignored, policy_version).await?;
    if !searchable.is_empty() {
        documents::put(tx, space, Kind::Trigger, searchable).await?;
    }
    Ok(())
}

struct Route {
    outcome: Disposition,
    reason: String,
    rules: Vec<String>,
}

impl Route {
    fn new(outcome: Disposition, reason: String) -> Self {
        Self { outcome, reason, rules: Vec::new() }
    }
}

async fn route(tx: &mut Tx, trigger: &Trigger, marks: &Marks) -> Result<Route> {
    if let Some(route) = revision::withdraw(tx, trigger).await? {
        return Ok(route);
    }
    if marks.class == Class::Ignored {
        return Ok(Route::new(Disposition::Filtered, marks.reason.clone()));
    }
    // Only a trigger that has been through the gate before has a reason, and only such a one can have come back.
    let came_back = !trigger.reason.is_empty()
        && inputs::of_trigger(tx, trigger.id).await?.iter().any(|input| input.state == InputState::HandedBack);
    if came_back {
        return unclaimed(tx, trigger, marks, &trigger.reason).await;
    }
    if trigger.schedule.is_some() || (marks.person.is_none() && !marks.is_bot) {
        return unclaimed(tx, trigger, marks, "").await;
    }
    let owners = targets::owners(tx, trigger).await?;
    let order = if owners.is_empty() { steer::followers(tx, trigger).await? } else { owners.clone() };
    let mut subscribed = tickets::get_all(tx, &order).await?;
    subscribed.sort_by_key(|ticket| order.iter().position(|id| *id == ticket.id));
    // Correcting an old message wakes no ended ticket.
    if trigger.revises.is_some() && !trigger.addressed {
        subscribed.retain(|ticket| !ticket.stage.has_ended());
    }
    if let Some(person) = &marks.person
        && let Some(route) = command::obey(tx, trigger, person, &subscribed).await?
    {
        return Ok(route);
    }
    match pass_through(tx, trigger, subscribed).await? {
        Ok(route) => Ok(route),
        // No rule opens a second ticket for what fails on a ticket's own branch.
        Err(why) if marks.is_bot && !owners.is_empty() => Ok(Route::new(Disposition::Filtered, why)),
        Err(why) => unclaimed(tx, trigger, marks, &why).await,
    }
}

/// Gives a follow-up to every open ticket of its thread or, with none open, to the one that ended last. The inner
/// error says why no ticket took it.
async fn pass_through(tx: &mut Tx, trigger: &Trigger, mut subscribed: Vec<Ticket>) -> Result<Result<Route, String>> {
    subscribed.truncate(subscribed.iter().filter(|ticket| !ticket.stage.has_ended()).count().max(1));
    let (mut takers, mut barred) = (Vec::new(), String::new());
    for ticket in &mut subscribed {
        match steer::admit(tx, ticket, trigger, trigger.class == Some(Class::Explicit)).await? {
            Admission::Barred(why) => barred = why,
            admission => {
                steer::give(tx, ticket, trigger, admission).await?;
                takers.push(ticket.id.to_string());
            }
        }
    }
    let reason = format!("a follow-up for {}", takers.join(", "));
    Ok(if takers.is_empty() { Err(barred) } else { Ok(Route::new(Disposition::WithWorker, reason)) })
}

/// For a trigger that no ticket takes. `note` says why, if one might have.
async fn unclaimed(tx: &mut Tx, trigger: &Trigger, marks: &Marks, note: &str) -> Result<Route> {
    if marks.class == Class::Explicit {
        return to_router(tx, trigger, note).await;
    }
    if crate::ticket::pull::is_for_the_owner(trigger) {
        let why = if note.is_empty() { "no ticket follows the pull request" } else { note };
        return Ok(Route::new(Disposition::Filtered, why.into()));
    }
    if trigger.revises.is_some() {
        return Ok(Route::new(Disposition::Filtered, "it revises a message that no open ticket follows".into()));
    }
    let policy = tx.policy.clone();
    let rules = match covering(&policy, trigger, marks) {
        Ok(rules) => rules.iter().map(|rule| rule.name().to_owned()).collect(),
        Err(why) if note.is_empty() => return Ok(Route::new(Disposition::Filtered, why)),
        Err(why) => return Ok(Route::new(Disposition::Filtered, format!("{note}; {why}"))),
    };
    let assessor = sessions::assessor_of(tx, trigger.space, trigger.thread).await?;
    tx.send(assessor, Mail { trigger: Some(trigger.id), text: note, ..Mail::default() }).await?;
    Ok(Route { outcome: Disposition::WithAssessor, reason: marks.reason.clone(), rules })
}

async fn to_router(tx: &mut Tx, trigger: &Trigger, note: &str) -> Result<Route> {
    if trigger.class != Some(Class::Explicit) {
        return Ok(Route::new(Disposition::Filtered, format!("it does not address the agent, and {note}")));
    }
    let mail = Mail { trigger: Some(trigger.id), threads: &[trigger.thread], text: note, ..Mail::default() };
    tx.send(tx.router, mail).await?;
    let reason = if note.is_empty() { format!("{} addressed the agent", trigger.author()) } else { note.into() };
    Ok(Route::new(Disposition::WithRouter, reason))
}
