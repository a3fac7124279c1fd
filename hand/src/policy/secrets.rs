//! Which hosts a repository's sandboxes may reach, and which secrets they may use there. Values are never in the policy.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{Destination, HostRule, Policy};

const MOST_SECRETS: usize = 100;
/// The sandbox needs these for itself.
const RESERVED: &[&str] = &["HOME", "LANG", "LC_CTYPE", "PATH", "SHELL", "TERM", "TMPDIR", "USER"];

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Secret {
    pub hosts: Vec<HostRule>,
    /// With none, any.
    pub methods: Vec<String>,
    /// Each stands for itself and all below it. With none, any.
    pub paths: Vec<String>,
    /// With neither of these, the value is in the state folder.
    pub file: Option<PathBuf>,
    pub command: Option<String>,
}

impl Policy {
    pub fn secrets(&self, repo: &str) -> impl Iterator<Item = (&String, &Secret)> {
        self.repos.get(repo).into_iter().flat_map(|repo| &repo.secrets)
    }

    /// A repository that is not on offer has none.
    pub fn hosts(&self, repo: &str) -> impl Iterator<Item = &HostRule> {
        let allowed = self.repos.get(repo).into_iter().flat_map(|repo| self.allow.iter().chain(&repo.allow));
        allowed.chain(self.secrets(repo).flat_map(|(_, secret)| &secret.hosts))
    }

    pub fn admits(&self, repo: &str, wanted: &Destination) -> bool {
        self.hosts(repo).any(|rule| rule.covers(wanted))
    }

    pub fn has_secret_for(&self, repo: &str, wanted: &Destination) -> bool {
        self.secrets(repo).any(|(_, secret)| secret.is_bound_to(wanted))
    }

    pub fn check_secrets(&self) -> Result<()> {
        let secrets: Vec<_> = self.repos.values().flat_map(|repo| &repo.secrets).collect();
        ensure!(secrets.len() <= MOST_SECRETS, "a machine can hold at most {MOST_SECRETS} secrets");
        let real = |path: &PathBuf| crate::home::real(path);
        for (name, secret) in secrets {
            secret.check(name)?;
            // Hiding the file would not do: one that is renamed into its place shows through.
            let mut mounts = self.repos.keys().flat_map(|repo| self.additions(repo).mounts);
            let is_shown = secret.file.as_ref().is_some_and(|file| mounts.any(|it| real(file).starts_with(real(&it))));
            ensure!(!is_shown, "the `file` of {name} lies in one of `mounts`, where commands could read it. Move it");
        }
        Ok(())
    }
}

/// It need not be hard to guess: the proxy goes by the sandbox that a request comes from.
pub fn placeholder(repo: &str, name: &str) -> String {
    format!("mh_placeholder_{}", hex::encode(&Sha256::digest(format!("{repo}/{name}"))[..12]))
}

impl Secret {
    fn check(&self, name: &str) -> Result<()> {
        let fits = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        ensure!(
            (1..=100).contains(&name.len()) && name.bytes().all(fits) && !name.as_bytes()[0].is_ascii_digit(),
            "a secret's name is a variable's, such as GH_TOKEN: letters, digits and `_`"
        );
        ensure!(!RESERVED.contains(&name), "the sandbox needs ${name} for itself. Choose another name");
        ensure!(!self.hosts.is_empty(), "{name} needs `hosts`");
        ensure!(!self.hosts.iter().any(|rule| rule.is_wildcard), "{name} must name each of its hosts, without `*`");
        ensure!(self.file.is_none() || self.command.is_none(), "{name} can have a `file` or a `command`, not both");
        ensure!(self.file.iter().all(|file| file.is_absolute()), "the `file` of {name} must begin with /");
        let is_method = |text: &String| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphabetic());
        ensure!(self.methods.iter().all(is_method), "each method of {name} is one word, such as GET");
        ensure!(
            self.paths.iter().all(|path| path.starts_with('/') && !path.contains(['*', '?'])),
            "each path of {name} begins with / and has no `*` or `?`. It stands for everything below it too"
        );
        Ok(())
    }

    pub fn is_bound_to(&self, wanted: &Destination) -> bool {
        self.hosts.iter().any(|rule| rule.covers(wanted))
    }

    pub fn is_limited(&self) -> bool {
        !self.methods.is_empty() || !self.paths.is_empty()
    }

    pub fn permits(&self, method: &str, path: &str) -> bool {
        let is_below = |top: &String| {
            path.strip_prefix(top.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        (self.methods.is_empty() || self.methods.iter().any(|allowed| allowed.eq_ignore_ascii_case(method)))
            && (self.paths.is_empty() || (self.paths.iter().any(is_below) && !may_climb(path)))
    }

    /// Such as `api.example.com (only GET; only /repos/acme)`.
    pub fn scope(&self) -> String {
        let hosts: Vec<_> = self.hosts.iter().map(HostRule::to_string).collect();
        let limits = [&self.methods, &self.paths].into_iter().filter(|list| !list.is_empty());
        let limits: Vec<_> = limits.map(|list| format!("only {}", list.join(", "))).collect();
        hosts.join(", ") + &if limits.is_empty() { String::new() } else { format!(" ({})", limits.join("; ")) }
    }
}

/// Whether any server might read the path as leading out of the folder that it begins with.
fn may_climb(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    decoded.contains(['%', char::REPLACEMENT_CHARACTER])
        || decoded.contains(char::is_control)
        || decoded.split(['/', '\\', ';', '?', '#']).any(|part| part.trim() == "..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_holds_against_other_spellings_of_a_path() {
        let secret = Secret { methods: vec!["get".into()], paths: vec!["/repos/app/".into()], ..Secret::default() };
        for path in ["/repos/app", "/repos/app/compare/a...b", "/repos/app/@scope%2fname"] {
            assert!(secret.permits("GET", path) && !secret.permits("DELETE", path), "{path}");
        }
        for rest in
            ["2", "/../b", "/%2e%2E/b", "/..%2fb", "/..;/b", "/..\\b", "/%252e%252e/b", "/%c0%ae./b", "/.%09./b"]
        {
            assert!(!secret.permits("GET", &format!("/repos/app{rest}")), "{rest}");
        }
    }
}
