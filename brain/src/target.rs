//! What an event from CI or an alerting system is about, by which it reaches the ticket that owns that.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Result, refuse},
    text::{Text, headline},
};

const MAX_CHARS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// In lower case: its name on a machine, or the end of its place on a forge.
    pub repo: Option<String>,
    pub branch: Option<String>,
    pub pull_request: Option<i64>,
    pub commit: Option<String>,
}

/// A script often has a number as text.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a pull request's number")]
pub enum Number {
    Number(i64),
    Text(Text),
}

impl Target {
    /// Takes values as CI systems give them, where one that does not apply is empty. None if all are.
    pub fn new(
        repo: Option<Text>,
        branch: Option<Text>,
        pull_request: Option<Number>,
        commit: Option<Text>,
    ) -> Result<Option<Self>> {
        let given = |text: Option<Text>| text.map(|it| headline(&it, MAX_CHARS)).filter(|it| !it.is_empty());
        let number = given(pull_request.map(|number| match number {
            Number::Number(number) => number.to_string().into(),
            Number::Text(text) => text,
        }));
        let pull_request = match number.map(|number| number.trim_start_matches('#').parse()) {
            None => None,
            Some(Ok(number @ 1..)) => Some(number),
            Some(_) => refuse!("`pull_request` must be a number such as 12, or empty"),
        };
        let target = Self {
            repo: given(repo).map(|repo| place(&repo.to_lowercase())),
            branch: given(branch).map(|branch| branch.strip_prefix("refs/heads/").unwrap_or(&branch).into()),
            pull_request,
            commit: given(commit).map(|commit| commit.to_lowercase()),
        };
        if target.pull_request.is_some() && target.repo.is_none() {
            refuse!("`pull_request` needs `repo`, since every repository has its own numbers");
        }
        Ok((target != Self::default()).then_some(target))
    }
}

/// Of a clone URL, `host/path`. Credentials in it are dropped.
fn place(repo: &str) -> String {
    let url = url::Url::parse(repo).ok().filter(|url| url.has_host());
    let place = match url {
        Some(url) => format!("{}{}", url.host_str().unwrap_or_default(), url.path()),
        None => repo.rsplit('@').next().unwrap_or(repo).replacen(':', "/", 1),
    };
    place.trim_matches('/').trim_end_matches(".git").into()
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let named = [("repository", &self.repo), ("branch", &self.branch), ("commit", &self.commit)];
        let named = named.into_iter().filter_map(|(what, name)| Some(format!("{what} {:?}", name.as_ref()?)));
        let parts = named.chain(self.pull_request.map(|number| format!("pull request {number}")));
        write!(f, "about {}", Vec::from_iter(parts).join(", "))
    }
}

#[test]
fn values_are_taken_as_ci_gives_them() {
    let text = |text: &str| Some(Text::from(text.to_owned()));
    for repo in
        ["Forge.example/acme/calc ", "https://ci:pw@forge.example/acme/calc.git", "git@forge.example:acme/calc.git"]
    {
        let target = Target::new(text(repo), text("refs/heads/Fix"), text("#12").map(Number::Text), text(""));
        let expected = r#"about repository "forge.example/acme/calc", branch "Fix", pull request 12"#;
        assert_eq!(target.unwrap().unwrap().to_string(), expected);
    }
    assert_eq!(Target::new(text(" "), None, text("").map(Number::Text), None).unwrap(), None);
    assert!(Target::new(None, None, Some(Number::Number(12)), None).is_err());
}
