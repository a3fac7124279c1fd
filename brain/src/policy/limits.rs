//! How much may be spent and said, and how often work is tried again.

use std::{num::NonZeroU16, time::Duration};

use serde::Deserialize;

use super::Budget;
use crate::settings::duration;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budgets {
    pub ticket: Budget,
    pub person_per_day: Budget,
    pub day: Budget,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Attention {
    pub words: NonZeroU16,
    pub replies_per_hour: NonZeroU16,
    #[serde(deserialize_with = "duration")]
    pub remind_after: Duration,
    /// The first line of every write-up.
    pub preface: String,
}

impl Default for Attention {
    fn default() -> Self {
        let count = |number: u16| number.try_into().expect("not zero");
        Self {
            words: count(100),
            replies_per_hour: count(30),
            remind_after: Duration::from_secs(4 * 3600),
            preface: "Written by Manyhands, an automated agent.".into(),
        }
    }
}

/// How often a ticket goes to work again for something other than a person, until one next speaks to it.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PullRequests {
    pub ci_attempts: u8,
    pub bot_rounds: u8,
}

impl Default for PullRequests {
    fn default() -> Self {
        Self { ci_attempts: 3, bot_rounds: 3 }
    }
}
