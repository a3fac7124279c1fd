//! Memory and schedules.

use axum::{Json, extract::State};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{
    Answer, App, Failure,
    extract::{Body, Caller, Id, Person},
};
use crate::{
    brain::Brain,
    error::Error,
    ids::{MemoryId, ScheduleId},
    memory,
    policy::Access,
    schedule,
    session::tools::given,
    space::Tx,
    store::{
        memories::{self, NewMemory},
        schedules,
    },
    text::Text,
};

/// A transaction, and the person who makes the change.
async fn begin(brain: &Brain, caller: &Caller) -> Result<(Tx, String), Failure> {
    let tx = brain.begin(caller.space).await?;
    let person = caller.person(&tx);
    if tx.policy.access_of(&person) == Access::None {
        return Err(Error::Forbidden(format!("the Policy gives {person} no access")).into());
    }
    Ok((tx, person))
}

pub async fn memories(State(brain): App, Person(caller): Person) -> Answer {
    Ok(Json(json!({"memories": memories::list(&mut *brain.db.conn().await?, caller.space, None).await?})))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remembered {
    text: Text,
    #[serde(default)]
    team: bool,
    repo: Option<Text>,
}

pub async fn remember(State(brain): App, Person(caller): Person, Body(new): Body<Remembered>) -> Answer {
    let (mut tx, author) = begin(&brain, &caller).await?;
    let person = (!new.team).then_some(author.as_str());
    let id = memory::add(
        &mut tx,
        NewMemory { person, repo: given(&new.repo), text: &new.text, author: &author, trigger: None },
    )
    .await?;
    tx.commit().await?;
    Ok(Json(json!({"id": id})))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Edited {
    text: Text,
}

pub async fn edit(
    State(brain): App,
    Person(caller): Person,
    Id(id): Id<MemoryId>,
    Body(edited): Body<Edited>,
) -> Answer {
    change(&brain, &caller, id, Some(&edited.text)).await
}

pub async fn forget(State(brain): App, Person(caller): Person, Id(id): Id<MemoryId>) -> Answer {
    change(&brain, &caller, id, None).await
}

async fn change(brain: &Brain, caller: &Caller, id: MemoryId, text: Option<&str>) -> Answer {
    let (mut tx, person) = begin(brain, caller).await?;
    memory::change(&mut tx, id, text, caller.editor(&person)).await?;
    tx.commit().await?;
    Ok(Json(json!({"id": id})))
}

pub async fn schedules(State(brain): App, Person(caller): Person) -> Answer {
    Ok(Json(json!({"schedules": schedules::list(&mut *brain.db.conn().await?, caller.space).await?})))
}

pub async fn cancel(State(brain): App, Person(caller): Person, Id(id): Id<ScheduleId>) -> Answer {
    let (mut tx, person) = begin(&brain, &caller).await?;
    schedule::cancel(&mut tx, id, caller.editor(&person)).await?;
    tx.commit().await?;
    Ok(Json(json!({"id": id})))
}
