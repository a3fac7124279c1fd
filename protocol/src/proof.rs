//! What a hand saw when it ran commands on a clean checkout of a commit.

use serde::{Deserialize, Serialize};

use crate::action::Exit;

/// What a delivery asks for beside the repository's checks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// A command that must fail when the files in `fix` are put back as the base has them, and pass otherwise.
    pub reproduction: Option<String>,
    pub fix: Vec<String>,
    /// A commit that was refuted is pushed all the same when it is delivered again.
    pub may_insist: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    /// The repository's `checks`, as its default branch names them, in their order, after any `prepare` command that
    /// failed.
    pub checks: Vec<Check>,
    pub reproduction: Option<Box<Reproduction>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub command: String,
    pub exit: Exit,
    /// The end of what it printed. Empty if it passed.
    pub output: String,
}

/// One command, run without the fix and with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reproduction {
    /// For `before`, the files in `fix` were as this commit has them.
    pub base: String,
    pub fix: Vec<String>,
    pub before: Check,
    pub after: Check,
}

impl Check {
    pub fn passed(&self) -> bool {
        self.exit == Exit::Code(0)
    }
}

impl Reproduction {
    /// 126 and 127 are the shell's codes for a command that could not be run, which shows no bug.
    pub fn failed_before(&self) -> bool {
        !matches!(self.before.exit, Exit::Code(0 | 126 | 127) | Exit::Stopped | Exit::Lost(_))
    }

    pub fn holds(&self) -> bool {
        self.failed_before() && self.after.passed()
    }
}

impl Proof {
    /// Nothing that was run speaks against the commit.
    pub fn holds(&self) -> bool {
        self.checks.iter().all(Check::passed) && self.reproduction.as_ref().is_none_or(|it| it.holds())
    }
}
