//! `hand workspaces`

use anyhow::{Result, bail};
use manyhands_protocol::message::WorkspaceId;
use serde_json::json;

use super::{printable, printable_json};
use crate::{
    daemon::control::{self, Request},
    home::Home,
    policy::Policy,
    workspace::{Record, cleanup},
};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Delete a workspace's files. If the ticket goes on, it starts again from what it last pushed
    Remove {
        /// Such as tkt_12
        ticket: String,
        /// Even if it holds unpushed work
        #[arg(long)]
        force: bool,
    },
}

pub async fn run(home: Home, args: Args) -> Result<()> {
    let policy = Policy::load(&home)?;
    // What cannot be examined may hold anything.
    let unpushed = async |id: WorkspaceId, record: &Record| match record.has_clone {
        true => cleanup::unpushed(&home, &policy, id, record)
            .await
            .unwrap_or_else(|error| Some(format!("unknown: {error:#}"))),
        false => None,
    };
    if let Some(Command::Remove { ticket, force }) = args.command {
        let (id, record) = Record::find(&home, &ticket)?;
        let work = unpushed(id, &record).await;
        if !force && let Some(work) = &work {
            bail!(
                "{ticket} holds unpushed work ({}). See it with `hand attach {ticket}`, or add --force",
                printable(work)
            );
        }
        control::command(&home, &Request::Discard { id, had_work: work.is_some() }).await?;
        eprintln!("Removed the files of {ticket}.");
        return Ok(());
    }

    let mut rows = Vec::new();
    for (id, record) in Record::all(&home).into_iter().filter(|(_, record)| record.has_clone) {
        let (work, path) = (unpushed(id, &record).await, home.workspace(id).join("clone"));
        if !args.json {
            let state =
                work.as_ref().map_or("nothing unpushed".into(), |work| format!("UNPUSHED ({})", printable(work)));
            say!("{}\t{}\t{}\t{state}", record.ticket_name(), record.repo, printable(&record.branch));
        }
        rows.push(json!({
            "id": id.to_string(), "ticket": record.ticket_name(), "repo": record.repo, "branch": record.branch,
            "pushed": record.pushed, "unpushed": work, "path": path,
        }));
    }
    if args.json {
        say!("{}", printable_json(&format!("{:#}", json!(rows))));
    } else if rows.is_empty() {
        eprintln!("No workspace has files on this machine.");
    }
    Ok(())
}
