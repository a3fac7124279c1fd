//! Following tickets, and steering them.

use axum::{Json, extract::State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Accepted, Answer, App, Failure,
    extract::{Body, Caller, Id, Paging, Person, Query, bad_request},
};
use crate::{
    brain::Brain,
    error::{Error, not_found},
    ids::{ObjectId, TicketId},
    live::WATCH_LIFE_S,
    recall::{objects::TicketSummary, progress},
    space::Tx,
    states::Stage,
    store::{
        Time,
        diffs::{self, Diff},
        overview::{self, Moment},
        replicas,
        tickets::{self, OpenFilter, Ticket},
        triggers::Receipt,
        watches::{self, Tail},
    },
    text::Text,
    ticket::{
        self,
        moving::{self, Moved},
        orders,
    },
};

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub struct Which {
    /// Leaves out those that have ended.
    #[serde(default)]
    pub open: bool,
    pub stage: Option<Stage>,
}

#[derive(Serialize, JsonSchema)]
pub struct Tickets {
    pub tickets: Vec<TicketSummary>,
    pub before: Option<i64>,
    pub paused: bool,
}

pub async fn list(
    State(brain): App,
    Person(caller): Person,
    Query(paging): Query<Paging>,
    Query(which): Query<Which>,
) -> Answer<Tickets> {
    let (mut conn, space, limit) = (brain.db.conn().await?, caller.space, paging.limit());
    let page = match which {
        Which { open: true, stage } => {
            let filter = OpenFilter { stage, before: paging.before, limit: Some(limit), ..OpenFilter::default() };
            tickets::open(&mut conn, space, filter).await?
        }
        Which { stage: Some(stage), .. } => {
            let ids = overview::at_stage(&mut conn, space, stage, paging.below(), limit).await?;
            tickets::get_all(&mut conn, &ids).await?
        }
        _ => tickets::list(&mut conn, space, paging.below(), limit).await?,
    };
    Ok(Json(Tickets {
        tickets: page.iter().map(Into::into).collect(),
        before: paging.next(page.iter().map(|ticket| ticket.id.0)),
        paused: replicas::is_paused(&mut conn).await?,
    }))
}

#[derive(Serialize, JsonSchema)]
pub struct Timeline {
    /// Oldest first.
    pub moments: Vec<Moment>,
    pub before: Option<i64>,
}

pub async fn timeline(
    State(brain): App,
    Person(caller): Person,
    Id(id): Id<TicketId>,
    Query(paging): Query<Paging>,
) -> Answer<Timeline> {
    caller.at(&brain, ObjectId::Ticket(id)).await?;
    let before = paging.before.and_then(|micros| Time::from_timestamp_micros(micros.max(0)));
    let mut moments = overview::timeline(&mut *brain.db.conn().await?, id, before, paging.limit()).await?;
    moments.reverse();
    Ok(Json(Timeline { before: paging.next(moments.iter().map(|moment| moment.at.timestamp_micros())), moments }))
}

#[derive(Serialize, JsonSchema)]
pub struct Activity {
    pub activity: Option<String>,
    /// Of its running commands, while `/api/events` is open for this ticket.
    pub output: Vec<Tail>,
}

pub async fn activity(State(brain): App, Person(caller): Person, Id(id): Id<TicketId>) -> Answer<Activity> {
    caller.at(&brain, ObjectId::Ticket(id)).await?;
    let mut conn = brain.db.conn().await?;
    let ticket = tickets::get(&mut conn, id).await?.ok_or_else(|| not_found(id))?;
    let output = if ticket.stage.has_ended() { Vec::new() } else { watches::output(&mut conn, id).await? };
    Ok(Json(Activity { activity: progress::doing(&mut conn, &ticket).await?, output }))
}

#[derive(Serialize, JsonSchema)]
pub struct Changes {
    /// Null until the ticket has delivered.
    pub diff: Option<Diff>,
    /// The whole branch with its uncommitted changes, if the workspace holds more than was pushed. Asking has it
    /// fetched from the machine, so it comes with a later request.
    pub in_workspace: Option<String>,
}

pub async fn diff(State(brain): App, Person(caller): Person, Id(id): Id<TicketId>) -> Answer<Changes> {
    caller.at(&brain, ObjectId::Ticket(id)).await?;
    let mut conn = brain.db.conn().await?;
    let stage = tickets::get(&mut conn, id).await?.ok_or_else(|| not_found(id))?.stage;
    let mut in_workspace = None;
    if !stage.has_ended() || stage == Stage::Blocked {
        watches::renew(&mut conn, id, WATCH_LIFE_S).await?;
        in_workspace = watches::ask_for_diff(&mut conn, id).await?;
    }
    Ok(Json(Changes { diff: diffs::get(&mut conn, id).await?, in_workspace }))
}

/// Moves the caller into the ticket's space. Returns a transaction there, the ticket, and the person who acts on it.
async fn take_up(brain: &Brain, caller: &mut Caller, id: TicketId) -> Result<(Tx, Ticket, String), Failure> {
    *caller = caller.clone().at(brain, ObjectId::Ticket(id)).await?;
    let (mut tx, person) = caller.begin(brain).await?;
    let ticket = tx.ticket(id).await?;
    Ok((tx, ticket, person))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FollowUp {
    text: Text,
    /// The same key again stores nothing new.
    key: Option<Text>,
}

pub async fn tell(
    State(brain): App,
    Person(mut caller): Person,
    Id(id): Id<TicketId>,
    Body(said): Body<FollowUp>,
) -> Result<Accepted<Receipt>, Failure> {
    let (mut tx, ticket, _) = take_up(&brain, &mut caller, id).await?;
    let receipt = orders::tell(&mut tx, &ticket, caller.speaker(), &said.text, said.key.as_deref()).await?;
    tx.commit().await?;
    Ok(Accepted(receipt))
}

pub async fn go_on(
    State(brain): App,
    Person(mut caller): Person,
    Id(id): Id<TicketId>,
) -> Result<Accepted<Receipt>, Failure> {
    let (mut tx, ticket, _) = take_up(&brain, &mut caller, id).await?;
    if ticket.stage != Stage::Parked {
        return Err(bad_request(format!("{id} is not parked: it is {}", ticket.stage)));
    }
    let receipt = orders::tell(&mut tx, &ticket, caller.speaker(), "continue", None).await?;
    tx.commit().await?;
    Ok(Accepted(receipt))
}

pub async fn retry(
    State(brain): App,
    Person(mut caller): Person,
    Id(id): Id<TicketId>,
) -> Result<Accepted<Receipt>, Failure> {
    let (mut tx, ticket, _) = take_up(&brain, &mut caller, id).await?;
    let receipt = orders::retry(&mut tx, &ticket, caller.speaker()).await?;
    overview::dismiss(&mut tx, id).await?;
    tx.commit().await?;
    Ok(Accepted(receipt))
}

/// Stopping a stopped ticket changes nothing.
pub async fn stop(State(brain): App, Person(mut caller): Person, Id(id): Id<TicketId>) -> Answer<TicketSummary> {
    let (mut tx, mut ticket, person) = take_up(&brain, &mut caller, id).await?;
    if ticket.stage != Stage::Stopped {
        ticket::stop(&mut tx, &mut ticket, &person).await?;
        caller.actor().did(&mut tx, "ticket.stopped", id, "").await?;
    }
    tx.commit().await?;
    Ok(Json((&ticket).into()))
}

pub async fn dismiss(State(brain): App, Person(mut caller): Person, Id(id): Id<TicketId>) -> Answer<TicketSummary> {
    let (mut tx, ticket, person) = take_up(&brain, &mut caller, id).await?;
    caller.editor(&person).may_change(id, ticket.mandate.person.as_deref())?;
    if !ticket.stage.has_ended() {
        return Err(bad_request(format!("{id} has not ended: answer it, or stop it")));
    }
    overview::dismiss(&mut tx, id).await?;
    tx.commit().await?;
    Ok(Json((&ticket).into()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Destination {
    /// Its id or its name.
    machine: Text,
}

pub async fn move_ticket(
    State(brain): App,
    Person(mut caller): Person,
    Id(id): Id<TicketId>,
    Body(destination): Body<Destination>,
) -> Answer<Moved> {
    let (mut tx, mut ticket, person) = take_up(&brain, &mut caller, id).await?;
    let is_own = ticket.mandate.person.as_ref() == Some(&person);
    if !is_own && !caller.is_operator() {
        return Err(Error::Forbidden(format!("only whoever asked for {id}, or an operator, can move it")).into());
    }
    let moved = moving::on_request(&mut tx, &mut ticket, destination.machine.trim(), &person).await?;
    caller.actor().did(&mut tx, "ticket.moved", id, &moved.machine.to_string()).await?;
    tx.commit().await?;
    Ok(Json(moved))
}
