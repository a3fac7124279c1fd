//! Any object, with the ids of its neighbours. The API, the panel and models get the same views.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Viewer, ticket, transcript};
pub use super::{
    ticket::{TicketResult, TicketSummary, TicketView},
    transcript::SessionView,
};
use crate::{
    error::{Result, not_found},
    ids::{MachineId, ObjectId, ScheduleId, ThreadId, TicketId, TriggerId},
    states::{Class, Disposition, InputState},
    store::{
        Conn, Time, inputs,
        machines::{self, Machine},
        memories::{self, Memory},
        posts::{self, Post},
        schedules::{self, Schedule},
        tickets,
        triggers::{self, Thread, Trigger},
    },
    text::clip,
};

/// The id says which kind it is.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Object {
    Trigger(TriggerView),
    Thread(ThreadView),
    Ticket(Box<TicketView>),
    /// All that a Worker sees of another's ticket.
    #[schemars(skip)]
    Result(TicketResult),
    Session(SessionView),
    Machine(Machine),
    /// All that anyone but an unscoped operator sees of a machine, whose repositories may be another space's.
    MachineOutline {
        id: MachineId,
        name: String,
        online: bool,
        confined: bool,
    },
    Memory(Memory),
    Schedule(Schedule),
}

/// Which part of a thread or a session. What is unset is the newest part, of the viewer's usual size.
#[derive(Clone, Copy, Default)]
pub struct Part {
    /// From the page before.
    pub before: Option<i64>,
    pub limit: Option<i64>,
}

impl Part {
    /// The number below which items are listed, how many, and how many characters of each. A single item is whole.
    pub(super) fn bounds(self, viewer: &Viewer) -> (i64, i64, usize) {
        let (most, chars) = viewer.page();
        let limit = self.limit.unwrap_or(most).clamp(1, most);
        (self.before.unwrap_or(i64::MAX), limit, if limit == 1 { usize::MAX } else { chars })
    }
}

pub async fn view(conn: &mut Conn, viewer: &Viewer<'_>, id: ObjectId, part: Part) -> Result<Object> {
    let found = match id {
        ObjectId::Trigger(id) => match triggers::get(conn, id).await? {
            Some(found) if viewer.sees_trigger(conn, &found).await? => {
                Some(Object::Trigger(trigger(conn, found).await?))
            }
            _ => None,
        },
        ObjectId::Thread(id) => thread(conn, viewer, id, part).await?.map(Object::Thread),
        ObjectId::Ticket(id) => match tickets::get(conn, id).await?.filter(|found| viewer.sees_ticket(found)) {
            Some(other) if viewer.own_ticket().is_some_and(|own| own.id != id) => Some(Object::Result((&other).into())),
            Some(found) => Some(Object::Ticket(ticket::view(conn, viewer, &found).await?.into())),
            None => None,
        },
        ObjectId::Session(id) => transcript::view(conn, viewer, id, part).await?.map(Object::Session),
        ObjectId::Machine(id) => {
            let visible = viewer.own_ticket().is_none_or(|own| own.machine == Some(id));
            machines::get(conn, id).await?.filter(|_| visible).map(|machine| match viewer {
                Viewer::Operator => Object::Machine(machine),
                _ => Object::MachineOutline {
                    id,
                    name: machine.name,
                    online: machine.online,
                    confined: machine.confined,
                },
            })
        }
        ObjectId::Memory(id) => memories::get(conn, id).await?.filter(|it| viewer.sees_memory(it)).map(Object::Memory),
        ObjectId::Schedule(id) => match schedules::get(conn, id).await? {
            Some(found) => {
                let words = triggers::get(conn, found.trigger).await?.ok_or_else(|| not_found(id))?;
                viewer.sees_trigger(conn, &words).await?.then_some(Object::Schedule(found))
            }
            None => None,
        },
    };
    found.ok_or_else(|| not_found(id))
}

#[derive(Serialize, JsonSchema)]
pub struct TriggerSummary {
    pub id: TriggerId,
    pub thread: ThreadId,
    pub source: String,
    pub sender: String,
    /// It is not from a listed person.
    pub evidence: bool,
    pub created_at: Time,
    /// Null until it has passed the gate.
    pub decision: Option<Decision>,
    pub text: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Decision {
    pub outcome: Disposition,
    pub reason: String,
    pub class: Option<Class>,
    pub rules: Vec<String>,
    pub policy_version: i32,
    /// An operator's mark: `right` or `wrong`.
    pub label: Option<&'static str>,
}

impl Decision {
    /// Only what the Assessor judged can be right or wrong.
    pub fn can_be_labelled(&self) -> bool {
        !self.rules.is_empty()
            && matches!(self.outcome, Disposition::WouldAccept | Disposition::Opened | Disposition::Ignored)
    }
}

impl TriggerSummary {
    pub fn of(trigger: &Trigger, chars: usize) -> Self {
        let decision = (trigger.outcome != Disposition::Received).then(|| Decision {
            outcome: trigger.outcome,
            reason: trigger.reason.clone(),
            class: trigger.class,
            rules: trigger.rules.clone(),
            policy_version: trigger.policy_version,
            label: trigger.is_right.map(|right| if right { "right" } else { "wrong" }),
        });
        Self {
            id: trigger.id,
            thread: trigger.thread,
            source: trigger.source.clone(),
            sender: trigger.author().into(),
            evidence: trigger.class.is_some() && trigger.person.is_none(),
            created_at: trigger.created_at,
            decision,
            text: clip(&trigger.text, chars).into(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct TriggerView {
    pub event: String,
    pub schedule: Option<ScheduleId>,
    pub tickets: Vec<TicketId>,
    #[serde(flatten)]
    pub summary: TriggerSummary,
}

async fn trigger(conn: &mut Conn, trigger: Trigger) -> Result<TriggerView> {
    let inputs = inputs::of_trigger(conn, trigger.id).await?;
    Ok(TriggerView {
        summary: TriggerSummary::of(&trigger, usize::MAX),
        event: trigger.event,
        schedule: trigger.schedule,
        tickets: inputs.iter().filter(|input| input.state != InputState::HandedBack).map(|it| it.ticket).collect(),
    })
}

#[derive(Serialize, JsonSchema)]
pub struct ThreadView {
    #[serde(flatten)]
    pub thread: Thread,
    pub tickets: Vec<TicketId>,
    pub before: Option<i64>,
    pub triggers: Vec<TriggerSummary>,
    pub replies: Vec<Post>,
    pub deferred_replies: usize,
}

async fn thread(conn: &mut Conn, viewer: &Viewer<'_>, id: ThreadId, part: Part) -> Result<Option<ThreadView>> {
    let Some(thread) = triggers::thread(conn, id).await?.filter(|thread| viewer.is_in(thread.space)) else {
        return Ok(None);
    };
    let Some(horizon) = viewer.horizon(conn, id).await? else { return Ok(None) };
    let (before, limit, chars) = part.bounds(viewer);
    let page = triggers::in_thread(conn, id, before.min(horizon), limit).await?;
    let first_of_full_page = page.first().filter(|_| page.len() as i64 == limit);
    // The replies of a page are those written between its first trigger and the next page's.
    let from = first_of_full_page.map_or(Time::UNIX_EPOCH, |first| first.created_at);
    let to = triggers::get(conn, TriggerId(before)).await?.filter(|next| next.thread == id).map(|next| next.created_at);
    let posts = posts::in_thread(conn, id, from, to, viewer.page().0).await?;
    let (replies, deferred): (Vec<_>, Vec<_>) = posts.into_iter().partition(|post| post.sent_at.is_some());
    Ok(Some(ThreadView {
        thread,
        tickets: tickets::subscribed_to(conn, id).await?,
        before: first_of_full_page.map(|first| first.id.0),
        triggers: page.iter().map(|trigger| TriggerSummary::of(trigger, chars)).collect(),
        replies,
        deferred_replies: deferred.len(),
    }))
}
