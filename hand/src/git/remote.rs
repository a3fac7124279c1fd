//! Where a repository's branches come from and go to.

use std::path::Path;

use anyhow::{Context, Result};

use super::Git;

#[derive(Clone)]
pub struct Remote {
    pub url: String,
    pub push_url: String,
    /// What the owner's checkout sets for itself in order to reach the remote, such as `core.sshCommand`.
    pub(super) settings: Vec<(String, String)>,
}

impl Remote {
    /// A checkout's `origin`, or else the source itself.
    pub async fn of(git: &Git, source: &str) -> Result<Self> {
        let mut remote = Self { url: source.into(), push_url: source.into(), settings: Vec::new() };
        if !Path::new(source).is_absolute() || !Path::new(source).join(".git").exists() {
            return Ok(remote);
        }
        let wanted = r"^(remote\.origin\.(push)?url$|core\.sshcommand$|credential\.|http\.|url\.)";
        let own = git.text(&["-C", source, "rev-parse", "--absolute-git-dir"]).await?;
        let found = git.at(own.as_ref()).settings_in(&["--local", "--includes"], wanted).await?;
        let (mut url, mut push_url) = (None, None);
        for (name, value) in &found {
            let absolute =
                || if value.contains(':') { value.into() } else { Path::new(source).join(value).display().to_string() };
            match name.as_str() {
                "remote.origin.url" => _ = url.get_or_insert_with(absolute),
                "remote.origin.pushurl" => _ = push_url.get_or_insert_with(absolute),
                _ => remote.settings.push((name.into(), value.into())),
            }
        }
        if let Some(url) = url {
            (remote.push_url, remote.url) = (push_url.unwrap_or_else(|| url.clone()), url);
        }
        Ok(remote)
    }

    pub async fn default_branch(&self, git: &Git) -> Result<String> {
        let shown = without_credentials(&self.url);
        let question = ["ls-remote", "--symref", "--", &self.url, "HEAD", "refs/heads/main", "refs/heads/master"];
        let listing = git.towards(self).text(&question).await.with_context(|| self.unreachable())?;
        let head = listing.lines().find_map(|line| line.strip_prefix("ref: refs/heads/")?.strip_suffix("\tHEAD"));
        let usual = || listing.lines().find_map(|line| Some(line.split_once("\trefs/heads/")?.1));
        let branch =
            head.or_else(usual).with_context(|| format!("{shown} has no default branch. Give it a first commit"))?;
        Ok(branch.into())
    }

    pub(super) fn unreachable(&self) -> String {
        let shown = without_credentials(&self.url);
        format!("cannot reach {shown}. For the hand's owner, `git ls-remote` must work on it with no prompt")
    }
}

/// Drops what stands before the `@` of each web URL in the text.
pub fn without_credentials(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut clean = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let authority = &piece[..piece.find(|c: char| c == '/' || c.is_whitespace()).unwrap_or(piece.len())];
        let start = authority.rfind('@').filter(|_| !clean.ends_with("ssh")).map_or(0, |at| at + 1);
        clean.extend(["://", &piece[start..]]);
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_dropped_from_web_urls() {
        let text = "no 'https://ada:p@ss@example.com/a@b', http://token@example.com or ssh://git@example.com/a";
        let clean = "no 'https://example.com/a@b', http://example.com or ssh://git@example.com/a";
        assert_eq!(without_credentials(text), clean);
    }
}
