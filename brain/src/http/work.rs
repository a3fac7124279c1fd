//! Asking for work, following it and stopping it.

use axum::{Json, extract::State};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{
    Accepted, Answer, App, Failure,
    extract::{Body, Caller, Id, Paging, Person, Query},
};
use crate::{
    error::{Error, not_found},
    hints::Hint,
    ids::{ObjectId, TicketId, TriggerId},
    intake,
    policy::Access,
    recall::{objects, progress},
    states::Stage,
    store::{
        replicas,
        tickets::{self, OpenFilter},
        triggers::{NewTrigger, Receipt},
    },
    text::Text,
    ticket,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Message {
    thread: Text,
    text: Text,
    key: Option<Text>,
    event: Option<Text>,
    /// False for what a person said without meaning the agent.
    addressed: Option<bool>,
}

pub async fn receive(
    State(brain): App,
    caller: Caller,
    Body(message): Body<Message>,
) -> Result<Accepted<Receipt>, Failure> {
    let new = NewTrigger {
        space: caller.space,
        source: intake::API,
        thread_key: message.thread.trim(),
        account: &caller.name,
        sender: caller.role.into(),
        key: message.key.as_deref(),
        event: message.event.as_deref().map_or("message", str::trim),
        addressed: message.addressed.unwrap_or(true),
        text: &message.text,
        schedule: None,
    };
    let receipt = intake::receive(&mut *brain.db.conn().await?, new).await?;
    brain.hints.raise(Hint::Gate);
    Ok(Accepted(receipt))
}

pub async fn progress(State(brain): App, Person(caller): Person, Id(id): Id<TriggerId>) -> Answer {
    Ok(Json(json!(progress::progress(&mut *brain.db.snapshot().await?, &caller.viewer(), id).await?)))
}

pub async fn object(
    State(brain): App,
    Person(caller): Person,
    Id(id): Id<ObjectId>,
    Query(paging): Query<Paging>,
) -> Answer {
    Ok(Json(objects::view(&mut *brain.db.snapshot().await?, &caller.viewer(), id, paging.before).await?))
}

#[derive(Deserialize, JsonSchema)]
pub struct Which {
    #[serde(default)]
    open: bool,
}

pub async fn tickets(
    State(brain): App,
    Person(caller): Person,
    Query(paging): Query<Paging>,
    Query(which): Query<Which>,
) -> Answer {
    let mut conn = brain.db.conn().await?;
    let page = if which.open {
        let filter = OpenFilter { before: paging.before, limit: Some(paging.limit()), ..OpenFilter::default() };
        tickets::open(&mut conn, caller.space, filter).await?
    } else {
        tickets::list(&mut conn, caller.space, paging.before.unwrap_or(i64::MAX), paging.limit()).await?
    };
    Ok(Json(json!({
        "tickets": page.iter().map(objects::ticket_summary).collect::<Vec<_>>(),
        "before": paging.next(page.iter().map(|ticket| ticket.id.0)),
        "paused": replicas::is_paused(&mut conn).await?,
    })))
}

/// Stopping a stopped ticket changes nothing.
pub async fn stop(State(brain): App, Person(caller): Person, Id(id): Id<TicketId>) -> Answer {
    let found = tickets::get(&mut *brain.db.conn().await?, id).await?;
    let space =
        found.map(|ticket| ticket.space).filter(|space| caller.viewer().is_in(*space)).ok_or_else(|| not_found(id))?;
    let mut tx = brain.begin(space).await?;
    let (mut ticket, person) = (tx.ticket(id).await?, caller.person(&tx));
    if tx.policy.access_of(&person) == Access::None {
        return Err(Error::Forbidden(format!("the Policy gives {person} no access")).into());
    }
    if ticket.stage != Stage::Stopped {
        ticket::stop(&mut tx, &mut ticket, &person).await?;
    }
    tx.commit().await?;
    Ok(Json(objects::ticket_summary(&ticket)))
}
