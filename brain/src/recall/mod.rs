//! A context is a cache. `recall` and `search` reach what it does not hold.

pub mod cards;
pub mod earlier;
pub mod objects;
pub mod progress;
mod ticket;
pub mod transcript;
mod viewer;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
pub use viewer::Viewer;

use crate::{
    error::{Result, refuse},
    ids::{ObjectId, SessionId},
    memory,
    space::Tx,
    store::{documents, memories, tickets, triggers},
    words,
};

const RECALL_CHARS: usize = 8000;
const HITS: usize = 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Recall {
    id: ObjectId,
    /// For the earlier part of a thread or session: the `before` that its last page gave.
    before: Option<i64>,
    /// For one entry of a session, whole: its number (`seq`).
    entry: Option<i64>,
    /// For the rest of a result that was cut.
    offset: Option<usize>,
}

pub async fn recall(tx: &mut Tx, viewer: &Viewer<'_>, request: Recall) -> Result<String> {
    let part = objects::Part { before: request.before, limit: None };
    let mut view = serde_json::json!(objects::view(tx, viewer, request.id, part).await?);
    drop_blanks(&mut view);
    let whole = match (request.id, request.entry) {
        (ObjectId::Session(session), Some(seq)) => earlier::entry(tx, session, seq).await?,
        _ => view.to_string(),
    };
    let (page, next) = crate::text::page(&whole, request.offset.unwrap_or(0), RECALL_CHARS);
    let more = next.map(|offset| format!("\n(cut: recall it again with offset {offset})"));
    Ok(page + &more.unwrap_or_default())
}

/// What is null, false or empty costs a model tokens and tells it nothing.
fn drop_blanks(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_blanks),
        Value::Object(fields) => fields.retain(|_, field| {
            drop_blanks(field);
            !(field.is_null() || *field == false || *field == "" || field.as_array().is_some_and(Vec::is_empty))
        }),
        _ => {}
    }
}

/// Also looks through what a session's context no longer holds.
pub async fn search_with_log(tx: &mut Tx, viewer: &Viewer<'_>, session: SessionId, query: &str) -> Result<String> {
    let (found, own) = (search(tx, viewer, query).await?, earlier::search(tx, session, query).await?);
    Ok(if own.is_empty() {
        found
    } else {
        format!("In your earlier contexts:\n- {}\nElsewhere: {found}", own.join("\n- "))
    })
}

/// Looks for all the words, and failing that for any.
pub async fn search(tx: &mut Tx, viewer: &Viewer<'_>, query: &str) -> Result<String> {
    let mut terms = words::query_terms(query);
    terms.truncate(40);
    if terms.is_empty() {
        refuse!("`query` has no words");
    }
    let (space, own) = (tx.space, viewer.own_ticket().map(|ticket| ticket.id));
    for (joint, heading) in [(" & ", "Found:"), (" | ", "Nothing has all the words. These have some:")] {
        let mut lines = Vec::new();
        for id in documents::search(tx, space, &terms.join(joint), own, 5 * HITS as i64).await? {
            if lines.len() < HITS {
                lines.extend(line(tx, viewer, id).await?);
            }
        }
        if !lines.is_empty() {
            return Ok(format!("{heading}\n- {}", lines.join("\n- ")));
        }
    }
    Ok("Nothing was found.".into())
}

async fn line(tx: &mut Tx, viewer: &Viewer<'_>, id: ObjectId) -> Result<Option<String>> {
    Ok(match id {
        ObjectId::Trigger(id) => match triggers::get(tx, id).await? {
            Some(found) if viewer.sees_trigger(tx, &found).await? => Some(cards::trigger_line(&found)),
            _ => None,
        },
        ObjectId::Ticket(id) => {
            tickets::get(tx, id).await?.filter(|t| viewer.sees_ticket(t)).as_ref().map(cards::ticket_line)
        }
        ObjectId::Memory(id) => {
            memories::get(tx, id).await?.filter(|m| viewer.sees_memory(m)).as_ref().map(memory::line)
        }
        _ => None,
    })
}
