//! The one way to say anything to a person.

use crate::{
    error::Result,
    hints::Hint,
    ids::{ThreadId, TriggerId},
    mask::mask,
    space::Tx,
    states::Purpose,
    store::{
        posts::{self, NewPost},
        tickets::Ticket,
    },
    words,
};

/// What is over the word cap is cut, and what is over the thread's hourly cap waits.
pub async fn post(tx: &mut Tx, post: NewPost<'_>) -> Result<()> {
    let text = words::fit(&mask(post.text.trim()), tx.policy.word_cap());
    let per_hour = tx.policy.attention.replies_per_hour.get().into();
    tx.hint(Hint::Outbox);
    Ok(posts::insert(tx, NewPost { text: &text, ..post }, per_hour).await?)
}

/// What code has to say of a ticket, once for each `key`. A quiet ticket says nothing.
pub async fn tell(tx: &mut Tx, ticket: &Ticket, purpose: Purpose, key: &str, text: &str) -> Result<()> {
    if ticket.mandate.quiet {
        return Ok(());
    }
    let (key, ticket_id) = (&format!("{} {key}", ticket.id), Some(ticket.id));
    post(tx, NewPost { thread: ticket.thread, key, purpose, text, ticket: ticket_id, trigger: None, branch: None })
        .await
}

/// What code has to say to the sender of a trigger, once for each thread and `key`.
pub async fn notice(tx: &mut Tx, thread: ThreadId, trigger: Option<TriggerId>, key: &str, text: &str) -> Result<()> {
    post(tx, NewPost { thread, key, purpose: Purpose::Notice, text, ticket: None, trigger, branch: None }).await
}
