//! Follows the mailbox, and puts each new mail in its chain's thread.

use chrono::{TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Mail,
    imap::{Fetched, Imap, Mailbox},
    letter::Letter,
};
use crate::{
    source::{Event, Fault, Port, attachment::Attachment},
    store::Time,
};

#[derive(Serialize, Deserialize)]
struct Position {
    validity: u32,
    next: u32,
    /// What came before the source was set up is not for the agent.
    began: Time,
    /// Mail below this number was there when the server numbered the mailbox anew.
    renumbered_below: u32,
}

pub fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

/// The chain's first correspondent comes first, for a rule's scope.
pub fn thread_key(correspondent: &str, first_id: &str) -> String {
    format!("{correspondent}/{}", &digest(first_id)[..12])
}

fn chain_cursor(message_id: &str) -> String {
    format!("chain {}", digest(message_id))
}

/// Some mail programs name only the message that they answer, so every message's thread is kept.
pub async fn remember(port: &Port, message_id: &str, thread: &str) -> Result<(), Fault> {
    if port.cursor::<String>(&chain_cursor(message_id)).await?.is_none() {
        port.set_cursor(&chain_cursor(message_id), &thread).await?;
    }
    Ok(())
}

async fn known_thread(port: &Port, references: &[String]) -> Result<Option<String>, Fault> {
    for id in references.iter().rev() {
        if let Some(thread) = port.cursor(&chain_cursor(id)).await? {
            return Ok(Some(thread));
        }
    }
    Ok(None)
}

impl Mail {
    pub(super) async fn watch_inbox(&self, port: &Port) -> Result<(), Fault> {
        let mut imap = Imap::open(&self.dialer, &self.imap).await?;
        let Mailbox { validity, next } = imap.examine(&self.mailbox).await?;
        let cursor = format!("{} of {}", self.mailbox, self.imap.user);
        let mut at = match port.cursor::<Position>(&cursor).await? {
            None => Position { validity, next, began: Utc::now(), renumbered_below: 0 },
            Some(at) if at.validity == validity => at,
            // Mail that is read again is stored once.
            Some(Position { began, .. }) => {
                let day = (began - TimeDelta::days(1)).format("%d-%b-%Y");
                let first = imap.search(&format!("SINCE {day}")).await?.first().copied();
                Position { validity, next: first.unwrap_or(next), began, renumbered_below: next }
            }
        };
        port.set_cursor(&cursor, &at).await?;
        loop {
            for uid in imap.uids_from(at.next).await? {
                let is_old = |arrived: Time| uid < at.renumbered_below && arrived.timestamp() < at.began.timestamp();
                if let Some(fetched) = imap.fetch(uid).await?.filter(|fetched| !fetched.arrived.is_some_and(is_old)) {
                    self.take(port, fetched).await?;
                }
                at.next = uid.saturating_add(1);
                port.set_cursor(&cursor, &at).await?;
            }
            port.listening().await;
            imap.wait(self.poll).await?;
        }
    }

    async fn take(&self, port: &Port, fetched: Fetched) -> Result<(), Fault> {
        let identity = self.identity.clone();
        // A mail that makes the parser panic must not stand in the way of those behind it.
        let read = tokio::task::spawn_blocking(move || Letter::read(&fetched.bytes, &identity)).await;
        let Ok(Some(mut letter)) = read else { return Ok(()) };

        let known = known_thread(port, &letter.references).await?;
        let first_id = letter.references.first().or(letter.id.as_ref()).unwrap_or(&letter.key);
        let thread = known.clone().unwrap_or_else(|| thread_key(&letter.from, first_id));
        for id in letter.id.iter().chain([first_id]).filter(|_| letter.is_vouched_for) {
            remember(port, id, &thread).await?;
        }
        if known.is_none() && !letter.history.is_empty() {
            let history = std::mem::take(&mut letter.history);
            letter.attachments.push(Attachment { name: "the quoted history".into(), content: Ok(history.into()) });
        }
        let (account, sender, address) = (letter.account(), letter.sender(), letter.return_address());
        // A reply is its words alone, so that `stop` is a command.
        let text = if known.is_some() { letter.words } else { format!("{}\n\n{}", letter.subject, letter.words) };
        let event = Event {
            sender,
            addressed: letter.is_to_us,
            address,
            attachments: if letter.is_vouched_for { letter.attachments } else { Vec::new() },
            ..Event::message(letter.key, thread, account, text)
        };
        port.receive(event).await?;
        Ok(())
    }
}
