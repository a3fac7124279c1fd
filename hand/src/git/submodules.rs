//! A sandbox cannot reach a submodule's remote, so each gets a mirror inside its parent's.

use std::{collections::VecDeque, path::Path};

use anyhow::{Context, Result, ensure};

use super::{Git, Mirror, Remote};

const MOST_SUBMODULES: usize = 200;

pub struct Submodule {
    /// The folder of the repository that holds it, from the clone's root.
    pub parent: String,
    pub name: String,
    /// From its parent.
    pub path: String,
    /// From the top mirror.
    pub mirror: String,
}

/// Those of `commit`, each after its parent. One that cannot be fetched is left out, and named in `problems`.
pub async fn fetch(
    git: &Git,
    top: &Mirror,
    remote: &Remote,
    commit: &str,
    problems: &mut Vec<String>,
) -> Result<Vec<Submodule>> {
    let mut found = Vec::new();
    let mut parents = VecDeque::from([(".".to_owned(), git.at(top.path()), remote.clone(), commit.to_owned())]);
    while let Some((parent, within, remote, commit)) = parents.pop_front() {
        for (name, path, url) in declared(&within, &commit).await? {
            ensure!(found.len() < MOST_SUBMODULES, "The repository has more than {MOST_SUBMODULES} submodules");
            let entry = within.text(&["ls-tree", &commit, "--", &path]).await.unwrap_or_default();
            let Some(pinned) = entry.strip_prefix("160000 commit ").and_then(|rest| rest.split('\t').next()) else {
                continue;
            };
            let mirrored = async {
                let remote = remote.of_submodule(&url)?;
                let folder = format!("modules/{}", Mirror::name_for(&remote.url));
                let mirror = top.nested(&folder);
                if !mirror.has(git, pinned).await {
                    mirror.fetch(git, &remote).await?;
                }
                ensure!(mirror.has(git, pinned).await, "no branch or tag of it holds the commit {pinned:.12}");
                Ok((folder, mirror, remote))
            };
            match mirrored.await.with_context(|| format!("The submodule {path} is missing")) {
                Ok((folder, mirror, remote)) => {
                    parents.push_back((format!("{parent}/{path}"), git.at(mirror.path()), remote, pinned.into()));
                    found.push(Submodule { parent: parent.clone(), name, path, mirror: folder });
                }
                Err(error) => problems.push(format!("{error:#}")),
            }
        }
    }
    Ok(found)
}

/// Names, paths and URLs.
async fn declared(git: &Git, commit: &str) -> Result<Vec<(String, String, String)>> {
    let settings =
        git.settings_in(&["--blob", &format!("{commit}:.gitmodules")], r"^submodule\..*\.(path|url)$").await?;
    let one = |(key, path): &(String, String)| {
        let name = key.strip_prefix("submodule.")?.strip_suffix(".path")?;
        let (_, url) = settings.iter().find(|(key, _)| *key == format!("submodule.{name}.url"))?;
        Some((name.to_owned(), path.clone(), url.clone()))
    };
    Ok(settings.iter().filter_map(one).collect())
}

impl Remote {
    fn of_submodule(&self, given: &str) -> Result<Self> {
        let url = resolve(&self.url, given);
        let is_local = |url: &str| Path::new(url).is_absolute() || url.starts_with("file:");
        let scheme = url.split_once("://").map(|(scheme, _)| scheme);
        let is_network = match scheme {
            Some(scheme) => ["https", "http", "ssh", "git"].contains(&scheme),
            None => url.contains(':') && !url.contains("::") && !is_local(&url),
        };
        ensure!(is_network || (is_local(&url) && is_local(&self.url)), "its URL is not an SSH or HTTPS one");
        // The checkout's settings may hold a credential that is meant for the parent's server only.
        let settings = if server(&url) == server(&self.url) { self.settings.clone() } else { Vec::new() };
        Ok(Self { push_url: url.clone(), url, settings })
    }
}

/// A URL up to its path.
fn server(url: &str) -> &str {
    let end = match url.find("://") {
        Some(at) => url[at + 3..].find('/').map(|slash| at + 3 + slash + 1),
        None => url.find([':', '/']).map(|at| at + 1),
    };
    &url[..end.unwrap_or(url.len())]
}

fn resolve(parent: &str, given: &str) -> String {
    if !given.starts_with("./") && !given.starts_with("../") {
        return given.into();
    }
    let server = server(parent);
    let mut parts: Vec<_> = parent[server.len()..].trim_end_matches('/').split('/').collect();
    for part in given.split('/') {
        match part {
            "." | "" => {}
            ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    format!("{server}{}", parts.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_url_stays_on_its_parent_s_server() {
        assert_eq!(resolve("https://example.com/team/app.git", "../lib.git"), "https://example.com/team/lib.git");
        assert_eq!(resolve("git@example.com:team/app", "../../other/lib"), "git@example.com:other/lib");
        assert_eq!(resolve("/srv/app.git/", "./lib"), "/srv/app.git/lib");
        assert_eq!(resolve("https://example.com/app", "../../../evil.test/x"), "https://example.com/evil.test/x");
    }

    #[test]
    fn a_submodule_gets_neither_local_files_nor_another_server_s_credentials() {
        let url = String::from("https://example.com/app");
        let parent = Remote { push_url: url.clone(), url, settings: vec![("http.extraheader".into(), "token".into())] };
        for url in ["/home/ada/private", "file:///home/ada/private", "ext::sh -c id", "private"] {
            assert!(parent.of_submodule(url).is_err(), "{url}");
        }
        assert_eq!(parent.of_submodule("../lib").unwrap().settings, parent.settings);
        assert_eq!(parent.of_submodule("https://example.com.evil.test/lib").unwrap().settings, []);
    }
}
