//! The machine's policy: a file that only its owner changes. No message from the brain reaches this module.

mod additions;
mod forge;
mod hosts;
mod limits;
mod mcp;
mod secrets;
mod watch;

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
pub use hosts::{Destination, Host, HostRule, LOCALHOST};
pub use limits::Limits;
use manyhands_protocol::limits as wire;
pub use mcp::McpServer;
pub use secrets::{Secret, placeholder};
use serde::Deserialize;
use toml_edit::DocumentMut;
pub use watch::Watch;

use crate::home::{self, Home};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub slots: u32,
    pub paused: bool,
    pub sandbox: bool,
    /// The owner's `PATH` at set-up, which a service would otherwise lack.
    path: String,
    pub silence_seconds: u32,
    /// How long an idle workspace with nothing unpushed keeps its files.
    pub keep_hours: u32,
    pub limits: Limits,
    mounts: Vec<PathBuf>,
    env: BTreeMap<String, String>,
    /// The hosts that every repository's commands may reach.
    pub allow: Vec<HostRule>,
    mcp: BTreeMap<String, McpServer>,
    pub repos: BTreeMap<String, Repo>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Repo {
    /// A URL, or the path of a checkout or of a bare repository.
    pub source: String,
    pub branch: Option<String>,
    #[serde(default)]
    pub allow_ci_changes: bool,
    /// Its URL on the forge, where git knows it by another, as through an SSH alias.
    remote: Option<String>,
    /// Patterns for the branches of people's pull requests that a ticket may push to.
    #[serde(default)]
    take_over: Vec<String>,
    /// Whether the brain is sent copies of unpushed work.
    #[serde(default)]
    pub checkpoints: bool,
    #[serde(default)]
    pub allow: Vec<HostRule>,
    #[serde(default)]
    pub secrets: BTreeMap<String, Secret>,
    #[serde(default)]
    mounts: Vec<PathBuf>,
    #[serde(default)]
    env: BTreeMap<String, String>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            slots: 3,
            paused: false,
            sandbox: true,
            path: String::new(),
            silence_seconds: wire::SILENCE_DEADLINE.as_secs() as u32,
            keep_hours: 24,
            limits: Limits::default(),
            mounts: Vec::new(),
            env: BTreeMap::new(),
            allow: Vec::new(),
            mcp: BTreeMap::new(),
            repos: BTreeMap::new(),
        }
    }
}

impl Policy {
    pub fn load(home: &Home) -> Result<Self> {
        Self::parse(&text(home)?).with_context(|| broken(home))
    }

    fn parse(text: &str) -> Result<Self> {
        let policy: Self = parse_toml(text)?;
        let (most_slots, most_repos) = (wire::SLOTS_PER_MACHINE, wire::REPOS_PER_MACHINE);
        ensure!((1..=most_slots).contains(&policy.slots), "`slots` must be from 1 to {most_slots}");
        ensure!(policy.silence_seconds > 0, "`silence_seconds` must be at least 1");
        ensure!(policy.repos.len() <= most_repos, "a machine can offer at most {most_repos} repositories");
        policy.limits.check()?;
        policy.check_secrets()?;
        policy.check_mcp()?;
        additions::check(&policy.mounts, &policy.env)?;
        for (name, repo) in &policy.repos {
            repo.check(name).with_context(|| format!("repository `{name}`"))?;
        }
        Ok(policy)
    }

    /// For a name that the owner typed.
    pub fn repo(&self, name: &str) -> Result<&Repo> {
        self.repos.get(name).with_context(|| format!("`{name}` is not on offer. `hand repo list` shows what is"))
    }

    /// Where the owner's programs are: the recorded `PATH`, then this process's.
    pub fn search_path(&self) -> Vec<PathBuf> {
        let own = env::var_os("PATH").unwrap_or_default();
        let mut folders = Vec::new();
        for folder in
            env::split_paths(&self.path).chain(env::split_paths(&own)).chain(["/usr/bin".into(), "/bin".into()])
        {
            if folder.is_absolute() && !folders.contains(&folder) {
                folders.push(folder);
            }
        }
        folders
    }

    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        self.search_path().into_iter().map(|folder| folder.join(name)).find(|path| path.is_file())
    }
}

impl Repo {
    fn check(&self, name: &str) -> Result<()> {
        ensure!(
            (1..=wire::NAME_BYTES).contains(&name.len())
                && name.chars().all(fits_a_name)
                && !name.starts_with(['.', '-']),
            "a name has up to {} letters, digits, `-`, `_` and `.`, and begins with none of `.` and `-`",
            wire::NAME_BYTES
        );
        ensure!(
            Path::new(&self.source).is_absolute() || (self.source.contains(':') && !self.source.starts_with('-')),
            "`source` must be a URL or a path that begins with /"
        );
        self.check_forge()?;
        additions::check(&self.mounts, &self.env)
    }
}

pub fn fits_a_name(letter: char) -> bool {
    letter.is_alphanumeric() || matches!(letter, '-' | '_' | '.')
}

pub fn join_paths(folders: impl IntoIterator<Item = PathBuf>) -> OsString {
    let usable = folders.into_iter().filter(|folder| !folder.as_os_str().as_encoded_bytes().contains(&b':'));
    env::join_paths(usable).expect("no folder holds the separator")
}

/// The error names the line and does not quote it, since a line may hold a credential.
pub fn parse_toml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error: toml::de::Error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start.min(text.len()))];
        anyhow::anyhow!("line {}: {}", memchr::memchr_iter(b'\n', before).count() + 1, error.message())
    })
}

/// Changes the file and keeps its comments. The result is saved only if it is a valid policy.
pub fn edit(home: &Home, change: impl FnOnce(&mut DocumentMut) -> Result<()>) -> Result<()> {
    let lock = home.lock_file("policy")?;
    lock.lock()?;
    let before = text(home)?;
    Policy::parse(&before).with_context(|| broken(home))?;
    let mut file: DocumentMut = before.parse()?;
    if !file.contains_key("path") {
        record_path(&mut file);
    }
    change(&mut file)?;
    let after = file.to_string();
    Policy::parse(&after)?;
    // It may be a link, and stays one.
    let path = crate::home::real(&home.policy());
    if after == before { Ok(()) } else { home::save(&path, after.as_bytes()) }
}

pub fn record_path(file: &mut DocumentMut) {
    file["path"] = toml_edit::value(env::var("PATH").unwrap_or_default());
}

fn text(home: &Home) -> Result<String> {
    let bytes = home::read_if_present(&home.policy())?.unwrap_or_else(|| include_bytes!("template.toml").into());
    String::from_utf8(bytes).context("save it as UTF-8").with_context(|| broken(home))
}

fn broken(home: &Home) -> String {
    format!("the policy {} is not valid", home.policy().display())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        format!("{:#}", Policy::parse(text).unwrap_err())
    }

    #[test]
    fn the_template_is_the_default_policy() {
        assert_eq!(Policy::parse(include_str!("template.toml")).unwrap(), Policy::default());
    }

    #[test]
    fn a_byte_order_mark_and_crlf_change_nothing() {
        let clean = "slots = 2\n[repos.app]\nsource = \"/srv/app\"\n";
        let saved = format!("\u{feff}{}", clean.replace('\n', " \r\n"));
        assert_eq!(Policy::parse(&saved).unwrap(), Policy::parse(clean).unwrap());
    }

    #[test]
    fn a_mistake_is_named() {
        assert!(error("slots = 2\nsandbx = false").starts_with("line 2: unknown field `sandbx`"));
        assert!(error("slots = 0").contains("from 1 to 1024"));
        assert!(error("[repos.\"../x\"]\nsource = \"/a\"").contains("a name has"));
        assert!(error("[repos.x]\nsource = \"--upload-pack=a:b\"").contains("must be a URL"));
        assert!(error("[mcp.a]\nabout = 'b'").contains("MCP server `a`: it needs either"));
        assert!(error("[limits]\nnice = 20").contains("from 0 to 19"));
        assert!(error("[env]\nHOME = \"/\"").contains("cannot change HOME"));
        for mount in ["~", "/", "/usr/..", "/etc", "/run/user/1000", "sdk"] {
            assert!(error(&format!("mounts = [\"{mount}\"]")).contains("cannot mount"), "{mount}");
        }
    }
}
