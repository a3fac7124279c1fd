//! A Worker's tools, and which of them its Mandate lets reach the machine.

use std::path::{Component, Path};

use manyhands_protocol::{
    action::{Action, Bounds},
    limits::ACTION_TEXT_BYTES,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    error::{Result, refuse},
    ids::{JobId, TriggerId},
    mandate::Mandate,
    policy::Access,
    recall::Recall,
    text::Text,
};

const PATIENCE_MS: u32 = 5000;
/// Long enough to see a background command fail at once.
const BACKGROUND_PATIENCE_MS: u32 = 200;
const DEFAULT_TIMEOUT_S: u32 = 3600;
const LONGEST_TIMEOUT_S: u32 = 24 * 3600;
const DEFAULT_LINES: u32 = 2000;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum WorkerTool {
    /// Run a command in a new bash at the repository's root, with empty input. After 5 seconds it goes on as a job.
    /// Long output is cut to its start and end.
    Bash {
        command: String,
        /// Return at once, as for a server. Processes started with `&` are no jobs and may not outlive the command.
        #[serde(default)]
        background: bool,
        /// Give it a terminal, so that `job` can type into it.
        #[serde(default)]
        terminal: bool,
        /// Seconds after which it is ended. The default is 3600.
        timeout: Option<u32>,
    },
    /// Read a command's output from a byte offset, type into its terminal, or stop it.
    Job {
        job: JobId,
        action: JobAction,
        /// For `read`.
        offset: Option<u64>,
        /// For `input`. End a line with \n.
        text: Option<String>,
    },
    /// Read a text file.
    Read {
        /// From the repository's root, or absolute.
        path: String,
        /// The first line to show, counted from 1.
        offset: Option<u64>,
        /// How many lines. The default is 2000.
        limit: Option<u32>,
    },
    /// Replace text in a file. `old` must stand there exactly once.
    Edit { path: String, old: String, new: String },
    /// Create or replace a file, and the folders above it.
    Write { path: String, content: String },
    /// Commit all that is uncommitted and not ignored, and push your branch for review. You can deliver again.
    Deliver {
        /// The commit's subject.
        title: Text,
        /// For the reviewer: the problem, the change and how you verified it.
        body: Text,
    },
    /// Tell the requester how it stands, and end your turn. Any state but `question` also ends your jobs.
    Report {
        /// `blocked`: you cannot do it. `dropped`: it turned out not to be needed.
        state: ReportState,
        summary: Text,
    },
    /// Return a message that is not for this ticket, or that needs nothing from you.
    HandBack { trigger: TriggerId, reason: Text },
    /// Read in full your own ticket, threads and messages, a memory, or the result of another ticket in this repository.
    Recall(Recall),
    /// Find such things by their words. To search code, use `bash`.
    Search { query: Text },
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobAction {
    Read,
    Input,
    Stop,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReportState {
    Done,
    Question,
    Blocked,
    Dropped,
}

/// The action that a tool asks of the machine. None for a tool that stays in the brain.
pub fn action(tool: &WorkerTool, mandate: &Mandate, root: &str) -> Result<Option<Action>> {
    let action = match tool {
        WorkerTool::Bash { command, background, terminal, timeout } => Action::Bash {
            command: within_limit(command)?,
            terminal: *terminal,
            patience_ms: if *background { BACKGROUND_PATIENCE_MS } else { PATIENCE_MS },
            timeout_s: timeout.filter(|seconds| *seconds > 0).unwrap_or(DEFAULT_TIMEOUT_S).min(LONGEST_TIMEOUT_S),
        },
        WorkerTool::Job { job, action, offset, text } => match (action, text, job.0 as u64) {
            (JobAction::Read, _, job) => Action::Output { job, offset: offset.unwrap_or(0) },
            (JobAction::Input, Some(text), job) => Action::Input { job, text: within_limit(text)? },
            (JobAction::Input, None, _) => refuse!("`input` needs `text`"),
            (JobAction::Stop, _, job) => Action::Kill { job },
        },
        WorkerTool::Read { path, offset, limit } => Action::Read {
            path: within_limit(path)?,
            first_line: offset.unwrap_or(1).max(1),
            max_lines: limit.filter(|lines| *lines > 0).unwrap_or(DEFAULT_LINES),
        },
        WorkerTool::Edit { path, old, new } => {
            may_change(mandate, root, path)?;
            within_limit(&format!("{path}{old}{new}"))?;
            Action::Edit { path: path.clone(), old: old.clone(), new: new.clone() }
        }
        WorkerTool::Write { path, content } => {
            may_change(mandate, root, path)?;
            Action::Write { path: crate::text::clip(path, 5000).into(), content: within_limit(content)? }
        }
        WorkerTool::Deliver { title, body } => {
            if mandate.access != Access::Propose {
                refuse!("your Mandate is read-only, so nothing can be delivered. Report what you found");
            }
            let bounds = Bounds { paths: mandate.paths.patterns().to_vec(), max_lines: mandate.max_diff_lines };
            Action::Deliver { title: crate::text::headline(title, 200), body: within_limit(body)?, bounds }
        }
        _ => return Ok(None),
    };
    Ok(Some(action))
}

fn within_limit(text: &str) -> Result<String> {
    if text.len() > ACTION_TEXT_BYTES {
        refuse!("this has {} bytes, and one call takes {ACTION_TEXT_BYTES}. Do it in parts", text.len());
    }
    Ok(text.into())
}

/// An early, helpful refusal. What binds is the check at delivery, since a command can write anywhere in the sandbox.
fn may_change(mandate: &Mandate, root: &str, path: &str) -> Result<()> {
    let mut full = std::path::PathBuf::new();
    for part in Path::new(root).join(path).components() {
        if part == Component::ParentDir {
            full.pop();
        } else {
            full.push(part);
        }
    }
    match full.strip_prefix(root) {
        Ok(_) if mandate.access != Access::Propose => {
            refuse!("your Mandate is read-only. Scratch files can go in /tmp")
        }
        Ok(inside) if !mandate.paths.allow(&inside.to_string_lossy()) => {
            refuse!("your Mandate lets only these paths change: {}", mandate.paths.patterns().join(", "))
        }
        _ => Ok(()),
    }
}
