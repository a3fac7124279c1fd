//! Any object as JSON, with the ids of its neighbours. People and models get the same views.

use serde_json::{Value, json};

use super::Viewer;
use crate::{
    error::{Result, not_found},
    ids::{ObjectId, SessionId, ThreadId},
    session::log::Entry,
    states::{Disposition, InputState},
    store::{
        Conn, Time, assignments, deliveries, inputs, machines, memories, posts, schedules, sessions, subagents,
        tickets::{self, Ticket},
        triggers::{self, Trigger},
    },
    text::clip,
    ticket::delivery,
};

/// `before` pages back through a thread or a session, and comes from the page before.
pub async fn view(conn: &mut Conn, viewer: &Viewer<'_>, id: ObjectId, before: Option<i64>) -> Result<Value> {
    let before = before.unwrap_or(i64::MAX);
    let found = match id {
        ObjectId::Trigger(id) => match triggers::get(conn, id).await? {
            Some(found) if viewer.sees_trigger(conn, &found).await? => Some(trigger(conn, &found).await?),
            _ => None,
        },
        ObjectId::Thread(id) => thread(conn, viewer, id, before).await?,
        ObjectId::Ticket(id) => match tickets::get(conn, id).await?.filter(|found| viewer.sees_ticket(found)) {
            Some(other) if viewer.own_ticket().is_some_and(|own| own.id != id) => Some(result(&other)),
            Some(found) => Some(ticket(conn, viewer, &found).await?),
            None => None,
        },
        ObjectId::Session(id) => session(conn, viewer, id, before).await?,
        ObjectId::Machine(id) => {
            let visible = viewer.own_ticket().is_none_or(|own| own.machine == Some(id));
            machines::get(conn, id).await?.filter(|_| visible).map(|machine| match viewer {
                Viewer::Operator => json!(machine),
                // Its repositories may be another space's.
                _ => json!({"id": id, "name": machine.name, "online": machine.online, "confined": machine.confined}),
            })
        }
        ObjectId::Memory(id) => {
            memories::get(conn, id).await?.filter(|found| viewer.sees_memory(found)).map(|m| json!(m))
        }
        ObjectId::Schedule(id) => match schedules::get(conn, id).await? {
            Some(found) => {
                let words = triggers::get(conn, found.trigger).await?.ok_or_else(|| not_found(id))?;
                viewer.sees_trigger(conn, &words).await?.then(|| json!(found))
            }
            None => None,
        },
    };
    found.ok_or_else(|| not_found(id))
}

fn merge(mut base: Value, more: Value) -> Value {
    if let (Some(base), Value::Object(more)) = (base.as_object_mut(), more) {
        base.extend(more);
    }
    base
}

pub fn trigger_summary(trigger: &Trigger, chars: usize) -> Value {
    let decision = json!({
        "outcome": trigger.outcome,
        "reason": trigger.reason,
        "class": trigger.class,
        "rules": trigger.rules,
        "policy_version": trigger.policy_version,
        "label": trigger.is_right.map(|right| if right { "right" } else { "wrong" }),
    });
    json!({
        "id": trigger.id,
        "thread": trigger.thread,
        "sender": trigger.author(),
        "evidence": trigger.class.is_some() && trigger.person.is_none(),
        "created_at": trigger.created_at,
        "decision": (trigger.outcome != Disposition::Received).then_some(decision),
        "text": clip(&trigger.text, chars),
    })
}

async fn trigger(conn: &mut Conn, trigger: &Trigger) -> Result<Value> {
    let inputs = inputs::of_trigger(conn, trigger.id).await?;
    let tickets: Vec<_> =
        inputs.iter().filter(|input| input.state != InputState::HandedBack).map(|i| i.ticket).collect();
    let links =
        json!({"source": trigger.source, "event": trigger.event, "schedule": trigger.schedule, "tickets": tickets});
    Ok(merge(links, trigger_summary(trigger, usize::MAX)))
}

async fn thread(conn: &mut Conn, viewer: &Viewer<'_>, id: ThreadId, before: i64) -> Result<Option<Value>> {
    let Some(thread) = triggers::thread(conn, id).await?.filter(|thread| viewer.is_in(thread.space)) else {
        return Ok(None);
    };
    let Some(horizon) = viewer.horizon(conn, id).await? else { return Ok(None) };
    let (limit, chars) = viewer.page();
    let page = triggers::in_thread(conn, id, before.min(horizon), limit).await?;
    let first_of_full_page = page.first().filter(|_| page.len() as i64 == limit);
    // The replies of a page are those written between its first trigger and the next page's.
    let from = first_of_full_page.map_or(Time::UNIX_EPOCH, |first| first.created_at);
    let to = triggers::get(conn, crate::ids::TriggerId(before)).await?.map(|next| next.created_at);
    let (sent, deferred): (Vec<_>, Vec<_>) =
        posts::in_thread(conn, id, from, to, limit).await?.into_iter().partition(|post| post.sent_at.is_some());
    let more = json!({
        "tickets": tickets::subscribed_to(conn, id).await?,
        "before": first_of_full_page.map(|first| first.id.0),
        "triggers": page.iter().map(|trigger| trigger_summary(trigger, chars)).collect::<Vec<_>>(),
        "replies": sent,
        "deferred_replies": deferred.len(),
    });
    Ok(Some(merge(json!(thread), more)))
}

fn result(ticket: &Ticket) -> Value {
    let delivery = ticket.pushed_branch().map(|branch| json!({"branch": branch, "commit": ticket.commit}));
    json!({"id": ticket.id, "title": ticket.title, "stage": ticket.stage, "delivery": delivery, "summary": ticket.summary})
}

pub fn ticket_summary(ticket: &Ticket) -> Value {
    let more = json!({
        "note": ticket.note,
        "person": ticket.mandate.person,
        "repo": ticket.mandate.repo,
        "trigger": ticket.trigger,
        "thread": ticket.thread,
        "machine": ticket.machine,
        "session": ticket.session,
        "created_at": ticket.created_at,
    });
    merge(result(ticket), more)
}

async fn ticket(conn: &mut Conn, viewer: &Viewer<'_>, ticket: &Ticket) -> Result<Value> {
    let mut inputs = inputs::of_ticket(conn, ticket.id).await?;
    inputs.drain(..inputs.len().saturating_sub(viewer.page().0 as usize));
    let spent = sessions::spent_on(conn, ticket.id).await?;
    let subagents = subagents::of_ticket(conn, ticket.id).await?.into_iter();
    let subagents = subagents.map(|it| json!({"session": it.session, "parent": it.parent, "working": it.working}));
    let verification = deliveries::latest(conn, ticket.id).await?.map(|pushed| {
        json!({"draft": !pushed.proof.holds(), "verdict": delivery::verdict(&pushed.proof), "proof": pushed.proof})
    });
    let more = json!({
        "mandate": ticket.mandate,
        "spent": {"tokens": spent.tokens, "money": spent.micros as f64 / 1e6},
        "verification": verification,
        "refuted": deliveries::refutations(conn, ticket.id, 5).await?,
        "subagents": Vec::from_iter(subagents),
        "jobs": assignments::running_jobs(conn, ticket.id).await?,
        "threads": tickets::threads_of(conn, ticket.id).await?,
        "inputs": inputs,
    });
    Ok(merge(ticket_summary(ticket), more))
}

async fn session(conn: &mut Conn, viewer: &Viewer<'_>, id: SessionId, before: i64) -> Result<Option<Value>> {
    let visible = |found: &sessions::Session| {
        viewer.is_in(found.space) && viewer.own_ticket().is_none_or(|own| Some(own.id) == found.ticket)
    };
    let Some(session) = sessions::get(conn, id).await?.filter(visible) else { return Ok(None) };
    let (limit, chars) = viewer.page();
    let stored = sessions::entries(conn, id, before, limit).await?;
    let mut entries = Vec::new();
    for row in stored.iter().rev() {
        let entry = match Entry::decode(&row.body)? {
            Entry::Input(input) => json!({"input": clip(&input.text, chars)}),
            Entry::Result(answer) => json!({"result": clip(&answer.text, chars)}),
            Entry::Reply { reply, .. } => {
                let calls = reply.calls.iter().map(|call| format!("{} {}", call.name, clip(&call.arguments, chars)));
                json!({"reply": clip(&reply.text, chars), "calls": calls.collect::<Vec<_>>(), "usage": reply.usage})
            }
        };
        entries.push(merge(json!({"seq": row.seq, "at": row.created_at}), entry));
    }
    let before = stored.last().map(|oldest| oldest.seq).filter(|seq| *seq > 0);
    Ok(Some(merge(json!(session), json!({"before": before, "entries": entries}))))
}
