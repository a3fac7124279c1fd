//! How far a message has come, for somebody who waits for its answer.

use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Viewer,
    objects::TicketSummary,
    transcript::{self, Said},
};
use crate::{
    error::{Result, not_found},
    ids::TriggerId,
    states::{Disposition, InputState, Stage},
    store::{
        Conn, inbox, inputs, jobs, machines,
        posts::{self, Post},
        replicas, sessions,
        tickets::{self, Ticket},
        triggers,
    },
    text::headline,
};

#[derive(Serialize, JsonSchema)]
pub struct Progress {
    /// What is happening now. None once nothing more will come without a person.
    pub activity: Option<String>,
    pub outcome: Disposition,
    pub reason: String,
    pub tickets: Vec<TicketSummary>,
    pub replies: Vec<Post>,
}

/// `conn` must be a snapshot, or a report could be missed on its way from the Worker to the thread.
pub async fn progress(conn: &mut Conn, viewer: &Viewer<'_>, id: TriggerId) -> Result<Progress> {
    let trigger =
        triggers::get(conn, id).await?.filter(|found| viewer.is_in(found.space)).ok_or_else(|| not_found(id))?;
    let mut inputs = inputs::of_trigger(conn, id).await?;
    inputs.retain(|input| input.state != InputState::HandedBack);
    let tickets = tickets::get_all(conn, &inputs.iter().map(|input| input.ticket).collect::<Vec<_>>()).await?;
    let mut posts = posts::in_thread(conn, trigger.thread, trigger.created_at, None, 200).await?;
    posts.retain(|post| post.trigger == Some(id) || tickets.iter().any(|ticket| post.ticket == Some(ticket.id)));
    let (replies, unsent): (Vec<_>, Vec<_>) = posts.into_iter().partition(|post| post.sent_at.is_some());

    let mut activity = (tickets.is_empty() && !trigger.outcome.is_final()).then(|| "reading your message".to_owned());
    for ticket in &tickets {
        activity = activity.or(doing(conn, ticket).await?.map(|doing| format!("{}: {doing}", ticket.id)));
    }
    if activity.is_some() && replicas::is_paused(conn).await? {
        activity = Some("all work is paused; an operator can run `brain resume`".into());
    }
    let activity =
        activity.or(unsent.first().map(|post| format!("a reply is due at {}", post.due_at.format("%R UTC"))));
    let tickets = tickets.iter().map(Into::into).collect();
    Ok(Progress { activity, outcome: trigger.outcome, reason: trigger.reason, tickets, replies })
}

/// None while nothing happens without a person.
pub async fn doing(conn: &mut Conn, ticket: &Ticket) -> Result<Option<String>> {
    let Some(machine) = ticket.machine.filter(|_| ticket.stage == Stage::Working) else {
        let reporting = inbox::has_report(conn, ticket.id).await?.then_some("writing the reply");
        return Ok((ticket.stage == Stage::WaitingForMachine)
            .then_some("waiting for a machine")
            .or(reporting)
            .map(Into::into));
    };
    let machine = machines::get(conn, machine).await?.ok_or_else(|| not_found(machine))?;
    let session = sessions::get(conn, ticket.session).await?.ok_or_else(|| not_found(ticket.session))?;
    Ok(Some(if !machine.takes_work() {
        format!("waiting for {} ({})", machine.name, machine.unavailable.as_deref().unwrap_or("offline"))
    } else if ticket.branch.is_some() && crate::store::assignments::get(conn, ticket.id).await?.site.is_none() {
        format!("moving to {}", machine.name)
    } else if session.retry_at.is_some() {
        "waiting for the model provider".into()
    } else if session.queued {
        format!("waiting for a slot on {}", machine.name)
    } else if ticket.branch.is_none() {
        format!("setting up a workspace on {}", machine.name)
    } else if let Some(job) = jobs::running(conn, ticket.id).await?.last().filter(|_| !session.running) {
        format!("running {}", headline(&job.command, 100))
    } else {
        last_call(conn, ticket).await?.unwrap_or("thinking".into())
    }))
}

/// Such as `bash cargo test`.
async fn last_call(conn: &mut Conn, ticket: &Ticket) -> Result<Option<String>> {
    let lines = transcript::lines(conn, ticket.session, (i64::MAX, 4, 200)).await?;
    Ok(match lines.iter().map(|line| &line.said).rfind(|said| !matches!(said, Said::Result { .. })) {
        Some(Said::Reply { calls, .. }) => {
            calls.first().map(|call| headline(&format!("{} {}", call.name, call.subject()), 100))
        }
        _ => None,
    })
}
