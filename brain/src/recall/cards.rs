//! The short forms in which models see things. Each carries the id by which the rest is recalled.

use std::fmt::Display;

use crate::{
    source::EDITED,
    states::Stage,
    store::{schedules::Schedule, tickets::Ticket, triggers::Trigger},
    text::{clip, headline, quote},
};

pub fn heading(trigger: &Trigger) -> String {
    format!("Message {} from {} in {}", trigger.id, headline(trigger.author(), 64), trigger.thread)
}

/// Empty notes are left out.
pub fn message(trigger: &Trigger, notes: &[&str], chars: usize) -> String {
    let run = trigger.schedule.map(|id| format!("a run of the schedule {id}: what it asks for is due now"));
    let edit = trigger.revises.filter(|_| trigger.event == EDITED).map(|id| format!("an edit: {id} now reads so"));
    let target = trigger.target.as_deref().map(ToString::to_string);
    let notes = notes.iter().copied().chain([&run, &edit, &target].into_iter().filter_map(Option::as_deref));
    let notes: Vec<_> = notes.filter(|note| !note.is_empty()).collect();
    let notes = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join("; ")) };
    format!("{}{notes}:\n{}", heading(trigger), excerpt(&trigger.text, chars, trigger.id))
}

pub fn excerpt(text: &str, chars: usize, id: impl Display) -> String {
    let shown = clip(text, chars);
    if shown == text { quote(text) } else { format!("{}\n(cut: recall {id} for all of it)", quote(&shown)) }
}

pub fn trigger_line(trigger: &Trigger) -> String {
    let evidence = if trigger.person.is_none() { " (evidence)" } else { "" };
    let (author, text) = (headline(trigger.author(), 64), headline(&trigger.text, 160));
    format!(
        "{} from {author}{evidence} in {}: {text:?} [{}]",
        trigger.id,
        trigger.thread,
        headline(&trigger.reason, 60)
    )
}

pub fn ticket_line(ticket: &Ticket) -> String {
    let asker = ticket.mandate.person.as_deref().unwrap_or("a rule");
    let repo = ticket.mandate.repo.as_deref().unwrap_or("no repository yet");
    let detail = match ticket.stage {
        Stage::Parked => ticket.note.as_deref(),
        Stage::Working | Stage::WaitingForMachine => None,
        _ => ticket.summary.as_deref(),
    };
    let detail = detail.map(|text| format!(": {:?}", headline(text, 160))).unwrap_or_default();
    format!("{} {:?} for {asker} in {repo}, {}{detail}", ticket.id, clip(&ticket.title, 80), ticket.stage)
}

pub fn schedule_line(schedule: &Schedule) -> String {
    let when = schedule.cron.as_deref().unwrap_or("once");
    format!("{} for {} ({when}, {}): {:?}", schedule.id, schedule.person, schedule.zone, headline(&schedule.text, 100))
}
