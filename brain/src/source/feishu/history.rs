//! Finds in Feishu's history what no event has told: what was missed, and edits, for which it has no event.

use std::{collections::BTreeSet, convert::Infallible};

use chrono::{TimeDelta, Utc};

use super::{
    Feishu,
    api::{Api, code, is_about},
    message::{Message, text},
};
use crate::{
    source::{
        Fault, Port,
        catch_up::{self, Patience, Patience::Waits},
        chat::{Place, settled},
    },
    store::{Time, chats},
};

/// A thread is read for edits for this long after its last message.
const EDITABLE_S: f64 = 3600.0;

fn is_out_of_reach(fault: &Fault) -> bool {
    is_about(fault, &code::GONE) || is_about(fault, &code::NO_CHAT)
}

async fn list(api: &Api, query: &[(&str, &str)], patience: Patience) -> Result<Vec<Message>, Fault> {
    match api.list(&["im", "v1", "messages"], query, patience).await {
        Err(fault) if is_out_of_reach(&fault) => Ok(Vec::new()),
        items => Ok(items?.iter().map(Message::from_history).collect()),
    }
}

/// Replies within threads may not be among them.
pub async fn of_chat(api: &Api, chat: &str, since: Time, patience: Patience) -> Result<Vec<Message>, Fault> {
    let start = since.timestamp().to_string();
    list(api, &[("container_id_type", "chat"), ("container_id", chat), ("start_time", &start)], patience).await
}

/// A message, and all that are in a thread with it.
pub async fn around(api: &Api, id: &str, patience: Patience) -> Result<Vec<Message>, Fault> {
    let message = match api.message(id, patience).await {
        Err(fault) if is_out_of_reach(&fault) => return Ok(Vec::new()),
        message => message?,
    };
    let mut all = Vec::new();
    if !message.thread.is_empty() {
        all = list(api, &[("container_id_type", "thread"), ("container_id", &message.thread)], patience).await?;
    }
    all.push(message);
    Ok(all)
}

impl Feishu {
    pub(super) async fn read_history(&self, port: &Port, since: Time) -> Result<(), Fault> {
        let followed = catch_up::followed(port).await?;
        // A bot may list groups only, so direct chats are those that have been heard from.
        let mut rooms = BTreeSet::from_iter(chats::rooms(&mut *port.brain.db.conn().await?, port.name()).await?);
        let groups = self.api.list(&["im", "v1", "chats"], &[], Waits).await?;
        rooms.extend(groups.iter().map(|group| text(&group["chat_id"]).to_owned()));
        let mut outcome = Ok(());
        for chat in &rooms {
            let places = followed.iter().map(|thread| Place::of(&thread.key)).filter(|place| place.room == chat);
            let roots = places.filter_map(|place| place.root.map(String::from)).collect();
            catch_up::go_on(chat, self.read_chat(port, chat, roots, since).await, &mut outcome)?;
        }
        outcome
    }

    async fn read_chat(&self, port: &Port, chat: &str, mut roots: BTreeSet<String>, since: Time) -> Result<(), Fault> {
        let mut messages = of_chat(&self.api, chat, since, Waits).await?;
        let mut threads = BTreeSet::from([""]);
        roots.extend(messages.iter().filter(|message| threads.insert(&message.thread)).map(|it| it.id.clone()));
        for root in &roots {
            messages.extend(around(&self.api, root, Waits).await?);
        }
        messages.retain(|message| message.is_deleted || message.time() >= Some(since));
        if messages.is_empty() {
            return Ok(());
        }
        let about = self.api.read(&["im", "v1", "chats", chat], &[], Waits).await?;
        messages.sort_by_key(|message| message.created);
        for mut message in messages {
            message.is_direct = about["data"]["chat_mode"] == "p2p";
            settled(port, self.receive(port, message).await)?;
        }
        Ok(())
    }

    pub(super) async fn watch_for_edits(&self, port: &Port) -> Infallible {
        loop {
            tokio::time::sleep(self.reread).await;
            // Catching up reads the same threads, and shows a fault that lasts.
            if let Err(fault) = self.reread_threads(port).await {
                tracing::debug!("Feishu's threads were not read for edits: {}", fault.line());
            }
        }
    }

    async fn reread_threads(&self, port: &Port) -> Result<(), Fault> {
        let since = Utc::now() - TimeDelta::seconds(EDITABLE_S as i64);
        for thread in catch_up::followed(port).await? {
            let is_live = thread.has_open_ticket && thread.quiet_s.is_some_and(|quiet| quiet < EDITABLE_S);
            let Some(root) = Place::of(&thread.key).root.filter(|_| is_live) else { continue };
            for message in around(&self.api, root, Waits).await? {
                if message.time() > message.created.max(Some(since)) && port.seen(&message.id).await?.is_some() {
                    self.receive(port, message).await?;
                }
            }
        }
        Ok(())
    }
}
