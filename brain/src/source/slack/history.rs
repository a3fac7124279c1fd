//! Finds in Slack's history what was said while no event could arrive.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use serde::Deserialize;

use super::{
    api::Api,
    message::{Message, time},
};
use crate::{
    source::{
        Fault, Port,
        catch_up::{self, Patience::Waits},
        chat::{self, Place},
    },
    store::Time,
};

/// A reply shows only on its thread's first message, which is looked for this far back.
const LOOK_BACK: TimeDelta = TimeDelta::days(3);

#[derive(Deserialize)]
struct Conversation {
    id: String,
    #[serde(default)]
    is_im: bool,
}

pub async fn read(api: &Api, port: &Port, own: &str, since: Time) -> Result<(), Fault> {
    let followed = catch_up::followed(port).await?;
    let kinds = [("types", "public_channel,private_channel,mpim,im"), ("exclude_archived", "true")];
    for Conversation { id, is_im } in api.list("users.conversations", &kinds, "channels", Waits).await? {
        let oldest = (since - LOOK_BACK).timestamp().to_string();
        let mut messages: Vec<Message> =
            api.list("conversations.history", &[("channel", &id), ("oldest", &oldest)], "messages", Waits).await?;

        let places = followed.iter().map(|thread| Place::of(&thread.key)).filter(|place| place.room == id);
        let mut roots: BTreeSet<String> = places.filter_map(|place| place.root.map(Into::into)).collect();
        let has_news = |message: &&Message| message.latest_reply.as_deref().and_then(time) >= Some(since);
        roots.extend(messages.iter().filter(has_news).map(|message| message.ts.clone()));
        for root in &roots {
            let thread = [("channel", &*id), ("ts", root)];
            messages.extend(api.list("conversations.replies", &thread, "messages", Waits).await?);
        }

        messages.retain(|message| message.time() >= Some(since));
        messages.sort_by_key(|message| time(&message.ts));
        for message in messages {
            let message = Message { channel: id.clone(), channel_type: is_im.then(|| "im".into()), ..message };
            if let Some(news) = message.news(own) {
                chat::settled(port, chat::receive(port, news).await)?;
            }
        }
    }
    Ok(())
}
