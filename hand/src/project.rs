//! `.manyhands.toml`: how a repository is set up and checked. It is read from the default branch only, so that no
//! ticket or pull request can bring its own.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{
    git::Git,
    policy::{fits_a_name, parse_toml},
};

const FILE: &str = ".manyhands.toml";
const LARGEST_FILE: usize = 64 << 10;
const MOST_CHECKS: usize = 50;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Project {
    pub prepare: Commands,
    pub checks: Commands,
    pub services: BTreeMap<String, Service>,
    timeout_seconds: u32,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "expected a command, or a list of commands")]
pub enum Commands {
    One(String),
    Many(Vec<String>),
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub run: String,
    /// Succeeds once the service can be used.
    #[serde(default)]
    pub ready: String,
}

impl Default for Project {
    fn default() -> Self {
        let none = || Commands::Many(Vec::new());
        Self { prepare: none(), checks: none(), services: BTreeMap::new(), timeout_seconds: 30 * 60 }
    }
}

impl Commands {
    pub fn list(&self) -> &[String] {
        match self {
            Self::One(command) => std::slice::from_ref(command),
            Self::Many(commands) => commands,
        }
    }
}

impl Project {
    pub async fn at(mirror: &Git, commit: &str) -> Result<Self> {
        let read = async {
            let Some(blob) = mirror.find(&["rev-parse", "--quiet", "--verify", &format!("{commit}:{FILE}")]).await?
            else {
                return Ok(Self::default());
            };
            let size: usize = mirror.text(&["cat-file", "-s", &blob]).await?.parse()?;
            ensure!(size <= LARGEST_FILE, "it is over {} KiB", LARGEST_FILE >> 10);
            Self::parse(&mirror.text(&["cat-file", "blob", &blob]).await?)
        };
        read.await.with_context(|| format!("{FILE} on the default branch is not valid, so none of it is used"))
    }

    fn parse(text: &str) -> Result<Self> {
        // TOML keeps a carriage return inside a string of several lines, and bash would take it as part of a word.
        let project: Self = parse_toml(&text.replace("\r\n", "\n"))?;
        for name in project.services.keys() {
            ensure!(name.chars().all(fits_a_name), "a service's name has only letters, digits, `-`, `_` and `.`");
        }
        ensure!(project.checks.list().len() <= MOST_CHECKS, "it names more than {MOST_CHECKS} checks");
        Ok(project)
    }

    /// For each command.
    pub fn deadline(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_means_the_same() {
        let clean = "prepare = '''\nmake\nmake more\n'''\nchecks = ['a', 'b']\n[services.db]\nrun = 'db'\n";
        let project = Project::parse(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))).unwrap();
        assert_eq!(project, Project::parse(clean).unwrap());
        assert_eq!((project.prepare.list().len(), project.checks.list().len()), (1, 2));
    }

    #[test]
    fn a_mistake_is_named() {
        let error = |text| Project::parse(text).unwrap_err().to_string();
        assert!(error("\ncheck = 'a'").starts_with("line 2: unknown field `check`"));
        assert!(error("prepare = 3").contains("a list of commands"));
        assert!(error("[services.'../x']\nrun = 'a'").contains("a service's name"));
    }
}
