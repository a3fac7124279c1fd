//! What a Worker has to say goes to the Router, which words it for people.

use crate::{
    error::{Result, refuse},
    ids::TicketId,
    outbox,
    space::Tx,
    states::{InputState, Purpose, Stage},
    store::{
        inbox::Mail,
        inputs,
        tickets::{self, Ticket},
    },
};

/// `stage` is `Asking` or an end.
pub async fn report(tx: &mut Tx, ticket: &mut Ticket, stage: Stage, summary: &str) -> Result<()> {
    if stage == Stage::Asking && ticket.stage == Stage::Asking {
        refuse!(
            "your last question is still open, and a ticket has one at a time. To wait for the answer, call no tool"
        );
    }
    let unheard = ticket.is_unheard();
    let stage = if unheard && stage == Stage::Asking { Stage::Dropped } else { stage };
    let mut threads = inputs::mark_answered(tx, ticket.id).await?;
    let is_news = !ticket.resumed_from.is_some_and(Stage::has_ended) || ticket.commit != ticket.reported_commit;
    (ticket.summary, ticket.reported_commit) = (Some(summary.into()), ticket.commit.clone());
    if stage == Stage::Asking {
        let home = super::pull::home(tx, ticket, stage, false).await?;
        threads = vec![threads.pop().unwrap_or(home)];
        (ticket.stage, ticket.resumed_from) = (stage, None);
        tickets::update(tx, ticket).await?;
        let remind_at = tx.now + tx.policy.attention.remind_after;
        tickets::remind_at(tx, ticket.id, remind_at).await?;
    } else {
        let home = super::pull::home(tx, ticket, stage, !threads.is_empty()).await?;
        if (is_news || threads.is_empty()) && !threads.contains(&home) {
            threads.push(home);
        }
        super::end(tx, ticket, stage, None).await?;
    }
    super::index(tx, ticket).await?;
    if unheard {
        return Ok(());
    }
    // Whoever hears of it can answer there.
    for &thread in &threads {
        tickets::subscribe(tx, ticket.id, thread).await?;
    }
    tx.send(tx.router, Mail { report: Some((ticket.id, stage)), threads: &threads, text: summary, ..Mail::default() })
        .await
}

/// A question gets one reminder.
pub async fn remind(tx: &mut Tx, id: TicketId) -> Result<()> {
    if !tickets::take_reminder(tx, id).await? {
        return Ok(());
    }
    let mut ticket = tx.ticket(id).await?;
    // Where the question went.
    let inputs = inputs::of_ticket(tx, id).await?;
    let answered = inputs.iter().rfind(|input| input.instruction && input.state == InputState::Answered);
    ticket.thread = answered.map_or(ticket.thread, |input| input.thread);
    let text = format!("{id} still waits for an answer: {}", ticket.summary.as_deref().unwrap_or_default());
    let key = format!("reminder {}", tx.now);
    outbox::tell(tx, &ticket, Purpose::Reminder, &key, &text).await
}
