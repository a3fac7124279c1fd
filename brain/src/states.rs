//! The closed sets of words that the database, the API and the tools share.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! states {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema, sqlx::Type)]
        #[sqlx(type_name = "text")]
        $(#[$meta])*
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] #[sqlx(rename = $word)] $variant),*
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

states!(#[derive(clap::ValueEnum)] TokenRole {
    /// Everything, in one space or in the whole brain
    Operator = "operator",
    /// Ask for work and read it, in one space
    Member = "member",
    /// Post triggers, which never count as a person's request
    Source = "source",
});

states!(
    /// What intake verified about a trigger's sender.
    Sender {
        Operator = "operator",
        Member = "member",
        SourceToken = "source",
        /// An account that a service vouches for. The Policy says whether it is listed.
        Human = "human",
        /// One that the service also counts among the team, as by its write access to a repository.
        Teammate = "teammate",
        Bot = "bot",
        /// The service itself, as when CI has run or a date has come.
        Service = "service",
        Ourselves = "ourselves",
    }
);

impl From<TokenRole> for Sender {
    fn from(role: TokenRole) -> Self {
        match role {
            TokenRole::Operator => Self::Operator,
            TokenRole::Member => Self::Member,
            TokenRole::Source => Self::SourceToken,
        }
    }
}

states!(Class { Explicit = "explicit", Inferred = "inferred", Ignored = "ignored" });

states!(
    /// Where a trigger is. The first four are on the way to one of the others.
    Disposition {
        Received = "received",
        WithRouter = "with_router",
        WithAssessor = "with_assessor",
        WithWorker = "with_worker",
        Filtered = "filtered",
        Read = "read",
        Opened = "opened",
        Attached = "attached",
        Answered = "answered",
        Ignored = "ignored",
        WouldAccept = "would_accept",
        Stopped = "stopped",
        Continued = "continued",
        Remembered = "remembered",
        Scheduled = "scheduled",
        Undecided = "undecided",
    }
);

impl Disposition {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Received | Self::WithRouter | Self::WithAssessor | Self::WithWorker)
    }
}

states!(Stage {
    WaitingForMachine = "waiting_for_machine",
    Working = "working",
    Asking = "asking",
    Parked = "parked",
    Done = "done",
    Blocked = "blocked",
    Dropped = "dropped",
    Stopped = "stopped",
});

impl Stage {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::Blocked | Self::Dropped | Self::Stopped)
    }
}

states!(ParkedFor {
    TicketBudget = "ticket_budget",
    DailyBudget = "daily_budget",
    Policy = "policy",
    Fault = "fault",
});

states!(InputState { Unread = "unread", Read = "read", Answered = "answered", HandedBack = "handed_back" });

states!(RoleName { Router = "router", Assessor = "assessor", Worker = "worker", Subagent = "subagent" });

states!(Enrollment { Pending = "pending", Approved = "approved", Revoked = "revoked" });

states!(
    /// Why a post is worth a person's attention. Notices and reminders are written by code.
    Purpose {
        Answer = "answer",
        Result = "result",
        Question = "question",
        Notice = "notice",
        Reminder = "reminder",
        /// A reaction, which is no reply.
        Receipt = "receipt",
        /// Opens or updates a ticket's pull request.
        PullRequest = "pull_request",
    }
);

states!(PullState { Opening = "opening", Open = "open", Closed = "closed", Merged = "merged" });

states!(
    /// What sets a ticket to work again without a person.
    Round { Ci = "ci", Bot = "bot" }
);

states!(IncidentKind {
    DatabaseDown = "database_down",
    BrainDown = "brain_down",
    WatchdogMissing = "watchdog_missing",
    Hung = "hung",
    OldInbox = "old_inbox",
    Looping = "looping",
    OffCourse = "off_course",
    ProviderFailing = "provider_failing",
    SourceFailing = "source_failing",
});

states!(
    /// What the Watchdog can do to a session.
    Remedy { Nudge = "nudge", Restart = "restart", Park = "park" }
);

states!(
    /// How a model judges a Worker's latest steps.
    Course { OnTrack = "on_track", Stuck = "stuck", Drifting = "drifting" }
);

impl Disposition {
    /// As a person types it: in any letter case, and with spaces or `-` for `_`.
    pub fn typed(word: &str) -> serde_json::Result<Self> {
        serde_json::from_value(word.trim().to_lowercase().replace([' ', '-'], "_").into())
    }
}
