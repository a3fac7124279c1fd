//! `brain memory` and `brain schedules`.

use clap::Subcommand;
use reqwest::Method;
use serde_json::json;

use super::{
    client::{Client, Options},
    layout::{plain, table},
};
use crate::ids::{MemoryId, ScheduleId};

#[derive(Subcommand)]
pub enum Memory {
    /// Keep a preference of your own, or a fact of the team
    Add {
        text: String,
        /// It holds for everybody
        #[arg(long)]
        team: bool,
        /// It holds in this repository only
        #[arg(long, value_name = "NAME")]
        repo: Option<String>,
    },
    /// Replace a memory's text
    Edit { id: MemoryId, text: String },
    /// Delete a memory
    Delete { id: MemoryId },
}

pub async fn memory(action: Option<Memory>, options: Options) -> anyhow::Result<()> {
    let client = Client::connect(options)?;
    let (done, method, path, body) = match action {
        None => {
            let columns = [("ID", "/id"), ("PERSON", "/person"), ("REPO", "/repo"), ("TEXT", "/text")];
            client.show(&client.get("memories").await?, |answer| {
                table(&answer["memories"], &columns, "Nothing is remembered.")
            });
            return Ok(());
        }
        Some(Memory::Add { text, team, repo }) => {
            ("Kept", Method::POST, "memories".into(), Some(json!({"text": text, "team": team, "repo": repo})))
        }
        Some(Memory::Edit { id, text }) => {
            ("Changed", Method::PUT, format!("memories/{id}"), Some(json!({"text": text})))
        }
        Some(Memory::Delete { id }) => ("Deleted", Method::DELETE, format!("memories/{id}"), None),
    };
    client.show(&client.call(method, &path, body).await?, |answer| format!("{done} {}.", plain(&answer["id"])));
    Ok(())
}

#[derive(Subcommand)]
pub enum Schedules {
    /// End a schedule
    Cancel { id: ScheduleId },
}

pub async fn schedules(action: Option<Schedules>, options: Options) -> anyhow::Result<()> {
    let client = Client::connect(options)?;
    match action {
        None => client.show(&client.get("schedules").await?, |answer| {
            let columns = [
                ("ID", "/id"),
                ("PERSON", "/person"),
                ("CRON", "/cron"),
                ("ZONE", "/zone"),
                ("NEXT", "/next_at"),
                ("TEXT", "/text"),
            ];
            table(&answer["schedules"], &columns, "No schedules. Ask for one in words, with `brain ask`.")
        }),
        Some(Schedules::Cancel { id }) => {
            client.show(&client.call(Method::DELETE, &format!("schedules/{id}"), None).await?, |_| {
                format!("Cancelled {id}.")
            });
        }
    }
    Ok(())
}
