//! The Router's tools that start, steer and stop work.

use schemars::JsonSchema;
use serde::Deserialize;

use super::asker;
use crate::{
    desk::batch::Batch,
    error::{Error, Result, refuse},
    ids::{TicketId, TriggerId},
    mandate::Mandate,
    session::tools::given,
    space::Tx,
    states::{Class, Disposition, Stage},
    store::{inputs, targets},
    text::Text,
    ticket::{self, placement, steer},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OpenTicket {
    pub trigger: TriggerId,
    /// A few words, which also name the branch.
    title: Text,
    /// Needed only when several are on offer.
    repo: Option<Text>,
    /// Only if the message names a machine.
    machine: Option<Text>,
    /// Only if the message asks to work within a named rule's limits.
    rule: Option<Text>,
}

pub async fn open(tx: &mut Tx, batch: &mut Batch, request: OpenTicket) -> Result<String> {
    let (trigger, done) = batch.cite(request.trigger)?;
    if done.contains(&Disposition::Opened) {
        refuse!("{} has its ticket. One message is one ticket: the Worker splits the work", trigger.id);
    }
    let (policy, named) = (tx.policy.clone(), targets::repo(tx, &trigger).await?);
    let derive =
        |repo| Mandate::derive(&policy, &trigger, Class::Explicit, given(&request.rule), repo).map_err(Error::Refused);
    let asked = derive(named.as_deref().or(given(&request.repo)).filter(|_| trigger.remote.is_none()))?;
    let (repo, machine) = placement::resolve(tx, &asked, asked.repo.as_deref(), given(&request.machine)).await?;
    let ticket = ticket::open(tx, &trigger, &request.title, derive(repo.as_deref())?, machine).await?;
    batch.dispose(tx, &trigger, Disposition::Opened, &format!("opened {}", ticket.id)).await?;
    let waits =
        if ticket.stage == Stage::WaitingForMachine { " It waits for a machine; the sender will be told." } else { "" };
    Ok(format!("Opened {}.{waits}", ticket.id))
}

pub async fn attach(tx: &mut Tx, batch: &mut Batch, trigger: TriggerId, ticket: TicketId) -> Result<String> {
    let (trigger, _) = batch.cite(trigger)?;
    asker(tx, &trigger)?;
    let mut ticket = tx.ticket(ticket).await?;
    if inputs::of_trigger(tx, trigger.id).await?.iter().any(|input| input.ticket == ticket.id) {
        refuse!("{} has had {} already", ticket.id, trigger.id);
    }
    let admission = steer::admit(tx, &ticket, &trigger, true).await?;
    steer::give(tx, &mut ticket, &trigger, admission).await?;
    batch.dispose(tx, &trigger, Disposition::Attached, &format!("given to {}", ticket.id)).await?;
    Ok(format!("Given to {}, which is {}.", ticket.id, ticket.stage))
}

pub async fn stop(tx: &mut Tx, batch: &mut Batch, trigger: TriggerId, ticket: TicketId) -> Result<String> {
    let (trigger, _) = batch.cite(trigger)?;
    let person = asker(tx, &trigger)?;
    let mut ticket = tx.ticket(ticket).await?;
    if !steer::reaches(&ticket, &trigger) {
        refuse!("{} is in another repository than this thread", ticket.id);
    }
    ticket::stop(tx, &mut ticket, &person).await?;
    batch.dispose(tx, &trigger, Disposition::Stopped, &format!("{person} stopped {}", ticket.id)).await?;
    // Its last word is void too.
    batch.reports(ticket.id).into_iter().flatten().for_each(|report| report.done.push(Disposition::Stopped));
    Ok(format!("Stopped {}.", ticket.id))
}
