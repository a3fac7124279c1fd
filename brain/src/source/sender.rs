//! Empties the outbox into a source: each thread's posts in order, and none twice.

use std::{convert::Infallible, time::Duration};

use super::{Fault, Part, Port, fault::guarded, lease::work_off};
pub use crate::store::posts::Outgoing;
use crate::{
    error::Result,
    states::Purpose,
    store::{chats, posts},
};

const DEADLINE: Duration = Duration::from_secs(60);
/// How long after it was due a post is given up. Rate limits are waited out beyond this.
const PATIENCE: Duration = Duration::from_secs(24 * 3600);
/// A reaction is not worth holding up the answer behind it.
const RECEIPT_ATTEMPTS: i32 = 3;

impl Outgoing {
    /// The page of the ticket that it is about.
    pub fn link(&self, port: &Port) -> Option<String> {
        self.ticket.map(|ticket| format!("{}/tickets/{ticket}", port.brain.url.to_string().trim_end_matches('/')))
    }
}

pub(super) async fn run(port: Port) -> Infallible {
    let due = |port: Port| async move {
        let due = posts::due(&mut *port.brain.db.conn().await?, port.name()).await?;
        Ok(due.into_iter().map(|post| (post.thread, post)).collect())
    };
    work_off(&port, &port.configured.has_posts, due, deliver).await
}

async fn deliver(port: Port, post: Outgoing) -> Result<()> {
    let (db, began) = (&port.brain.db, std::time::Instant::now());
    // The attempt is on record before it is made, so that whoever comes next looks for the post first.
    if !posts::begin_attempt(&mut *db.conn().await?, &post, port.name(), port.brain.id).await? {
        return Err(crate::error::Error::Interrupted);
    }
    let sent = port.brain.life.tenure.during(began, guarded(DEADLINE, Box::pin(attempt(&port, &post)))).await;
    let sent = sent.ok_or(crate::error::Error::Interrupted)?;
    if !matches!(sent, Err(Fault::Final(_))) {
        port.report(Part::Sending, sent.as_ref().err()).await;
    }
    let mut conn = db.conn().await?;
    match sent {
        Ok(outside_id) => {
            // Whoever hears of a ticket can answer there.
            let opened = outside_id.as_deref().and_then(|id| port.source().thread_opened(&post, id));
            if let Some((key, ticket)) = opened.zip(post.ticket) {
                chats::subscribe_beside(&mut conn, ticket, post.thread, &key).await?;
            }
            posts::mark_sent(&mut conn, post.id, outside_id.as_deref()).await?;
        }
        Err(fault) if is_hopeless(&post, &fault) => {
            tracing::warn!("a post to {} in {} has failed: {}", post.thread, port.name(), fault.line());
            drop(conn);
            if let Some(ticket) = post.ticket.filter(|_| post.purpose == Purpose::PullRequest) {
                crate::ticket::pull::refused(&port.brain, ticket, &fault.line()).await?;
            }
            posts::mark_failed(&mut *db.conn().await?, post.id, &fault.line()).await?;
        }
        Err(fault) => {
            posts::postpone(&mut conn, post.id, &fault.line(), fault.pause(post.attempts + 1).as_secs_f64()).await?;
        }
    }
    if post.purpose == Purpose::PullRequest {
        // A result in another source may have waited for it.
        port.brain.hints.raise(crate::hints::Hint::Outbox);
    }
    Ok(())
}

async fn attempt(port: &Port, post: &Outgoing) -> Result<Option<String>, Fault> {
    let source = port.source();
    if post.purpose == Purpose::Receipt {
        return source.acknowledge(port, post).await.map(|()| None);
    }
    if post.attempts > 0
        && let Some(found) = source.find(port, post).await?
    {
        return Ok(Some(found));
    }
    source.send(port, post).await.map(Some)
}

fn is_hopeless(post: &Outgoing, fault: &Fault) -> bool {
    match fault {
        Fault::Wait(_) => false,
        Fault::Passing(_) if post.purpose == Purpose::Receipt => post.attempts + 1 >= RECEIPT_ATTEMPTS,
        // After the brain's own long absence, one failure is too few to go by.
        Fault::Passing(_) => post.overdue_s > PATIENCE.as_secs_f64() && post.attempts >= 10,
        Fault::Final(_) => true,
    }
}
