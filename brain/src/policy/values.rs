//! The Policy's values, each checked as it is read, so that an error has a line.

use std::{borrow::Borrow, ops::Deref};

use globset::{GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

use crate::{ids, money::Amount};

macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $check:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                $check(text.trim()).map(Self)
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }
    };
}

checked_string!(Name, ids::name);

checked_string!(
    /// Text whose letter case does not matter.
    Lower,
    |text: &str| if text.is_empty() { Err("this cannot be empty".to_owned()) } else { Ok(text.to_lowercase()) }
);

checked_string!(Source, |text: &str| {
    let names = crate::source::names();
    let known = names.iter().find(|source| source.eq_ignore_ascii_case(text));
    known.map(ToString::to_string).ok_or_else(|| format!("`{text}` is not a source: use one of {}", names.join(", ")))
});

/// `slack:C0123` is a thread of that source, and anything else a key alone.
pub fn split_source(place: &str) -> (Option<Source>, &str) {
    let named = place.split_once(':').and_then(|(source, key)| Some((source.to_owned().try_into().ok()?, key)));
    named.map_or((None, place.trim()), |(source, key)| (Some(source), key.trim()))
}

checked_string!(Zone, |text: &str| {
    let zone = jiff::tz::TimeZone::get(text).ok().and_then(|zone| zone.iana_name().map(String::from));
    zone.ok_or_else(|| format!("`{text}` is not a time zone such as Europe/London or UTC"))
});

impl Lower {
    pub(super) fn of(text: &str) -> Self {
        Self(text.into())
    }

    pub fn is(&self, other: &str) -> bool {
        self.0 == other.to_lowercase()
    }
}

#[derive(Clone, Debug, Default)]
struct Globs {
    patterns: Vec<String>,
    set: GlobSet,
}

impl Globs {
    fn new(patterns: Vec<String>, are_paths: bool) -> Result<Self, String> {
        let build =
            |pattern| GlobBuilder::new(pattern).literal_separator(are_paths).case_insensitive(!are_paths).build();
        let globs: Result<Vec<_>, _> = patterns.iter().map(|pattern| build(pattern)).collect();
        let set = globs.and_then(GlobSet::new).map_err(|error| error.to_string())?;
        Ok(Self { patterns, set })
    }
}

impl PartialEq for Globs {
    fn eq(&self, other: &Self) -> bool {
        self.patterns == other.patterns
    }
}

/// Patterns for thread keys, in which `*` matches anything.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Scope(Globs);

impl TryFrom<Vec<String>> for Scope {
    type Error = String;

    fn try_from(patterns: Vec<String>) -> Result<Self, String> {
        if patterns.is_empty() {
            return Err(r#"an empty scope covers nothing; ["*"] covers every thread"#.into());
        }
        Globs::new(patterns.iter().map(|pattern| pattern.trim().into()).collect(), false).map(Self)
    }
}

impl Scope {
    pub fn covers(&self, thread_key: &str) -> bool {
        self.0.set.is_match(thread_key)
    }
}

/// Patterns from a repository's root. None at all allows every path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
#[schemars(with = "Vec<String>")]
pub struct Paths(Globs);

impl TryFrom<Vec<String>> for Paths {
    type Error = String;

    fn try_from(patterns: Vec<String>) -> Result<Self, String> {
        let tidy = |pattern: &String| {
            let pattern = pattern.trim().trim_start_matches("./").trim_start_matches('/');
            if pattern.ends_with('/') { format!("{pattern}**") } else { pattern.into() }
        };
        Globs::new(patterns.iter().map(tidy).collect(), true).map(Self)
    }
}

impl From<Paths> for Vec<String> {
    fn from(paths: Paths) -> Self {
        paths.0.patterns
    }
}

impl Paths {
    pub fn patterns(&self) -> &[String] {
        &self.0.patterns
    }

    pub fn allow(&self, path: &str) -> bool {
        self.patterns().is_empty() || self.0.set.is_match(path)
    }

    /// Judged by the patterns' text, so a doubt counts as no.
    pub fn include(&self, other: &Self) -> bool {
        self.patterns().is_empty()
            || !other.patterns().is_empty() && other.patterns().iter().all(|pattern| self.patterns().contains(pattern))
    }
}

/// What is unset comes from the next wider default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    tokens: Option<u64>,
    money: Option<Micros>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
struct Micros(i64);

impl TryFrom<f64> for Micros {
    type Error = &'static str;

    fn try_from(money: f64) -> Result<Self, Self::Error> {
        if money >= 0.0 { Ok(Self((money * 1e6) as i64)) } else { Err("money must be 0 or more") }
    }
}

impl Budget {
    pub fn or(self, default: Amount) -> Amount {
        Amount {
            tokens: self.tokens.map_or(default.tokens, |tokens| tokens.try_into().unwrap_or(i64::MAX)),
            micros: self.money.map_or(default.micros, |money| money.0),
        }
    }
}
