//! Memory and schedules.

use axum::{Json, extract::State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Answer, App, Changed,
    extract::{Body, Caller, Id, Paging, Person, Query},
};
use crate::{
    brain::Brain,
    ids::{MemoryId, ObjectId, ScheduleId},
    memory, schedule,
    session::tools::given,
    store::{
        memories::{self, Memory, NewMemory},
        schedules::{self, Schedule},
    },
    text::Text,
};

#[derive(Serialize, JsonSchema)]
pub struct Memories {
    pub memories: Vec<Memory>,
    pub before: Option<i64>,
}

pub async fn memories(State(brain): App, Person(caller): Person, Query(paging): Query<Paging>) -> Answer<Memories> {
    let (memories, before) = paging.cut(memories::list(&mut *brain.db.conn().await?, caller.space, None).await?);
    Ok(Json(Memories { memories, before }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remembered {
    text: Text,
    /// It holds for everybody, and not only for the caller.
    #[serde(default)]
    team: bool,
    repo: Option<Text>,
}

pub async fn remember(
    State(brain): App,
    Person(caller): Person,
    Body(new): Body<Remembered>,
) -> Answer<Changed<MemoryId>> {
    let (mut tx, author) = caller.begin(&brain).await?;
    let (person, repo) = ((!new.team).then_some(author.as_str()), given(&new.repo));
    let id = memory::add(&mut tx, NewMemory { person, repo, text: &new.text, author: &author, trigger: None }).await?;
    caller.actor().did(&mut tx, "memory.added", id, "").await?;
    tx.commit().await?;
    Ok(Json(Changed { id }))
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
) -> Answer<Changed<MemoryId>> {
    change(&brain, caller, id, Some(&edited.text)).await
}

pub async fn forget(State(brain): App, Person(caller): Person, Id(id): Id<MemoryId>) -> Answer<Changed<MemoryId>> {
    change(&brain, caller, id, None).await
}

async fn change(brain: &Brain, caller: Caller, id: MemoryId, text: Option<&str>) -> Answer<Changed<MemoryId>> {
    let caller = caller.at(brain, ObjectId::Memory(id)).await?;
    let (mut tx, person) = caller.begin(brain).await?;
    memory::change(&mut tx, id, text, caller.editor(&person)).await?;
    caller.actor().did(&mut tx, if text.is_some() { "memory.edited" } else { "memory.deleted" }, id, "").await?;
    tx.commit().await?;
    Ok(Json(Changed { id }))
}

#[derive(Serialize, JsonSchema)]
pub struct Schedules {
    pub schedules: Vec<Schedule>,
    pub before: Option<i64>,
}

pub async fn schedules(State(brain): App, Person(caller): Person, Query(paging): Query<Paging>) -> Answer<Schedules> {
    let (schedules, before) = paging.cut(schedules::list(&mut *brain.db.conn().await?, caller.space).await?);
    Ok(Json(Schedules { schedules, before }))
}

pub async fn cancel(State(brain): App, Person(caller): Person, Id(id): Id<ScheduleId>) -> Answer<Changed<ScheduleId>> {
    let caller = caller.at(&brain, ObjectId::Schedule(id)).await?;
    let (mut tx, person) = caller.begin(&brain).await?;
    schedule::cancel(&mut tx, id, caller.editor(&person)).await?;
    caller.actor().did(&mut tx, "schedule.cancelled", id, "").await?;
    tx.commit().await?;
    Ok(Json(Changed { id }))
}
