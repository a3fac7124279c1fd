//! `brain machines`, `spaces`, `pause` and `resume`.

use clap::{ArgGroup, Subcommand};
use manyhands_protocol::key::Fingerprint;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    client::{Client, Options},
    layout::{items, plain, table},
};

#[derive(Subcommand)]
pub enum Machines {
    /// Let a machine work. Compare the fingerprint with the one that its owner sees
    #[command(group(ArgGroup::new("use").required(true)))]
    Approve {
        /// As `hand join` printed it, whole
        fingerprint: Fingerprint,
        /// It takes anybody's tickets
        #[arg(long, group = "use")]
        shared: bool,
        /// It takes only this person's tickets
        #[arg(long, group = "use", value_name = "PERSON")]
        owner: Option<String>,
    },
    /// Shut a key out for good: its connection closes and its tickets end
    Revoke { fingerprint: Fingerprint },
}

pub async fn machines(action: Option<Machines>, options: Options) -> anyhow::Result<()> {
    let client = Client::connect(options)?;
    let (path, body) = match action {
        None => {
            client.show(&client.get("machines").await?, machine_table);
            return Ok(());
        }
        Some(Machines::Approve { fingerprint, shared, owner }) => {
            ("machines/approve", json!({"fingerprint": fingerprint.to_string(), "shared": shared, "owner": owner}))
        }
        Some(Machines::Revoke { fingerprint }) => ("machines/revoke", json!({"fingerprint": fingerprint.to_string()})),
    };
    client.show(&client.call(Method::POST, path, Some(body)).await?, |machine| {
        format!("{} ({}) is {}.", plain(&machine["id"]), plain(&machine["name"]), plain(&machine["state"]))
    });
    Ok(())
}

fn machine_table(answer: &Value) -> String {
    let mut notes = String::new();
    let mut rows = answer["machines"].clone();
    for (machine, row) in items(&answer["machines"]).iter().zip(rows.as_array_mut().into_iter().flatten()) {
        if machine["state"] == "approved" {
            let state = if machine["online"] == true { "online" } else { "offline" };
            row["state"] = format!("{state}{}", if machine["confined"] == false { ", UNCONFINED" } else { "" }).into();
            row["owner"] = machine["owner"].as_str().unwrap_or("(shared)").into();
        }
        if let Some(why) = machine["unavailable"].as_str() {
            notes += &format!("\n{} takes no work: {why}", plain(&machine["id"]));
        }
    }
    let columns = [
        ("ID", "/id"),
        ("NAME", "/name"),
        ("STATE", "/state"),
        ("OWNER", "/owner"),
        ("FINGERPRINT", "/fingerprint"),
        ("REPOS", "/repos"),
    ];
    table(&rows, &columns, "No machines. Run `hand join URL` on one.") + &notes
}

#[derive(Subcommand)]
pub enum Spaces {
    /// Make a space. It may use no repository until its Policy lists one
    Create { name: String },
}

pub async fn spaces(action: Option<Spaces>, options: Options) -> anyhow::Result<()> {
    let client = Client::connect(options)?;
    match action {
        None => client.show(&client.get("spaces").await?, |answer| {
            table(&answer["spaces"], &[("NAME", "/name"), ("POLICY VERSION", "/policy_version")], "")
        }),
        Some(Spaces::Create { name }) => {
            client.show(&client.call(Method::POST, "spaces", Some(json!({"name": name}))).await?, |space| {
                format!(
                    "Made the space. List its repositories in its Policy: brain policy show --space {}",
                    plain(&space["name"])
                )
            });
        }
    }
    Ok(())
}

pub async fn pause(paused: bool, options: Options) -> anyhow::Result<()> {
    let client = Client::connect(options)?;
    let said = if paused {
        "Paused: no model is called until `brain resume`. Messages are kept, and commands finish."
    } else {
        "Resumed."
    };
    client.show(&client.call(Method::PUT, "pause", Some(json!({"paused": paused}))).await?, |_| said.into());
    Ok(())
}
