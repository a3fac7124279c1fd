//! What the policy says about a repository's place on its forge.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use globset::Glob;
use manyhands_protocol::remote::canonical;

use super::{Policy, Repo};
use crate::git::{Git, Remote};

impl Policy {
    /// Where each repository's branches go, as the brain is told it. One that is only on this machine is left out.
    pub async fn remotes(&self) -> BTreeMap<String, String> {
        let (git, mut remotes) = (Git::new(self), BTreeMap::new());
        for (name, repo) in &self.repos {
            remotes.extend(repo.remote(&git).await.map(|remote| (name.clone(), remote)));
        }
        remotes
    }
}

impl Repo {
    pub(super) fn check_forge(&self) -> Result<()> {
        let is_url = self.remote.as_deref().is_none_or(|remote| canonical(remote).is_some());
        ensure!(is_url, "`remote` must be a URL such as https://github.com/owner/name");
        let check = |pattern: &String| Glob::new(pattern.trim()).map(drop).context("`take_over` has a broken pattern");
        self.take_over.iter().try_for_each(check)
    }

    async fn remote(&self, git: &Git) -> Option<String> {
        match &self.remote {
            Some(stated) => canonical(stated),
            None => canonical(&Remote::of(git, &self.source).await.ok()?.push_url),
        }
    }

    /// Whether a ticket may push to a branch that it did not make.
    pub fn lets_take_over(&self, branch: &str) -> bool {
        let mut patterns = self.take_over.iter().flat_map(|pattern| Glob::new(pattern.trim()));
        patterns.any(|pattern| pattern.compile_matcher().is_match(branch))
    }
}
