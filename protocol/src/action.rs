//! What a hand can be asked to do in a workspace, and what comes of it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::proof::{Proof, Trial};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// Make the workspace. It is sent until it has succeeded once, each new try under a new number.
    Open(Open),
    /// Run `bash -c` at the root of the clone: `Finished`, or `Running` once the patience is used up.
    Bash {
        command: String,
        /// Without a terminal, input is empty.
        terminal: bool,
        patience_ms: u32,
        /// After this the command's whole process tree is ended.
        timeout_s: u32,
    },
    /// A `Page` of a command's output, whether it still runs or not.
    Output { job: u64, offset: u64 },
    /// Type into a job's terminal. The `Page` holds what it printed in the next moment.
    Input { job: u64, text: String },
    /// End a job's whole process tree: `Finished`. The job then sends no `JobEnded`.
    Kill { job: u64 },
    /// `Lines`, or `Content` for a picture. The first line is 1.
    Read { path: String, first_line: u64, max_lines: u32 },
    /// Replace the one place where `old` stands: `Edited`.
    Edit { path: String, old: String, new: String },
    /// `Written`.
    Write { path: String, content: String },
    /// Commit what is uncommitted and try that commit on a clean checkout, and push the workspace's branch: `Delivered`,
    /// or `Refuted`.
    Deliver { title: String, body: String, bounds: Bounds, trial: Trial },
    /// A text file as the default branch has it, whatever the clone holds: `Content`.
    ReadDefault { path: String },
    /// `Content`.
    Mcp(Mcp),
    /// The clone's files against the branch's base, for people to read: `Content`, which is empty if all is pushed. It
    /// waits for no slot.
    Diff,
}

impl Action {
    /// An action with effects is journalled, and its outcome kept until it is released. Others just run again.
    pub fn has_effects(&self) -> bool {
        !matches!(
            self,
            Self::Read { .. }
                | Self::Output { .. }
                | Self::ReadDefault { .. }
                | Self::Diff
                | Self::Mcp(Mcp { tool: None, .. })
        )
    }
}

/// With no server it lists the servers, and with no tool the server's tools.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mcp {
    pub server: Option<String>,
    pub tool: Option<String>,
    /// A JSON object. Without it, a tool that takes arguments is described and not called.
    pub arguments: Option<String>,
    /// Only tools that their server marks as read-only may be used.
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Open {
    /// One of the offered names.
    pub repo: String,
    /// The hand derives the branch's name from the ticket's number and title.
    pub ticket: u64,
    pub title: String,
    /// Whom commits credit.
    pub requester: Option<Requester>,
    /// A pull request's branch. The workspace is on it if the machine's policy allows that, and else on its own.
    pub take_over: Option<String>,
    /// For a ticket that has moved here from another machine.
    pub handover: Option<Box<Handover>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    /// The hand takes only a name that it could have derived itself, and drops no commit that is on it.
    pub branch: String,
    pub checkpoint: Option<Checkpoint>,
}

/// A workspace's unpushed work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// It holds the files as they stood, and its parent is what was checked out.
    pub commit: String,
    /// A git pack of what that commit has and the remote lacks.
    pub pack: Bytes,
}

impl Checkpoint {
    pub fn is_sound(&self) -> bool {
        let is_id = self.commit.len() == 40 && self.commit.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_id && self.pack.len() <= crate::limits::CHECKPOINT_BYTES
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Requester {
    pub name: String,
    pub email: Option<String>,
}

/// What a Mandate lets the branch change against its base. The daemon checks it before it pushes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    /// Globs from the repository's root, where `*` stops at `/` and `**` does not. Empty allows every path.
    pub paths: Vec<String>,
    /// Lines added plus lines removed.
    pub max_lines: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// It did not work. The text says why and what to do next, and is shown to the model as it is.
    Failed(String),
    /// It may or may not have happened. The text says what is known.
    Unknown(String),
    /// The hand knows this number from a history that the brain does not have.
    Ahead,
    Opened(Opened),
    Finished(Finished),
    /// The command goes on as a job. This is its output so far.
    Running(Excerpt),
    Page(Page),
    Lines(Lines),
    /// The line at which the new text starts.
    Edited {
        line: u64,
    },
    Written {
        created: bool,
    },
    Delivered(Delivered),
    /// Nothing was pushed, because the proof does not hold.
    Refuted {
        commit: String,
        proof: Proof,
    },
    Content(Content),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub text: String,
    /// Each is a whole file.
    pub images: Vec<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Opened {
    pub branch: String,
    pub base_branch: String,
    pub base_commit: String,
    /// The clone's path as commands see it.
    pub root: String,
    /// What else a Worker should know here, in whole sentences: what network there is, how set-up went.
    pub notes: Vec<String>,
    pub guides: Vec<Guide>,
}

/// A file on the default branch that is meant for agents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guide {
    pub path: String,
    pub kind: GuideKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GuideKind {
    /// The text of instructions for the whole repository.
    Root(String),
    /// Instructions for the folder that the file is in.
    Nested,
    Skill {
        name: String,
        description: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finished {
    pub exit: Exit,
    pub output: Excerpt,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    TimedOut,
    /// By `Kill` or `Halt`.
    Stopped,
    /// It started, and the hand or its sandbox went away before it ended. The text says what is known.
    Lost(String),
}

/// Standard output and error as one stream, cut to its two ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Excerpt {
    pub head: Bytes,
    /// How many bytes lie between the two.
    pub skipped: u64,
    pub tail: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// Where `bytes` starts: later than was asked when the spool no longer holds that part.
    pub offset: u64,
    pub bytes: Bytes,
    /// How much the command has printed in all.
    pub total: u64,
    pub exit: Option<Exit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lines {
    /// Whole lines as they stand in the file, unless `cut`.
    pub bytes: Bytes,
    pub first_line: u64,
    /// The line to go on from, if there is more.
    pub next_line: Option<u64>,
    /// A single line was longer than a page, and this is its start.
    pub cut: bool,
    pub file_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivered {
    pub branch: String,
    pub commit: String,
    /// The branch against its base.
    pub files: u32,
    pub added: u32,
    pub removed: u32,
    pub proof: Proof,
    /// As `git diff` prints it, for people to read. Past `limits::PATCH_BYTES`, a last line says that it was cut.
    pub patch: String,
}
