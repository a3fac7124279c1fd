//! A Worker's answers to the inline comments of a review, each in its own review thread.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    error::{Result, refuse},
    outbox,
    space::Tx,
    states::{InputState, Purpose},
    store::{
        inputs,
        posts::NewPost,
        tickets::Ticket,
        triggers::{self, Trigger},
    },
    text::Text,
};

const MAX_REPLIES: usize = 50;
pub const TAG: &str = "[comment ";
const INLINE: &str = "inline ";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reply {
    comment: i64,
    text: Text,
}

/// Begins the line that introduces an inline comment.
pub fn tag(comment: i64) -> String {
    format!("{TAG}{comment}]")
}

pub fn address(comment: i64) -> String {
    format!("{INLINE}{comment}")
}

/// Posts `replies`. The report will answer the last message, so `summary` answers any earlier one that came alone in
/// a review thread and has no reply of its own.
pub async fn answer(tx: &mut Tx, ticket: &Ticket, replies: &[Reply], summary: &str) -> Result<()> {
    if replies.len() > MAX_REPLIES {
        refuse!("`replies` can have {MAX_REPLIES} items. Answer the rest in `summary`");
    }
    let mut inputs = inputs::of_ticket(tx, ticket.id).await?;
    inputs.retain(|input| matches!(input.state, InputState::Read | InputState::Answered));
    let mut heard = triggers::get_all(tx, &Vec::from_iter(inputs.iter().map(|input| input.trigger))).await?;
    heard.retain(|trigger| trigger.remote.is_some());
    let mut posts: Vec<(&Trigger, String, &str)> = Vec::new();
    for Reply { comment, text } in replies.iter().filter(|reply| !reply.text.trim().is_empty()) {
        let holds_it = |trigger: &&Trigger| trigger.text.lines().any(|line| line.starts_with(&tag(*comment)));
        let Some(trigger) = heard.iter().find(holds_it) else {
            refuse!("not sent: you were given no inline comment {comment}. They are marked like {}", tag(12));
        };
        posts.push((trigger, address(*comment), text));
    }
    let is_owed = |trigger: &&Trigger| {
        inputs.iter().any(|input| input.trigger == trigger.id && input.instruction && input.state == InputState::Read)
    };
    for trigger in heard.iter().filter(is_owed).rev().skip(1) {
        let place = trigger.address.clone().filter(|place| place.starts_with(INLINE));
        posts.extend(
            place.filter(|place| posts.iter().all(|post| post.1 != *place)).map(|place| (trigger, place, summary)),
        );
    }
    for (trigger, place, text) in posts {
        let (key, purpose) = (&format!("{} {place} {}", ticket.id, tx.now), Purpose::Answer);
        let (thread, ticket, trigger) = (trigger.thread, Some(ticket.id), Some(trigger.id));
        outbox::post_at(tx, NewPost { thread, key, purpose, text, ticket, trigger, branch: None }, Some(&place))
            .await?;
    }
    Ok(())
}
