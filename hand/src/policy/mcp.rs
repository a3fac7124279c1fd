//! The MCP servers that the owner lets Workers use.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Policy, fits_a_name};

const MOST_SERVERS: usize = 50;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpServer {
    /// Run by bash in a ticket's sandbox. It speaks on standard input and output.
    pub command: Option<String>,
    /// Reached from a ticket's sandbox, and so through the proxy.
    pub url: Option<Url>,
    /// `$NAME` in a value is the sandbox's variable, which for a secret is its placeholder.
    pub headers: BTreeMap<String, String>,
    /// What Workers are told that it is for.
    about: String,
    /// All, if unset.
    repos: Option<Vec<String>>,
    timeout_seconds: u32,
}

impl Default for McpServer {
    fn default() -> Self {
        Self {
            command: None,
            url: None,
            headers: BTreeMap::new(),
            about: String::new(),
            repos: None,
            timeout_seconds: 300,
        }
    }
}

impl McpServer {
    /// For a start, and for each call.
    pub fn deadline(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.into())
    }

    fn check(&self, name: &str) -> Result<()> {
        ensure!(
            (1..=64).contains(&name.len()) && name.chars().all(fits_a_name),
            "a name has up to 64 letters, digits, `-`, `_` and `.`"
        );
        ensure!(self.command.is_some() != self.url.is_some(), "it needs either `command` or `url`");
        ensure!(self.url.is_some() || self.headers.is_empty(), "`headers` are for a server with a `url`");
        ensure!(
            self.timeout_seconds > 0 && self.about.len() <= 400,
            "`timeout_seconds` must be at least 1, and `about` at most 400 bytes"
        );
        if let Some(url) = &self.url {
            ensure!(matches!(url.scheme(), "http" | "https"), "`url` must begin with https:// or http://");
            ensure!(
                url.password().is_none(),
                "`url` holds a password. Use `hand secret add`, and name the secret in `headers`"
            );
        }
        Ok(())
    }
}

impl Policy {
    pub(super) fn check_mcp(&self) -> Result<()> {
        ensure!(self.mcp.len() <= MOST_SERVERS, "a machine can have at most {MOST_SERVERS} MCP servers");
        self.mcp
            .iter()
            .try_for_each(|(name, server)| server.check(name).with_context(|| format!("MCP server `{name}`")))
    }

    pub fn mcp_servers(&self, repo: &str) -> impl Iterator<Item = (&String, &McpServer)> {
        let names_it = move |repos: &Vec<String>| repos.iter().any(|name| name.trim().eq_ignore_ascii_case(repo));
        self.mcp.iter().filter(move |(_, server)| server.repos.as_ref().is_none_or(names_it))
    }

    /// A sentence for a Worker. None if the repository has no server.
    pub fn mcp_briefing(&self, repo: &str) -> Option<String> {
        let named = self.mcp_servers(repo).map(|(name, server)| match server.about.trim() {
            "" => format!("`{name}`"),
            about => format!("`{name}` ({about})"),
        });
        Some(Vec::from_iter(named)).filter(|all| !all.is_empty()).map(|all| format!("MCP servers: {}.", all.join(", ")))
    }
}
