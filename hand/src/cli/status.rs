//! `hand status`

use anyhow::Result;
use manyhands_protocol::message::WorkspaceId;
use serde_json::json;

use super::{printable, printable_json};
use crate::{
    daemon::control,
    git::without_credentials,
    home::Home,
    link::{self, Enrollment},
    policy::Policy,
    workspace::Record,
};

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(home: Home, args: Args) -> Result<()> {
    let brain = Enrollment::load(&home)?.map(|enrollment| enrollment.url);
    let fingerprint = link::key(&home).ok().map(|key| key.public().fingerprint().to_string());
    let live = control::status(&home).await?;
    let (policy, policy_error) = match Policy::load(&home) {
        Ok(policy) => (policy, None),
        Err(error) => (Policy::default(), Some(format!("{error:#}"))),
    };
    let repos: Vec<_> =
        live.as_ref().map_or_else(|| policy.repos.keys().cloned().collect(), |it| it.offer.repos.clone());
    let mut records = Record::all(&home);
    records.retain(|(_, record)| record.has_clone);
    let is_active = |id: &WorkspaceId| live.as_ref().is_some_and(|live| live.active.contains(id));

    if args.json {
        let workspaces = records.iter().map(|(id, record)| {
            json!({
                "id": id.to_string(), "ticket": record.ticket_name(), "repo": record.repo, "branch": record.branch,
                "pushed": record.pushed, "active": is_active(id), "awaiting_approval": record.awaiting,
            })
        });
        let status = json!({
            "home": home.path(), "brain": brain, "fingerprint": fingerprint, "running": live.is_some(),
            "pid": live.as_ref().map(|live| live.pid),
            "link": live.as_ref().map(|live| &live.link),
            "confined": live.as_ref().map_or(policy.sandbox, |live| live.offer.confined),
            "unavailable": live.as_ref().and_then(|live| live.offer.unavailable.as_ref()),
            "policy_error": policy_error, "repos": repos, "workspaces": workspaces.collect::<Vec<_>>(),
        });
        say!("{}", printable_json(&format!("{status:#}")));
        return Ok(());
    }

    let row = |label: &str, text: &str| say!("{label:<12} {text}");
    row("Brain", brain.as_deref().unwrap_or("none. Run `hand join URL`"));
    if let Some(fingerprint) = &fingerprint {
        row("Fingerprint", fingerprint);
    }
    match &live {
        None => row("Daemon", "not running. Start it with `hand run`"),
        Some(live) => {
            row("Daemon", &format!("running as process {}", live.pid));
            row("Link", &printable(&live.link.to_string()));
            row("Sandbox", if live.offer.confined { "on" } else { "OFF: commands run with all your rights" });
            if let Some(why) = &live.offer.unavailable {
                row("Unavailable", &printable(why));
            }
        }
    }
    row("Policy", &home.policy().display().to_string());
    if let Some(error) = &policy_error {
        row("", &format!("BROKEN (a running daemon keeps the last good one): {error}"));
    }
    if repos.is_empty() {
        row("Repository", "none. Run `hand repo add PATH`");
    }
    for name in &repos {
        let source = policy.repos.get(name).map(|repo| without_credentials(&repo.source));
        row("Repository", &format!("{name}  {}", source.unwrap_or_default()));
    }
    for (id, record) in &records {
        let state = if is_active(id) { "active" } else { "resting" };
        row("Workspace", &format!("{}  {}  {}  {state}", record.ticket_name(), record.repo, printable(&record.branch)));
        if record.awaiting.is_some() {
            row("", &format!("changes CI configuration, and waits for `hand approve {}`", record.ticket_name()));
        }
    }
    Ok(())
}
