//! Ids, which people and models see as `tkt_12` and the database as 12.

use std::{borrow::Cow, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::text::clip;

fn number(text: &str, prefix: &str) -> Option<i64> {
    let (kind, digits) = text.trim().split_once(['_', '-'])?;
    (kind.eq_ignore_ascii_case(prefix) && digits.bytes().all(|b| b.is_ascii_digit())).then(|| digits.parse().ok())?
}

macro_rules! id {
    ($name:ident, $prefix:literal) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, sqlx::Type)]
        #[serde(into = "String", try_from = "String")]
        #[sqlx(transparent)]
        pub struct $name(pub i64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                write!(f, "{}_{}", $prefix, self.0)
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let wrong = || format!("`{}` is not an id of the form {}_12", clip(text, 40), $prefix);
                number(text, $prefix).map(Self).ok_or_else(wrong)
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.to_string()
            }
        }

        impl From<$name> for i64 {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }
    };
}

id!(SpaceId, "spc");
id!(ReplicaId, "rep");
id!(JobId, "job");

macro_rules! objects {
    ($($kind:ident($name:ident, $prefix:literal)),*) => {
        $(id!($name, $prefix);)*

        /// Anything that can be shown or recalled.
        #[derive(Clone, Copy, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
        #[serde(try_from = "String")]
        #[schemars(with = "String", description = "")]
        pub enum ObjectId {
            $($kind($name)),*
        }

        impl FromStr for ObjectId {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $(if let Some(number) = number(text, $prefix) {
                    return Ok(Self::$kind($name(number)));
                })*
                let kinds = [$($prefix),*].join(", ");
                Err(format!("`{}` is not an id. Ids look like tkt_12; the kinds are {kinds}", clip(text, 40)))
            }
        }

        impl fmt::Display for ObjectId {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                match self {
                    $(Self::$kind(id) => id.fmt(f)),*
                }
            }
        }
    };
}

objects!(
    Trigger(TriggerId, "trg"),
    Thread(ThreadId, "thr"),
    Ticket(TicketId, "tkt"),
    Session(SessionId, "ses"),
    Machine(MachineId, "mch"),
    Memory(MemoryId, "mem"),
    Schedule(ScheduleId, "sch")
);

impl TryFrom<String> for ObjectId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// The name of a person, a space or a rule, in its one spelling.
pub fn name(text: &str) -> Result<String, String> {
    let name = text.trim().to_lowercase();
    if (1..=64).contains(&name.chars().count()) && name.chars().all(|c| c.is_alphanumeric() || "-_.@".contains(c)) {
        Ok(name)
    } else {
        Err(format!("`{}` is not a name: use 1 to 64 letters, digits and `-_.@`", clip(text, 70)))
    }
}
