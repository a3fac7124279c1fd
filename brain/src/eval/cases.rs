//! A file of cases.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Component, Path},
};

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Deserializer, de::Error};

use crate::{
    policy::Policy,
    settings,
    states::{Disposition, Stage},
    text::Text,
};

/// Each with its name.
pub const STARTER: [(&str, &str); 2] =
    [("routing", include_str!("../../eval/routing.toml")), ("work", include_str!("../../eval/work.toml"))];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cases {
    /// What routing cases find on offer.
    repos: Vec<String>,
    /// The Policy that they run under.
    policy: toml::Table,
    pub routing: Vec<Routing>,
    pub work: Vec<Work>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Routing {
    pub name: String,
    pub text: Text,
    pub source: Option<String>,
    pub thread: Option<String>,
    pub account: Option<String>,
    #[serde(default)]
    pub bot: bool,
    pub addressed: Option<bool>,
    /// What exists before the message comes, each in a thread of its own.
    #[serde(default)]
    pub tickets: Vec<Earlier>,
    /// Any of these passes.
    #[serde(deserialize_with = "outcomes")]
    pub expect: Vec<Disposition>,
    /// Of the ticket that it opens.
    pub repo: Option<String>,
    /// Which of `tickets`, counted from 1, it is attached to or stops.
    pub ticket: Option<usize>,
    #[serde(skip)]
    pub repos: Vec<String>,
    #[serde(skip)]
    pub policy: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Earlier {
    pub title: Text,
    pub repo: Option<String>,
    #[serde(default = "working", deserialize_with = "settings::word")]
    pub stage: Stage,
    /// Its result or its question.
    pub summary: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Work {
    pub name: String,
    /// A git URL or a path. Otherwise the repository is made of `files`.
    pub repo: Option<String>,
    pub commit: Option<String>,
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    pub request: Text,
    /// Written over the delivered commit before `check` runs. The Worker sees neither.
    #[serde(default)]
    pub hidden: BTreeMap<String, String>,
    pub check: String,
}

fn working() -> Stage {
    Stage::Working
}

/// One word or a list, in any letter case.
fn outcomes<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Disposition>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected an outcome, or a list of outcomes")]
    enum Words {
        One(String),
        Many(Vec<String>),
    }
    let words = match Words::deserialize(from)? {
        Words::One(word) => vec![word],
        Words::Many(words) => words,
    };
    words.iter().map(|word| Disposition::typed(word).map_err(D::Error::custom)).collect()
}

impl Cases {
    /// Paths in it start from `folder`.
    pub fn parse(source: &str, folder: &Path) -> Result<Self> {
        // TOML keeps a carriage return inside a string of several lines, which would break the scripts there.
        let mut cases: Self = settings::parse(&source.replace("\r\n", "\n")).map_err(|error| anyhow!(error))?;
        if cases.repos.is_empty() {
            cases.repos.push("app".into());
        }
        cases.policy.insert("repos".into(), cases.repos.clone().into());
        let policy = cases.policy.to_string();
        Policy::parse(&policy)
            .map_err(|error| anyhow!("[policy], {}", error.split_once(": ").map_or(&*error, |it| it.1)))?;
        for case in &mut cases.routing {
            (case.repos, case.policy) = (cases.repos.clone(), policy.clone());
            case.check().map_err(|error| error.context(format!("the case `{}`", case.name)))?;
        }
        for case in &mut cases.work {
            case.check().map_err(|error| error.context(format!("the case `{}`", case.name)))?;
            if let Some(path) = case.repo.as_mut().filter(|repo| !repo.contains(':')) {
                *path = std::path::absolute(folder.join(path.trim()))?.display().to_string();
            }
        }
        let mut seen = HashSet::new();
        let names = cases.routing.iter().map(|case| &case.name).chain(cases.work.iter().map(|case| &case.name));
        for name in names {
            ensure!(seen.insert(name), "two cases are named `{name}`");
        }
        Ok(cases)
    }
}

impl Routing {
    fn check(&self) -> Result<()> {
        ensure!(!self.text.trim().is_empty(), "`text` is empty");
        ensure!(
            !self.expect.is_empty() && self.expect.iter().all(|it| it.is_final()),
            "`expect` needs a final outcome"
        );
        let count = self.tickets.len();
        ensure!(self.ticket.is_none_or(|it| (1..=count).contains(&it)), "`ticket` counts its {count} `tickets` from 1");
        for repo in self.repo.iter().chain(self.tickets.iter().flat_map(|ticket| &ticket.repo)) {
            ensure!(self.repos.iter().any(|it| it.eq_ignore_ascii_case(repo)), "`{repo}` is not in the file's `repos`");
        }
        Ok(())
    }
}

impl Work {
    fn check(&self) -> Result<()> {
        ensure!(self.repo.is_some() == self.files.is_empty(), "it needs either `repo` or `files`");
        ensure!(self.commit.is_none() || self.repo.is_some(), "`commit` needs `repo`");
        ensure!(!self.request.trim().is_empty() && !self.check.trim().is_empty(), "it needs a `request` and a `check`");
        for path in self.files.keys().chain(self.hidden.keys()) {
            let is_plain = |part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
            ensure!(
                !path.is_empty() && Path::new(path).components().all(is_plain),
                "`{path}` is not a plain path in a repository"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CASE: &str = "[[routing]]\nname = 'a'\ntext = 'hi'\n";
    const WORK: &str = "[[work]]\nname = 'a'\nrequest = 'do'\ncheck = \"\"\"\na\nb\"\"\"\n";

    fn parse(source: &str) -> Result<Cases> {
        Cases::parse(source, Path::new("/cases"))
    }

    #[test]
    fn the_starter_set_has_its_size() {
        let [routing, work] = STARTER.map(|(_, source)| parse(source).unwrap());
        assert!(routing.routing.len() >= 30 && work.work.len() >= 6);
    }

    #[test]
    fn a_file_as_people_save_it_means_the_same() {
        let source =
            format!("\u{feff}{}expect = ['Would-Accept ', 'OPENED']\n{WORK}repo = 'app'", CASE.replace("'a'", "'b'"));
        let cases = parse(&source.replace('\n', "\r\n")).unwrap();
        assert_eq!(cases.routing[0].expect, [Disposition::WouldAccept, Disposition::Opened]);
        assert_eq!((&*cases.work[0].check, cases.work[0].repo.as_deref()), ("a\nb", Some("/cases/app")));
    }

    #[test]
    fn mistakes_are_named() {
        for (source, words) in [
            (format!("{CASE}expect = 'open'"), "line 4: unknown variant `open`"),
            (format!("{CASE}expect = 'attached'\nticket = 1"), "the case `a`: `ticket` counts"),
            (format!("{CASE}expect = 'opened'\nrepo = 'web'"), "`web` is not in"),
            (format!("{CASE}expect = 'opened'\n{CASE}expect = 'opened'"), "two cases are named `a`"),
            (format!("{WORK}files = {{ '../x' = '' }}"), "not a plain path"),
            (format!("{WORK}files = {{ '.GIT/config' = '' }}"), "not a plain path"),
            (WORK.into(), "either `repo` or `files`"),
            ("[policy]\nmode = 'on'".into(), "[policy], unknown variant `on`"),
        ] {
            let error = format!("{:#}", parse(&source).err().unwrap());
            assert!(error.contains(words), "{error}");
        }
    }
}
