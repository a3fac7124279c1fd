//! The triggers and reports that a model has been offered. A tool's authority is that it cites one of them.

use crate::{
    error::{Error, Result, refuse},
    gate,
    hints::Hint,
    ids::{SessionId, ThreadId, TicketId, TriggerId},
    outbox,
    recall::cards,
    space::Tx,
    states::{Disposition, Stage},
    store::{
        inbox,
        tickets::{self, Ticket},
        triggers::{self, Trigger},
    },
};

pub const BATCH_LIMIT: usize = 20;

pub enum Subject {
    Message { trigger: Box<Trigger>, has_history: bool },
    Report { ticket: Box<Ticket>, stage: Stage },
}

pub struct Offered {
    pub mail: inbox::Item,
    pub subject: Subject,
    /// What the reply that is being acted on has done with it.
    pub done: Vec<Disposition>,
    /// What it has tried in vain.
    refused: Vec<Disposition>,
}

impl Offered {
    pub fn trigger(&self) -> Option<&Trigger> {
        match &self.subject {
            Subject::Message { trigger, .. } => Some(trigger),
            Subject::Report { .. } => None,
        }
    }

    fn went_to_a_ticket(&self) -> bool {
        self.done.iter().any(|done| matches!(done, Disposition::Opened | Disposition::Attached))
    }

    /// What the model wanted for it and did not get.
    fn undone(&self) -> impl Iterator<Item = Disposition> {
        self.refused.iter().copied().filter(|wanted| !self.done.contains(wanted))
    }

    fn is_half_done(&self) -> bool {
        !self.done.is_empty() && !self.went_to_a_ticket() && self.undone().next().is_some()
    }

    /// Once a Worker has the message it cannot be offered again, so its sender is told what else was not done.
    async fn tell_of_undone(&self, tx: &mut Tx) -> Result<()> {
        let Some(trigger) = self.trigger().filter(|_| self.went_to_a_ticket()) else { return Ok(()) };
        for wanted in self.undone() {
            let what = match wanted {
                Disposition::Scheduled => "set the schedule",
                Disposition::Remembered => "change what I remember",
                Disposition::Stopped => "stop the other ticket",
                _ => continue,
            };
            let text = format!(
                "I have taken the work on, but could not {what}. Please ask for that by itself, in a new thread."
            );
            outbox::notice(tx, trigger.thread, Some(trigger.id), &format!("{} not {wanted}", trigger.id), &text)
                .await?;
        }
        Ok(())
    }

    pub fn heading(&self) -> String {
        match &self.subject {
            Subject::Message { trigger, .. } => cards::heading(trigger),
            Subject::Report { ticket, stage: Stage::Asking } => format!("Report from {} (question)", ticket.id),
            Subject::Report { ticket, stage } => format!("Report from {} ({stage})", ticket.id),
        }
    }
}

/// The oldest items in a session's inbox.
pub async fn load(tx: &mut Tx, session: SessionId) -> Result<Vec<Offered>> {
    let mails = inbox::peek(tx, session, BATCH_LIMIT as i64).await?;
    let trigger_ids: Vec<_> = mails.iter().filter_map(|mail| mail.trigger).collect();
    let triggers = triggers::get_all(tx, &trigger_ids).await?;
    let with_history = if triggers.is_empty() { Vec::new() } else { triggers::with_history(tx, &trigger_ids).await? };
    let tickets = tickets::get_all(tx, &mails.iter().filter_map(|mail| mail.ticket).collect::<Vec<_>>()).await?;
    let offered = |mail: inbox::Item| {
        let subject = match triggers.iter().find(|trigger| Some(trigger.id) == mail.trigger) {
            Some(trigger) => {
                Subject::Message { trigger: Box::new(trigger.clone()), has_history: with_history.contains(&trigger.id) }
            }
            None => {
                let ticket = tickets.iter().find(|ticket| Some(ticket.id) == mail.ticket)?;
                Subject::Report { ticket: Box::new(ticket.clone()), stage: mail.stage? }
            }
        };
        Some(Offered { mail, subject, done: Vec::new(), refused: Vec::new() })
    };
    Ok(mails.into_iter().filter_map(offered).collect())
}

pub struct Batch {
    items: Vec<Offered>,
    /// Threads that have gained a ticket, and the trigger that brought it.
    claimed: Vec<(ThreadId, TriggerId)>,
}

impl Batch {
    pub async fn on_offer(tx: &mut Tx, session: SessionId) -> Result<Self> {
        let mut items = load(tx, session).await?;
        items.retain(|item| item.mail.offers > 0);
        Ok(Self { items, claimed: Vec::new() })
    }

    fn not_offered(&self, id: impl std::fmt::Display) -> Error {
        let open = self.items.iter().filter(|item| item.done.is_empty());
        let ids: Vec<_> = open
            .filter_map(|item| item.mail.trigger.map(String::from).or(item.mail.ticket.map(String::from)))
            .collect();
        Error::Refused(format!(
            "{id} is not in the current batch, so you cannot act on it. Still open: [{}]",
            ids.join(", ")
        ))
    }

    /// The trigger, and what this reply has done with it so far.
    pub fn cite(&self, id: TriggerId) -> Result<(Trigger, Vec<Disposition>)> {
        let found = self.items.iter().find_map(|item| Some((item, item.trigger().filter(|trigger| trigger.id == id)?)));
        let (item, trigger) = found.ok_or_else(|| self.not_offered(id))?;
        // It fares as it would have a moment later, when the thread had its ticket. A note says that it has been there.
        let follows = self.claimed.iter().find(|(thread, first)| *thread == trigger.thread && *first < id);
        let would_follow = item.mail.text.is_empty() || gate::is_stop(trigger);
        if let Some((_, first)) = follows.filter(|_| trigger.schedule.is_none() && would_follow) {
            refuse!("nothing to do: {id} is a follow-up, and goes to the ticket of {first} by itself");
        }
        Ok((trigger.clone(), item.done.clone()))
    }

    /// The ticket's reports that have not been dealt with, oldest first. There is at least one.
    pub fn reports(&mut self, ticket: TicketId) -> Result<Vec<&mut Offered>> {
        let is_open = |item: &Offered| item.mail.ticket == Some(ticket) && item.done.is_empty();
        if !self.items.iter().any(is_open) {
            return Err(self.not_offered(format!("a report from {ticket}")));
        }
        Ok(self.items.iter_mut().filter(|item| is_open(item)).collect())
    }

    /// Call this last in a tool. A later answer or ignore does not replace what was done with the trigger.
    pub async fn dispose(&mut self, tx: &mut Tx, trigger: &Trigger, outcome: Disposition, reason: &str) -> Result<()> {
        let item = self.items.iter_mut().find(|item| item.mail.trigger == Some(trigger.id)).expect("it was cited");
        if item.done.is_empty() || !matches!(outcome, Disposition::Answered | Disposition::Ignored) {
            tx.decide(trigger.id, outcome, reason).await?;
        }
        item.done.push(outcome);
        if matches!(outcome, Disposition::Opened | Disposition::Attached) {
            self.claimed.push((trigger.thread, trigger.id));
        }
        Ok(())
    }

    /// Keeps the trigger on offer, so that the model sees the refusal even if another call has dealt with it.
    pub fn note_refusal(&mut self, trigger: TriggerId, wanted: Disposition) {
        if let Some(item) = self.items.iter_mut().find(|item| item.mail.trigger == Some(trigger)) {
            item.refused.push(wanted);
        }
    }

    /// What arrived in a thread while its ticket was being opened is a follow-up, and goes to the Worker.
    pub async fn finish(self, tx: &mut Tx, session: SessionId) -> Result<()> {
        let (half_done, others): (Vec<_>, Vec<_>) = self.items.iter().partition(|item| item.is_half_done());
        for trigger in half_done.iter().filter_map(|item| item.mail.trigger) {
            tx.decide(trigger, Disposition::WithRouter, "one of the Router's calls for it was refused").await?;
        }
        for item in &others {
            item.tell_of_undone(tx).await?;
        }
        let done: Vec<_> = others.iter().filter(|item| !item.done.is_empty()).map(|item| item.mail.id).collect();
        inbox::remove(tx, session, &done).await?;
        for (thread, trigger) in self.claimed {
            inbox::regate_later(tx, thread, trigger).await?;
            tx.hint(Hint::Gate);
        }
        Ok(())
    }
}
