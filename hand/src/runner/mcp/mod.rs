//! The MCP client, and the only module that knows rmcp. It runs inside the sandbox, so a server's answers never reach
//! the daemon unparsed, and an HTTP server is reached as any other host is: through the proxy, with placeholders.

mod connect;
mod words;

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use connect::Connection;
use manyhands_protocol::action::{Content, Mcp};
use rmcp::{
    ServiceError,
    model::{CallToolRequestParams, JsonObject, Tool},
};
use tokio::{sync::Mutex, time::timeout};

use super::process::Processes;
use crate::policy::McpServer;

type Slot = Mutex<Option<Rc<Connection>>>;

/// A server starts when it is first used, and ends with its sandbox.
pub struct Clients {
    processes: Rc<Processes>,
    slots: RefCell<HashMap<String, Rc<Slot>>>,
}

impl Clients {
    pub fn new(processes: Rc<Processes>) -> Self {
        Self { processes, slots: RefCell::default() }
    }

    /// `id` is free to name a process.
    pub async fn use_server(&self, id: u64, name: &str, server: &McpServer, call: Mcp) -> Result<Content> {
        let slot = self.slots.borrow_mut().entry(name.into()).or_default().clone();
        let connection = {
            let mut held = slot.lock().await;
            held.take_if(|it| !it.serves_as(server));
            match &*held {
                Some(connection) => connection.clone(),
                None => {
                    let opened = Connection::open(&self.processes, id, name, server).await;
                    held.insert(opened.with_context(|| format!("The MCP server `{name}` did not start"))?.into())
                        .clone()
                }
            }
        };
        let seconds = server.deadline().as_secs();
        let trouble = match timeout(server.deadline(), perform(&connection, call)).await {
            Ok(Ok(content)) => return Ok(content),
            Ok(Err(error)) if error.downcast_ref().is_none_or(|it| matches!(it, ServiceError::McpError(_))) => {
                return Err(error);
            }
            Ok(Err(error)) => format!("failed ({error})"),
            Err(_) => format!("gave no answer in {seconds} seconds"),
        };
        slot.lock().await.take_if(|held| Rc::ptr_eq(held, &connection));
        bail!(
            "The MCP server `{name}` {trouble}, so the tool may or may not have run. The next call starts it afresh{}",
            connection.last_words()
        )
    }
}

async fn perform(connection: &Connection, call: Mcp) -> Result<Content> {
    let client = &connection.client;
    let tools = client.list_all_tools().await?;
    let is_allowed =
        |tool: &Tool| !call.read_only || tool.annotations.as_ref().is_some_and(|it| it.read_only_hint == Some(true));
    let Some(name) = &call.tool else {
        let instructions = client.peer_info().and_then(|info| info.instructions.clone());
        let (allowed, barred): (Vec<_>, Vec<_>) = tools.iter().partition(|tool| is_allowed(tool));
        return Ok(words::listing(instructions.as_deref(), &allowed, barred.len()));
    };
    let tool = tools.iter().find(|tool| tool.name == *name).with_context(|| {
        format!("It has no such tool. It has: {}", Vec::from_iter(tools.iter().map(|tool| &*tool.name)).join(", "))
    })?;
    ensure!(
        is_allowed(tool),
        "Your Mandate allows only tools that their server marks as read-only, and this is not one"
    );
    let takes_arguments =
        tool.input_schema.get("properties").and_then(|it| it.as_object()).is_some_and(|it| !it.is_empty());
    let arguments: JsonObject = match &call.arguments {
        None if takes_arguments => return Ok(words::description(tool)),
        None => JsonObject::new(),
        Some(json) => {
            serde_json::from_str(json).map_err(|error| anyhow!("`arguments` must be a JSON object: {error}"))?
        }
    };
    words::result(client.call_tool(CallToolRequestParams::new(name.clone()).with_arguments(arguments)).await?)
}
