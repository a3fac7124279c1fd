//! Ready-made scripts.

use serde_json::json;

use super::{Answer, Request, Role};

/// Opens a ticket for each message and passes each report on.
pub fn default_router(request: &Request) -> Answer {
    request.cards().into_iter().fold(Answer::empty(), |answer, card| {
        let said = if card.text.is_empty() { request.words_of(&card.id) } else { card.text };
        let opening = |words| match said.split_whitespace().take(words).collect::<Vec<_>>() {
            words if words.is_empty() => "Nothing was said.".into(),
            words => words.join(" "),
        };
        match card.state {
            None => answer.and_call("open_ticket", json!({"trigger": card.id, "title": format!("{:.60}", opening(6))})),
            Some(_) => answer.and_call("reply", json!({"to": card.id, "text": opening(80)})),
        }
    })
}

/// Answers by position in the conversation, so a retried request gets the same answer. Past the end it only talks.
pub fn steps(steps: impl IntoIterator<Item = Answer>) -> impl Fn(&Request) -> Answer + Send + Sync + 'static {
    let steps: Vec<_> = steps.into_iter().collect();
    move |request| steps.get(request.replies).cloned().unwrap_or_else(|| Answer::text("I have no more steps."))
}

/// The default Router beside the given Worker.
pub fn with_worker(
    worker: impl Fn(&Request) -> Answer + Send + Sync + 'static,
) -> impl Fn(&Request) -> Answer + Send + Sync + 'static {
    move |request| if request.role == Role::Worker { worker(request) } else { default_router(request) }
}
