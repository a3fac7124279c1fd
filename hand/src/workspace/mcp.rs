//! Passes a use of an MCP server to the workspace's runner, which is the client.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use manyhands_protocol::action::{Content, Mcp, Outcome};
use tokio::time::timeout;

use super::Lease;
use crate::sandbox::channel::{Reply, Request};

/// The runner keeps the deadlines, and the daemon does not rely on that.
const GRACE: Duration = Duration::from_secs(10);

pub async fn use_server(lease: &Lease, call: Mcp) -> Result<Outcome> {
    let (policy, record) = (lease.daemon.policy(), lease.record()?);
    let listing =
        policy.mcp_briefing(&record.repo).unwrap_or("This machine has no MCP server for this repository.".into());
    let Some(wanted) = call.server.as_deref().or(call.tool.as_ref().map(|_| "")) else {
        return Ok(Outcome::Content(Content { text: listing, images: Vec::new() }));
    };
    let found = policy.mcp_servers(&record.repo).find(|(name, _)| name.eq_ignore_ascii_case(wanted));
    let (name, server) = found.with_context(|| format!("`server` names no server. {listing}"))?;

    let sandbox = lease.sandbox().await?;
    let refusals = sandbox.watch_network();
    let request = Request::Mcp { name: name.clone(), server: server.clone().into(), call };
    match timeout(server.deadline() * 2 + GRACE, sandbox.ask(request)).await {
        Ok(Ok(Some(Reply::Content(content)))) => Ok(Outcome::Content(content)),
        Ok(Err(error)) => Err(anyhow!("{error:#}{}", refusals())),
        _ => Ok(Outcome::Unknown("The sandbox did not answer, so the tool may or may not have run.".into())),
    }
}
