//! The one way to say anything to a person.

use crate::{
    brain::Brain,
    error::{Result, not_found},
    hints::Hint,
    ids::{ThreadId, TriggerId},
    intake::API,
    mask::mask,
    policy::Policy,
    source::{self, Channel},
    space::Tx,
    states::Purpose,
    store::{
        chats,
        posts::{self, Addressee, NewPost},
        tickets::Ticket,
        triggers::{self, Trigger},
    },
    words,
};

/// One person's hourly cap on a service is that of this many threads.
const THREADS_PER_PERSON: i64 = 4;

/// Sends what is due: API threads here, and the others by whichever replica holds their source.
pub async fn pass(brain: &Brain) -> Result<()> {
    brain.sources.wake();
    Ok(posts::publish_due(&mut *brain.db.conn().await?).await?)
}

async fn source_of(tx: &mut Tx, thread: ThreadId) -> Result<String> {
    Ok(triggers::thread(tx, thread).await?.ok_or_else(|| not_found(thread))?.source)
}

pub async fn channel(tx: &mut Tx, thread: ThreadId) -> Result<Channel> {
    Ok(source::channel(&source_of(tx, thread).await?))
}

/// How many words a post's text may have there. None where there is no cap.
pub async fn word_cap(tx: &mut Tx, thread: ThreadId) -> Result<Option<usize>> {
    let source = source_of(tx, thread).await?;
    Ok(word_cap_in(&tx.policy, &source))
}

fn word_cap_in(policy: &Policy, source: &str) -> Option<usize> {
    let added = if source == API { 0 } else { source::ADDED_WORDS };
    (source::channel(source) == Channel::Chat).then(|| policy.word_cap().saturating_sub(added).max(1))
}

/// In a chat, what is over the word cap is cut. What is over the thread's hourly cap waits.
pub async fn post(tx: &mut Tx, post: NewPost<'_>) -> Result<()> {
    post_at(tx, post, None).await
}

pub fn write_up(policy: &Policy, text: &str) -> String {
    format!("{}\n\n{}", policy.attention.preface.trim(), mask(text.trim())).trim_start().into()
}

/// With `address` in place of that of the message that it answers.
pub async fn post_at(tx: &mut Tx, post: NewPost<'_>, address: Option<&str>) -> Result<()> {
    let (source, policy) = (source_of(tx, post.thread).await?, tx.policy.clone());
    let text = match word_cap_in(&policy, &source) {
        Some(cap) => words::fit(&mask(post.text.trim()), cap),
        None => write_up(&policy, post.text),
    };
    let (mut answered, mut requester) = (None, None);
    if source != API {
        let mut id = post.trigger;
        if let Some(ticket) = post.ticket {
            id = id.or(posts::last_heard(tx, ticket, post.thread).await?);
            requester = tx.ticket(ticket).await?.mandate.0.person;
        }
        answered = triggers::get_all(tx, id.as_slice()).await?.pop();
    }
    let speaker = answered.as_ref().filter(|trigger| trigger.person.is_some()).map(|trigger| &*trigger.account);
    let mention = speaker.or_else(|| policy.account_of(requester.as_deref()?, &source));
    let to = Addressee {
        reply_to: answered.as_ref().map(|trigger| trigger.id),
        address: address.or(answered.as_ref().and_then(|trigger| trigger.address.as_deref())),
        mention: mention.filter(|_| matches!(post.purpose, Purpose::Question | Purpose::Reminder)),
    };
    let (thread, key) = (post.thread, post.key);
    insert(tx, NewPost { text: &text, ..post }, to).await?;
    // A bot with a member's account may answer each post in a new thread.
    if let Some(account) = speaker {
        let per_hour = THREADS_PER_PERSON * i64::from(policy.attention.replies_per_hour.get());
        chats::cap_for(tx, thread, key, &format!("{source} {account}"), per_hour).await?;
    }
    Ok(())
}

async fn insert(tx: &mut Tx, post: NewPost<'_>, to: Addressee<'_>) -> Result<()> {
    let per_hour = tx.policy.attention.replies_per_hour.get().into();
    tx.hint(Hint::Outbox);
    Ok(posts::insert(tx, post, to, per_hour).await?)
}

/// Has the source show that a message was taken up, if it has an address to show that at.
pub async fn acknowledge(tx: &mut Tx, trigger: &Trigger) -> Result<()> {
    let Some(address) = &trigger.address else { return Ok(()) };
    let (key, id) = (&format!("{} receipt", trigger.revises.unwrap_or(trigger.id)), Some(trigger.id));
    let (thread, purpose) = (trigger.thread, Purpose::Receipt);
    let post = NewPost { thread, key, purpose, text: "", ticket: None, trigger: id, branch: None };
    insert(tx, post, Addressee { reply_to: id, address: Some(address), mention: None }).await
}

/// What code has to say of a ticket, once for each `key`.
pub async fn tell(tx: &mut Tx, ticket: &Ticket, purpose: Purpose, key: &str, text: &str) -> Result<()> {
    if ticket.is_unheard() {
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
