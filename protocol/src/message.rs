//! The frames of an approved link.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{
    action::{Action, Checkpoint, Finished, Outcome},
    frame::Frame,
    limits,
};

/// Random, so that a restored database cannot collide with what a hand remembers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WorkspaceId(pub [u8; 16]);

impl WorkspaceId {
    pub fn random() -> Self {
        Self(crate::random_bytes())
    }
}

impl fmt::Display for WorkspaceId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// Names one operation for good. Numbers rise within a workspace, with gaps, unless they are shared. A command's number
/// is also its job's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OpId {
    pub workspace: WorkspaceId,
    pub seq: u64,
}

impl OpId {
    /// A `Halt` of this number closes a workspace for good, because its ticket has moved. Any last checkpoint is sent
    /// before `Halted`.
    pub const ALL: u64 = i64::MAX as u64;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToHand {
    /// Answered by one `Done` on this connection. Several may be in flight, in one workspace too.
    Run {
        op: OpId,
        action: Action,
        /// The brain may have sent this before, and wants that outcome if so. A number that the hand has seen is
        /// answered with `Ahead` when this is false, when the action differs, or when the outcome was released.
        again: bool,
    },
    /// The brain has committed this `Done`, so the hand may forget the outcome.
    Release(OpId),
    /// The brain has committed this `JobEnded`.
    ReleaseJob(OpId),
    /// The ticket is idle. Its sandbox exits once no job runs; the next operation starts another.
    Rest(WorkspaceId),
    /// The ticket ended, or was stopped or parked. End every process of the operations up to this one and start
    /// none of them later; their jobs send no `JobEnded`. Files stay, and later operations work. Answered by `Halted`.
    Halt(OpId),
    /// The brain has committed this `Notice`.
    ReleaseNotice(OpId),
    /// As `Run`, where several sessions draw numbers for one workspace, so that one may come after a higher one was
    /// released.
    RunShared { op: OpId, action: Action, again: bool },
    /// What the brain has of an open ticket, sent when a connection begins: the last number given out, and the jobs
    /// that run. The hand answers `Ahead` if it knows a later number, and `JobEnded` for each job that it does not know.
    Expect { last: OpId, jobs: Vec<u64> },
    /// The brain has committed every outcome of the workspace below this number.
    ReleaseBelow(OpId),
    /// The brain has committed this `Checkpoint`.
    ReleaseCheckpoint(OpId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromHand {
    /// The first frame after `Approved`, and again whenever it changes.
    Offer(Offer),
    Done {
        op: OpId,
        outcome: Outcome,
    },
    /// The end of a command whose outcome was `Running`, never sent before that outcome. It is sent again on every
    /// connection, and after that outcome whenever it is repeated, until it is released.
    JobEnded {
        op: OpId,
        end: Finished,
    },
    Halted(OpId),
    /// Something that the Worker should know, such as files that a person changed. `op.seq` is the hand's own rising
    /// number for the workspace's notices. It is sent again on every connection until it is released.
    Notice {
        op: OpId,
        text: String,
    },
    /// The last number that the hand knows in a workspace, where that is above what the brain expects.
    Ahead(OpId),
    /// Sent unasked where the machine's policy allows it, and again on every connection until it is released or there
    /// is a later one. `op.seq` is the hand's own number for it. The error says why there is no new one.
    Checkpoint {
        op: OpId,
        taken: Result<Checkpoint, String>,
    },
}

impl Frame for ToHand {}
impl Frame for FromHand {}

/// What the machine's policy lets a brain use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub repos: Vec<String>,
    /// How many tickets may have a step or job running. One more is kept for a person's follow-up.
    pub slots: u32,
    /// False when the owner has opted out of the sandbox.
    pub confined: bool,
    /// Why the machine takes no steps now, such as a sandbox that does not work. Its tickets wait.
    pub unavailable: Option<String>,
    /// Such as `linux x86_64`.
    pub platform: String,
    /// By a repository's name, where its branches go, as [`canonical`](crate::remote::canonical) spells it.
    pub remotes: BTreeMap<String, String>,
}

impl Offer {
    pub fn within_limits(&self) -> bool {
        self.repos.len() <= limits::REPOS_PER_MACHINE
            && self
                .remotes
                .iter()
                .all(|(name, remote)| self.repos.contains(name) && remote.len() <= limits::REMOTE_BYTES)
            && self.slots <= limits::SLOTS_PER_MACHINE
            && self.repos.iter().chain([&self.platform]).all(|name| name.len() <= limits::NAME_BYTES)
    }
}
