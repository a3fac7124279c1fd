//! `hand approve`

use std::fs;

use anyhow::{Context, Result};

use crate::{
    daemon::control::{self, Request},
    delivery::approval,
    home::Home,
    workspace::Record,
};

#[derive(clap::Args)]
pub struct Args {
    /// Such as tkt_12
    ticket: String,
    /// The commit to approve. Without it, the change is only shown
    commit: Option<String>,
}

pub async fn run(home: Home, args: Args) -> Result<()> {
    let (id, record) = Record::find(&home, &args.ticket)?;
    let waiting =
        record.awaiting.as_ref().with_context(|| format!("nothing of {} waits for approval", record.ticket_name()))?;
    let Some(commit) = args.commit else {
        let file = approval::diff_file(&home.workspace(id));
        let diff = fs::read(&file).with_context(|| format!("cannot read the change in {}", file.display()))?;
        say!("{}", super::printable(&String::from_utf8_lossy(&diff)));
        eprintln!("\nCI will run this with the repository's secrets. To let it be pushed, once:");
        eprintln!("  hand approve {} {waiting}", args.ticket);
        return Ok(());
    };
    control::command(&home, &Request::Approve(id, commit.trim().to_ascii_lowercase())).await?;
    eprintln!("Approved. The Worker is told to deliver again.");
    Ok(())
}
