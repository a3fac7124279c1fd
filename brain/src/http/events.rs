//! The event stream.

use std::{convert::Infallible, sync::Arc};

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{
    App, Failure,
    extract::{Caller, Person, Query},
    openapi::{Described, Operation},
};
use crate::{
    brain::Brain,
    ids::{ObjectId, TicketId},
    live::{STREAMS_PER_PERSON, Watcher},
    recall::objects::TicketSummary,
    source::http::header,
    store::{
        tickets,
        watches::{self, Marks},
    },
};

const TICKETS_AT_ONCE: i64 = 100;

#[derive(Deserialize, JsonSchema)]
pub struct Watch {
    /// Also follow this ticket's transcript, and have its commands' output copied for as long as the stream is open.
    ticket: Option<TicketId>,
}

pub struct Events(Response);

impl IntoResponse for Events {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Described for Events {
    fn describe(operation: &mut Operation) {
        operation.json["responses"]["200"] = json!({
            "description": "A `ticket` event holds a ticket that has changed. A `change` event lists the `topics` to fetch again.",
            "content": {"text/event-stream": {"schema": {"type": "string"}}},
        });
    }
}

pub async fn events(
    State(brain): App,
    Person(mut caller): Person,
    Query(Watch { ticket }): Query<Watch>,
    headers: HeaderMap,
) -> Result<Events, Failure> {
    if let Some(id) = ticket {
        caller = caller.at(&brain, ObjectId::Ticket(id)).await?;
    }
    let watcher = Watcher::new(&brain, &caller.name, (caller.space, ticket)).ok_or_else(|| {
        Failure(StatusCode::TOO_MANY_REQUESTS, format!("you have {STREAMS_PER_PERSON} streams open; close one"))
    })?;
    let told = header(&headers, "last-event-id").and_then(|id| id.parse().ok());
    let listener = Listener { brain, caller, watcher, told, marks: None };
    let batches = stream::unfold(listener, async |mut listener| Some((listener.next().await?, listener)));
    let events = Sse::new(batches.flat_map(stream::iter).map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default());
    // Proxies such as nginx would otherwise hold the events back.
    Ok(Events(([("x-accel-buffering", "no")], events).into_response()))
}

struct Listener {
    brain: Arc<Brain>,
    caller: Caller,
    watcher: Watcher,
    /// The revision up to which tickets have been sent.
    told: Option<i64>,
    marks: Option<Marks>,
}

impl Listener {
    /// None ends the stream. A client that connects again with `Last-Event-ID` has missed no ticket.
    async fn next(&mut self) -> Option<Vec<Event>> {
        let marks = match self.marks.clone().filter(|marks| self.told < Some(marks.tickets)) {
            Some(not_caught_up_with) => not_caught_up_with,
            None => self.watcher.next().await?,
        };
        let mut conn = self.brain.db.conn().await.ok()?;
        if !self.caller.is_still_welcome(&mut conn).await {
            return None;
        }
        let (mut told, mut events) = (self.told.unwrap_or(marks.tickets), Vec::new());
        if told < marks.tickets {
            let changed = watches::changed(&mut conn, self.caller.space, told, TICKETS_AT_ONCE).await.ok()?;
            let all = tickets::get_all(&mut conn, &Vec::from_iter(changed.iter().map(|it| it.0))).await.ok()?;
            told = changed.last().map_or(marks.tickets, |last| last.1);
            for (id, revision) in changed {
                let ticket = TicketSummary::from(all.iter().find(|ticket| ticket.id == id)?);
                events.push(Event::default().event("ticket").id(revision.to_string()).json_data(ticket).ok()?);
            }
        }
        let topics = topics(self.marks.as_ref(), &marks);
        if !topics.is_empty() {
            events.push(
                Event::default().event("change").id(told.to_string()).data(json!({"topics": topics}).to_string()),
            );
        }
        (self.told, self.marks) = (Some(told), Some(marks));
        Some(events)
    }
}

/// At first all, since anything may have changed before the stream began.
fn topics(old: Option<&Marks>, new: &Marks) -> Vec<&'static str> {
    let differs = |same: fn(&Marks, &Marks) -> bool| old.is_none_or(|old| !same(old, new));
    let all = [
        ("tickets", differs(|a, b| a.tickets == b.tickets)),
        ("messages", differs(|a, b| a.messages == b.messages)),
        ("steps", differs(|a, b| a.steps == b.steps)),
        ("health", differs(|a, b| a.health == b.health)),
        ("settings", differs(|a, b| a.settings == b.settings)),
        ("transcript", differs(|a, b| a.transcript == b.transcript)),
    ];
    all.into_iter().filter_map(|(topic, changed)| changed.then_some(topic)).collect()
}
