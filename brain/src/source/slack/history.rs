//! Finds in Slack's history what was said, edited and deleted while no event could arrive.

use std::{
    collections::{BTreeSet, HashSet},
    convert::Infallible,
    sync::Mutex,
    time::Duration,
};

use chrono::{TimeDelta, Utc};
use serde::Deserialize;

use super::{
    api::{Api, Listing},
    message::{Message, time},
};
use crate::{
    source::{
        Fault, Port,
        catch_up::{self, Patience::Waits},
        chat::{self, News, Place},
    },
    store::{
        Time,
        chats::{self, Followed},
    },
};

/// A reply shows only on its thread's first message, which every pass looks for this far back.
const LOOK_BACK: TimeDelta = TimeDelta::days(3);
/// That takes a call for every 200 messages, so it is done this far back only on connecting, and daily.
const LONG_LOOK_BACK: TimeDelta = TimeDelta::days(90);
const OLD_THREADS: &str = "caught up in old threads";

#[derive(Deserialize)]
struct Conversation {
    id: String,
    #[serde(default)]
    is_im: bool,
}

#[derive(Clone, Copy)]
pub struct History<'a> {
    pub api: &'a Api,
    pub port: &'a Port,
    /// The agent's user.
    pub own: &'a str,
}

impl History<'_> {
    pub async fn catch_up(self, every: Duration) -> Infallible {
        let long_look_due = Mutex::new(Utc::now());
        catch_up::run(self.port, every, || self.pass(&long_look_due)).await
    }

    async fn pass(self, long_look_due: &Mutex<Time>) -> Result<(), Fault> {
        let followed = catch_up::followed(self.port).await?;
        let recent =
            catch_up::advance(self.port, catch_up::RECENT, |since| self.read(since, LOOK_BACK, &followed)).await;
        if matches!(recent, Err(Fault::Passing(_))) || Utc::now() < *long_look_due.lock().expect("not poisoned") {
            return recent;
        }
        catch_up::advance(self.port, OLD_THREADS, |since| self.read(since, LONG_LOOK_BACK, &[])).await?;
        *long_look_due.lock().expect("not poisoned") = Utc::now() + TimeDelta::days(1);
        recent
    }

    async fn read(self, since: Time, look_back: TimeDelta, followed: &[Followed]) -> Result<(), Fault> {
        let kinds = [("types", "public_channel,private_channel,mpim,im"), ("exclude_archived", "true")];
        let rooms: Listing<Conversation> = self.api.list("users.conversations", &kinds, "channels", Waits).await?;
        let mut outcome = Ok(());
        for room in &rooms.items {
            let places = followed.iter().map(|thread| Place::of(&thread.key)).filter(|place| place.room == room.id);
            let roots = places.filter_map(|place| place.root.map(String::from)).collect();
            catch_up::go_on(&room.id, self.read_room(room, roots, since, look_back).await, &mut outcome)?;
        }
        outcome
    }

    async fn read_room(
        self,
        room: &Conversation,
        mut roots: BTreeSet<String>,
        since: Time,
        look_back: TimeDelta,
    ) -> Result<(), Fault> {
        let oldest = (since - look_back).timestamp().to_string();
        let span = [("channel", &*room.id), ("oldest", &oldest)];
        let mut messages: Vec<Message> = self.api.list("conversations.history", &span, "messages", Waits).await?.items;
        let has_news = |message: &&Message| message.latest_reply.as_deref().and_then(time) >= Some(since);
        roots.extend(messages.iter().filter(has_news).map(|message| message.ts.clone()));
        for root in &roots {
            messages.extend(self.read_thread(&room.id, root).await?);
        }

        messages.retain(|message| message.time() >= Some(since));
        messages.sort_by_key(|message| time(&message.ts));
        for message in messages {
            let message =
                Message { channel: room.id.clone(), channel_type: room.is_im.then(|| "im".into()), ..message };
            if let Some(news) = message.news(self.own) {
                self.receive(news).await?;
            }
        }
        Ok(())
    }

    /// The history tells of no deletion, so what we hold of a thread and Slack no longer does has been deleted.
    async fn read_thread(self, room: &str, root: &str) -> Result<Vec<Message>, Fault> {
        let key = |ts: &str| format!("{room}/{ts}");
        let held = chats::standing(&mut *self.port.brain.db.conn().await?, self.port.name(), &key(root)).await?;
        let thread = [("channel", room), ("ts", root)];
        let Listing::<Message> { items, is_whole } =
            self.api.list("conversations.replies", &thread, "messages", Waits).await?;
        if is_whole {
            let present: HashSet<_> = items.iter().filter(|it| !it.is_tombstone()).map(|it| key(&it.ts)).collect();
            for key in held {
                if !present.contains(&key) {
                    self.receive(News::Deleted(key)).await?;
                }
            }
        }
        Ok(items)
    }

    async fn receive(self, news: News) -> Result<(), Fault> {
        chat::settled(self.port, chat::receive(self.port, news).await)
    }
}
