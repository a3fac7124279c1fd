//! A Worker's tools, and which of them its Mandate lets reach the machine.

use std::path::{Component, Path, PathBuf};

use manyhands_protocol::{
    action::{Action, Bounds, Mcp},
    limits::ACTION_TEXT_BYTES,
    proof::Trial,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::guides;
use crate::{
    error::{Result, refuse},
    ids::{JobId, SessionId, TriggerId},
    mandate::Mandate,
    policy::Access,
    recall::Recall,
    session::tools::given,
    text::{Text, clip, headline},
};

pub const PATIENCE_MS: u32 = 5000;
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
        /// True if it changes nothing that the calls next to it use. It then runs at the same time as they do.
        #[serde(default)]
        parallel: bool,
    },
    /// Read a command's output from a byte offset, type into its terminal, or stop it. For a subagent (ses_…), `input`
    /// sends it a message, even after its report.
    Job {
        job: Running,
        action: JobAction,
        /// For `read`.
        offset: Option<u64>,
        /// For `input`. End a line with \n.
        text: Option<String>,
    },
    /// Read a text file, or look at an image.
    Read {
        /// From the repository's root, or absolute. `default:PATH` is the file as the default branch has it.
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
    /// Commit all that is uncommitted and not ignored, run the repository's checks on a clean checkout of that commit,
    /// and push your branch for review. You can deliver again.
    Deliver {
        /// The commit's subject.
        title: Text,
        /// For the reviewer: the problem, the change and how you verified it.
        body: Text,
        /// For a bug: a command that passes now, and fails when the `fix` files are put back as they were. Both runs
        /// are made for you and shown to the reviewer.
        reproduction: Option<Text>,
        /// With `reproduction`: the changed files that hold the fix and not its test.
        #[serde(default)]
        fix: Vec<Text>,
    },
    /// Tell the requester how it stands, and end your turn. Any state but `question` also ends your jobs.
    Report {
        /// `blocked`: you cannot do it. `dropped`: it turned out not to be needed.
        state: ReportState,
        summary: Text,
        /// An answer to each inline review comment that you were given, marked like [comment 12].
        #[serde(default)]
        replies: Vec<crate::ticket::review::Reply>,
    },
    /// Read this repository on its forge: the discussion of an issue or pull request, a pull request's diff, or its
    /// failed CI checks with their logs.
    Forge(super::forge::Request),
    /// Return a message that is not for this ticket, or that needs nothing from you.
    HandBack { trigger: TriggerId, reason: Text },
    /// Read in full your own ticket, threads, messages and sessions, a memory, or the result of another ticket in this repository.
    Recall(Recall),
    /// Find messages, memories, other tickets' results, and what was cut from your context, by their words. To search
    /// code, use `bash`.
    Search { query: Text },
    /// Start an agent with a fresh context in this workspace, and go on while it works. Its report comes to you. Use
    /// it for a long search, a review, or a large part that touches other files than yours.
    Subagent {
        /// All that it must know, since it sees nothing of your conversation: the goal, limits, and what to report.
        task: Text,
    },
    /// Use this machine's MCP servers. With no `server` it lists them, and with no `tool` it lists a server's tools.
    Mcp {
        server: Option<Text>,
        tool: Option<Text>,
        /// Leave it out to see the tool's whole description.
        #[schemars(with = "Option<serde_json::Map<String, Value>>")]
        arguments: Option<Value>,
        /// As for `bash`.
        #[serde(default)]
        parallel: bool,
    },
}

impl WorkerTool {
    /// Whether it can run at the same time as its like.
    pub fn is_independent(&self) -> bool {
        match self {
            Self::Bash { parallel, .. } => *parallel,
            Self::Mcp { tool, parallel, .. } => *parallel || given(tool).is_none(),
            other => matches!(other, Self::Read { .. } | Self::Job { action: JobAction::Read, .. }),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum Running {
    Job(JobId),
    Subagent(SessionId),
}

impl TryFrom<String> for Running {
    type Error = String;

    fn try_from(id: String) -> Result<Self, String> {
        id.parse().map(Self::Subagent).or_else(|_| id.parse().map(Self::Job))
    }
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
        WorkerTool::Bash { command, background, terminal, timeout, .. } => Action::Bash {
            command: within_limit(command)?,
            terminal: *terminal,
            patience_ms: if *background { BACKGROUND_PATIENCE_MS } else { PATIENCE_MS },
            timeout_s: timeout.filter(|seconds| *seconds > 0).unwrap_or(DEFAULT_TIMEOUT_S).min(LONGEST_TIMEOUT_S),
        },
        WorkerTool::Job { job: Running::Job(job), action, offset, text } => match (action, text, job.0 as u64) {
            (JobAction::Read, _, job) => Action::Output { job, offset: offset.unwrap_or(0) },
            (JobAction::Input, Some(text), job) => Action::Input { job, text: within_limit(text)? },
            (JobAction::Input, None, _) => refuse!("`input` needs `text`"),
            (JobAction::Stop, _, job) => Action::Kill { job },
        },
        WorkerTool::Read { path, .. } if path.starts_with(guides::DEFAULT) => {
            Action::ReadDefault { path: clip(&path[guides::DEFAULT.len()..], 5000).into() }
        }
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
            Action::Write { path: clip(path, 5000).into(), content: within_limit(content)? }
        }
        WorkerTool::Deliver { title, body, reproduction, fix } => {
            if mandate.access != Access::Propose {
                refuse!("your Mandate is read-only, so nothing can be delivered. Report what you found");
            }
            let bounds = Bounds { paths: mandate.paths.patterns().to_vec(), max_lines: mandate.max_diff_lines };
            let (reproduction, fix) = (given(reproduction), fix.iter().map(|path| in_clone(root, path.trim())));
            let Some(fix) = Option::<Vec<_>>::from_iter(fix.map(|path| Some(path?.display().to_string()))) else {
                refuse!("`fix` names a file outside the repository");
            };
            if mandate.reproduce && reproduction.is_none() {
                refuse!("your Mandate needs a `reproduction` and its `fix`. If you have none, report `dropped`");
            }
            within_limit(&format!("{body}{}{}", reproduction.unwrap_or_default(), fix.concat()))?;
            let may_insist = !mandate.quiet && !mandate.reproduce;
            let trial = Trial { reproduction: reproduction.map(Into::into), fix, may_insist };
            Action::Deliver { title: headline(title, 200), body: body.to_string(), bounds, trial }
        }
        WorkerTool::Mcp { server, tool, arguments, .. } => {
            // Some models can only give a free-form object as a string.
            let arguments = arguments.as_ref().map(|it| it.as_str().map_or_else(|| it.to_string(), Into::into));
            let name = |name| given(name).map(|name| headline(name, 200));
            Action::Mcp(Mcp {
                server: name(server),
                tool: name(tool),
                arguments: arguments.as_deref().filter(|it| !it.trim().is_empty()).map(within_limit).transpose()?,
                // A tool can change things elsewhere and tell people of it, which no delivery would check.
                read_only: mandate.access != Access::Propose || mandate.person.is_none(),
            })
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

/// The path from the repository's root, if it lies below that.
pub fn in_clone(root: &str, path: &str) -> Option<PathBuf> {
    let mut full = PathBuf::new();
    for part in Path::new(root).join(path).components() {
        if part == Component::ParentDir {
            full.pop();
        } else {
            full.push(part);
        }
    }
    full.strip_prefix(root).ok().map(Into::into)
}

/// An early, helpful refusal. What binds is the check at delivery, since a command can write anywhere in the sandbox.
fn may_change(mandate: &Mandate, root: &str, path: &str) -> Result<()> {
    match in_clone(root, path) {
        _ if path.starts_with(guides::DEFAULT) => refuse!("the default branch can only be read. Give the plain path"),
        Some(_) if mandate.access != Access::Propose => {
            refuse!("your Mandate is read-only. Scratch files can go in /tmp")
        }
        Some(inside) if !mandate.paths.allow(&inside.to_string_lossy()) => {
            refuse!("your Mandate lets only these paths change: {}", mandate.paths.patterns().join(", "))
        }
        _ => Ok(()),
    }
}
