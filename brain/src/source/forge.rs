//! What a source that hosts repositories adds. Its threads are named `path#12` and `path@branch`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Call, Sources};
use crate::store::Time;

pub trait Forge: Send + Sync {
    /// The path of a remote's repository, if this forge hosts it.
    fn repository<'a>(&self, remote: &'a str) -> Option<&'a str>;

    /// The paths of the repositories that it follows, given the remotes that machines offer.
    fn watched(&self, offered: &[String]) -> Vec<String>;

    /// For `brain doctor`: whether the credentials reach a repository.
    fn check_repository<'a>(&'a self, path: &'a str) -> Call<'a, String>;

    /// Reads something for a Worker, and changes nothing.
    fn look<'a>(&'a self, path: &'a str, look: Look) -> Call<'a, String>;
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Aspect {
    Discussion,
    Diff,
    Ci,
}

pub struct Look {
    pub aspect: Aspect,
    /// An issue or a pull request. Without one, CI is that of the default branch.
    pub number: Option<i64>,
    /// What was said after this is left out.
    pub until: Option<Time>,
}

pub fn thread_key(path: &str, number: i64) -> String {
    format!("{path}#{number}")
}

pub fn branch_key(path: &str, branch: &str) -> String {
    format!("{path}@{}", &branch[..branch.floor_char_boundary(100)])
}

/// The repository of a thread, and its number if it has one.
pub fn parse_key(key: &str) -> (&str, Option<i64>) {
    let (path, rest) = key.split_at(key.find(['#', '@']).unwrap_or(key.len()));
    (path, rest.strip_prefix('#').and_then(|number| number.parse().ok()))
}

impl Sources {
    /// The source that hosts a remote, and the repository's path there.
    pub fn hosting<'a>(&self, remote: &'a str) -> Option<(&'static str, &'a str)> {
        self.iter().find_map(|configured| Some((configured.name, configured.source.forge()?.repository(remote)?)))
    }
}
