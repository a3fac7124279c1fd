//! The members of the team's chats, kept in the database so that any replica can void the list.

use std::collections::BTreeSet;

use chrono::{TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::{api::Api, message::text};
use crate::{
    source::{Fault, Port, catch_up::Patience},
    store::Time,
};

const LIST: &str = "members";
const CHANGED: &str = "members changed";
/// How long a change goes unnoticed if its event is lost.
const LIFE: TimeDelta = TimeDelta::minutes(5);

#[derive(Serialize, Deserialize)]
struct List {
    chats: Vec<String>,
    /// The last change that had been told of when it was asked for.
    after: Option<Time>,
    asked_at: Time,
    accounts: BTreeSet<String>,
}

pub async fn forget(port: &Port) -> Result<(), Fault> {
    Ok(port.set_cursor(CHANGED, &Utc::now()).await?)
}

pub async fn include(api: &Api, port: &Port, chats: &[String], account: &str) -> Result<bool, Fault> {
    let (after, now) = (port.cursor(CHANGED).await?, Utc::now());
    let is_current = |list: &List| list.chats == chats && list.after == after && now - list.asked_at < LIFE;
    if let Some(list) = port.cursor(LIST).await?.filter(is_current) {
        return Ok(list.accounts.contains(account));
    }
    let list = List { chats: chats.into(), after, asked_at: now, accounts: fetch(api, chats).await? };
    port.set_cursor(LIST, &list).await?;
    Ok(list.accounts.contains(account))
}

pub async fn fetch(api: &Api, chats: &[String]) -> Result<BTreeSet<String>, Fault> {
    let mut accounts = BTreeSet::new();
    for chat in chats {
        let path = ["im", "v1", "chats", chat, "members"];
        let members = api.list(&path, &[("member_id_type", "open_id")], Patience::GivesWay).await;
        // Once that is mended, the messages that waited go on.
        let members =
            members.map_err(|fault| Fault::Passing(format!("the members of {chat} cannot be listed: {fault}")));
        accounts.extend(members?.iter().map(|member| text(&member["member_id"]).to_owned()));
    }
    Ok(accounts)
}
