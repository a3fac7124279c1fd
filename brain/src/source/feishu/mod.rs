//! Feishu and Lark, by webhooks or the long connection.

mod api;
mod connection;
mod history;
mod members;
mod message;
mod post;
mod webhook;

use std::{sync::Arc, time::Duration};

use api::Api;
use axum::http::HeaderMap;
use bytes::Bytes;
use connection::Connection;
use message::Message;
use serde_json::{Value, json};
use webhook::{Delivery, Secrets};

use super::{
    Built, Call, Channel, Completion, Fault, Hooked, Kind, Outgoing, Port, Settings, Source, catch_up,
    chat::{self, News},
    files,
};
use crate::{
    net::Dialer,
    states::Sender,
    store::triggers::{Receipt, Trigger},
};

pub const KIND: Kind = Kind { name: "feishu", channel: Channel::Chat, build };

struct Feishu {
    api: Api,
    /// With none, events come by the long connection.
    secrets: Secrets,
    /// The chats whose members are the team.
    team_chats: Vec<String>,
    dialer: Dialer,
    catch_up: Duration,
    reread: Duration,
}

fn build(settings: &Settings) -> Built {
    let (app_id, app_secret) = (settings.text("app_id"), settings.secret("app_secret")?);
    let secrets = Secrets { key: settings.secret("encrypt_key")?, token: settings.secret("verification_token")? };
    if app_id.is_none() && app_secret.is_none() && secrets.is_empty() {
        return Ok(None);
    }
    let (app_id, app_secret) = (settings.required("app_id", app_id)?, settings.required("app_secret", app_secret)?);
    let url = settings.url("api_url", "https://open.feishu.cn")?;
    Ok(Some(Arc::new(Feishu {
        api: Api::new(settings.client(&url)?, url, app_id, app_secret),
        secrets,
        team_chats: settings.list("team_chats"),
        dialer: settings.dialer()?,
        catch_up: settings.duration("catch_up", "1h")?,
        reread: settings.duration("reread", "1m")?,
    })))
}

impl Feishu {
    /// The body of an event, by either road.
    async fn take(&self, port: &Port, payload: &Value) -> Result<Option<Receipt>, Fault> {
        let event = &payload["event"];
        match payload["header"]["event_type"].as_str().unwrap_or_default() {
            "im.message.receive_v1" => self.receive(port, Message::from_event(event)).await,
            "im.message.recalled_v1" => {
                chat::receive(port, News::Deleted(message::text(&event["message_id"]).into())).await
            }
            kind if kind.starts_with("im.chat.member.") || kind == "im.chat.disbanded_v1" => {
                let is_the_teams = self.team_chats.iter().any(|chat| event["chat_id"] == **chat);
                if is_the_teams { members::forget(port).await.map(|()| None) } else { Ok(None) }
            }
            _ => Ok(None),
        }
    }

    async fn receive(&self, port: &Port, message: Message) -> Result<Option<Receipt>, Fault> {
        let own = [&*self.api.identity().await?.open_id, &self.api.app_id];
        let Some(mut news) = message.news(&own) else { return Ok(None) };
        if let News::Said(event) = &mut news
            && !self.team_chats.is_empty()
        {
            event.details.get_or_insert(json!([]));
        }
        chat::receive(port, news).await
    }

    async fn fetch(&self, port: &Port, trigger: &Trigger, details: Value) -> Result<Completion, Fault> {
        // Someone whom the Policy lists need not wait for a list that cannot be had.
        let is_unknown = trigger.sender == Sender::Human && port.marks(trigger).await?.person.is_none();
        let is_teammate = is_unknown && members::include(&self.api, port, &self.team_chats, &trigger.account).await?;
        let sender = if is_teammate { Sender::Teammate } else { trigger.sender };
        let attachments = files::fetch(&self.api, port, &Trigger { sender, ..trigger.clone() }, details).await?;
        Ok(Completion { sender: Some(sender), attachments, ..Completion::default() })
    }

    async fn read(&self, port: &Port, mut connection: Connection) -> Result<(), Fault> {
        while let Some((frame, payload)) = connection.next_event().await? {
            chat::settled(port, self.take(port, &payload).await)?;
            connection.acknowledge(frame).await?;
        }
        Ok(())
    }
}

impl Source for Feishu {
    fn check(&self) -> Call<'_, String> {
        Box::pin(async move {
            let name = &self.api.identity().await?.app_name;
            let road = match self.secrets.is_empty() {
                true => self.api.endpoint().await.map(|_| "the long connection")?,
                false => "webhooks",
            };
            let team = members::fetch(&self.api, &self.team_chats).await?;
            Ok(format!("{name}, by {road}, with {} people from `team_chats`", team.len()))
        })
    }

    fn webhook<'a>(&'a self, port: &'a Port, headers: &'a HeaderMap, body: &'a Bytes) -> Call<'a, Hooked> {
        Box::pin(async move {
            Ok(match self.secrets.open(headers, body) {
                Err(why) => Hooked::Unsigned(why.into()),
                Ok(Delivery::Challenge(challenge)) => Hooked::Answered(json!({"challenge": challenge})),
                // Feishu takes any status but 200 for a failure.
                Ok(Delivery::Event(payload)) => {
                    Hooked::Answered(self.take(port, &payload).await?.map_or(json!({}), |receipt| json!(receipt)))
                }
            })
        })
    }

    fn listen<'a>(&'a self, port: &'a Port) -> Call<'a, ()> {
        Box::pin(async move {
            self.api.identity().await?;
            let connection = match self.secrets.is_empty() {
                true => Some(Connection::open(&self.api, &self.dialer).await?),
                false => None,
            };
            port.listening().await;
            let reading = async {
                let Some(connection) = connection else { return std::future::pending().await };
                self.read(port, connection).await
            };
            let pass = || catch_up::advance(port, catch_up::RECENT, |since| self.read_history(port, since));
            tokio::select! {
                ended = reading => ended,
                never = catch_up::run(port, self.catch_up, pass) => match never {},
                never = self.watch_for_edits(port) => match never {},
            }
        })
    }

    fn complete<'a>(&'a self, port: &'a Port, trigger: &'a Trigger, details: Value) -> Call<'a, Completion> {
        Box::pin(self.fetch(port, trigger, details))
    }

    fn acknowledge<'a>(&'a self, _: &'a Port, post: &'a Outgoing) -> Call<'a, ()> {
        Box::pin(post::react(&self.api, post))
    }

    fn send<'a>(&'a self, port: &'a Port, post: &'a Outgoing) -> Call<'a, String> {
        Box::pin(post::send(&self.api, port, post))
    }

    fn find<'a>(&'a self, _: &'a Port, post: &'a Outgoing) -> Call<'a, Option<String>> {
        Box::pin(post::find(&self.api, post))
    }

    fn thread_opened(&self, post: &Outgoing, outside_id: &str) -> Option<String> {
        chat::thread_opened(post, outside_id)
    }
}
