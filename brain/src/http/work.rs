//! Asking for work, and looking anything up.

use axum::{Json, extract::State};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Accepted, Answer, App, Failure,
    extract::{Body, Caller, Id, Paging, Person, Query},
};
use crate::{
    hints::Hint,
    ids::{ObjectId, TriggerId},
    intake,
    recall::{
        objects::{self, Object, Part},
        progress::{self, Progress},
    },
    store::{intake::NewTrigger, triggers::Receipt},
    target::{Number, Target},
    text::Text,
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
    /// The repository that it is about: its name on a machine, `owner/name` or a clone URL.
    repo: Option<Text>,
    /// With this or `pull_request`, it goes to the ticket that owns that.
    branch: Option<Text>,
    pull_request: Option<Number>,
    /// If a later push of the ticket's has replaced it, the event is dropped.
    commit: Option<Text>,
}

pub async fn receive(
    State(brain): App,
    caller: Caller,
    Body(message): Body<Message>,
) -> Result<Accepted<Receipt>, Failure> {
    let target = Target::new(message.repo, message.branch, message.pull_request, message.commit)?;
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
        target: target.as_ref(),
        delivered: Default::default(),
    };
    let receipt = brain.intake.store(intake::checked(new)?).await?.receipt;
    brain.hints.raise(Hint::Gate);
    Ok(Accepted(receipt))
}

pub async fn progress(State(brain): App, Person(caller): Person, Id(id): Id<TriggerId>) -> Answer<Progress> {
    Ok(Json(progress::progress(&mut *brain.db.snapshot().await?, &caller.viewer(), id).await?))
}

pub async fn object(
    State(brain): App,
    Person(caller): Person,
    Id(id): Id<ObjectId>,
    Query(Paging { before, limit }): Query<Paging>,
) -> Answer<Object> {
    Ok(Json(objects::view(&mut *brain.db.snapshot().await?, &caller.viewer(), id, Part { before, limit }).await?))
}
