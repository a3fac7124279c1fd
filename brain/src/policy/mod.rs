//! The Policy: who may ask, which unasked work is wanted, and how much may be spent and said.

pub mod apply;
mod limits;
mod people;
pub mod replay;
mod rule;
mod values;

use std::{collections::HashSet, ops::Range, time::Duration};

pub use limits::{Attention, Budgets, PullRequests};
pub use people::{Access, Person, Strangers};
use people::{Bot, Teammates};
pub use rule::Rule;
use serde::Deserialize;
pub use values::{Budget, Lower, Name, Paths, Scope, Source, Zone, split_source};

use crate::settings::{self, word};

pub const MAX_BYTES: usize = 256 << 10;

/// What a space starts with.
pub const BUILT_IN: &str = include_str!("built_in.toml");

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    #[serde(deserialize_with = "word")]
    pub mode: Mode,
    #[serde(deserialize_with = "word")]
    pub strangers: Strangers,
    #[serde(deserialize_with = "word")]
    teammates: Teammates,
    /// The repositories that the space may use. All, if unset.
    repos: Option<Vec<Lower>>,
    people: Vec<Person>,
    bots: Vec<Bot>,
    pub rules: Vec<Rule>,
    /// How long a machine may be offline before its working tickets go to another.
    #[serde(deserialize_with = "settings::optional_duration")]
    pub move_after: Option<Duration>,
    pub budgets: Budgets,
    pub attention: Attention,
    pub pull_requests: PullRequests,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Off,
    #[default]
    Observe,
    Auto,
}

impl Policy {
    pub fn parse(source: &str) -> Result<Self, String> {
        if source.len() > MAX_BYTES {
            return Err(format!("the Policy has {} bytes, and the limit is {MAX_BYTES}", source.len()));
        }
        let policy: Self = settings::parse(source)?;
        policy.check().map_err(|(span, message)| settings::at(source, span, &message))?;
        Ok(policy)
    }

    /// What no single value shows to be wrong.
    fn check(&self) -> Result<(), (Range<usize>, String)> {
        let people = self.people.iter().map(|person| (person.name.span(), format!("the person `{}`", person.name())));
        let rules = self.rules.iter().map(|rule| (rule.name.span(), format!("the rule `{}`", rule.name())));
        let accounts =
            self.people.iter().flat_map(|person| &person.accounts).map(|(source, account)| {
                (account.span(), format!("the {} account `{}`", &**source, &**account.get_ref()))
            });
        let mut seen = HashSet::new();
        if let Some((span, what)) = people.chain(rules).chain(accounts).find(|(_, what)| !seen.insert(what.clone())) {
            return Err((span, format!("{what} is listed twice")));
        }
        for rule in &self.rules {
            let fault = match rule {
                _ if rule.when.trim().is_empty() => "needs a `when` that says which events qualify",
                _ if rule.from.is_empty() => "has an empty `from`, so nobody could set it off",
                Rule { access: Access::None, .. } => "needs the access `read-only` or `propose`",
                Rule { quiet: true, access: Access::ReadOnly, .. } => {
                    "is quiet and read-only, so nobody would hear of it"
                }
                Rule { repo: Some(repo), .. } if !self.permits(None, repo) => {
                    "names a repository that is not in `repos`"
                }
                Rule { report_to: Some(key), .. } if split_source(key).1.is_empty() => "has an empty `report_to`",
                _ => continue,
            };
            return Err((rule.name.span(), format!("the rule `{}` {fault}", rule.name())));
        }
        Ok(())
    }

    pub fn rule(&self, name: &str) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.name().eq_ignore_ascii_case(name.trim()))
    }

    /// The first thing that all spaces share, and that this Policy claims and `old` does not. An account counts, since
    /// it leads to its person's own machines.
    pub fn claim_beyond(&self, old: &Self) -> Option<String> {
        let repo = match &self.repos {
            None => old.repos.as_ref().map(|_| "every repository, by leaving out `repos`".into()),
            Some(all) => all.iter().find(|it| !old.permits(None, it)).map(|it| format!("the repository `{}`", &**it)),
        };
        let account = self.people.iter().find_map(|person| {
            let is_new = |(source, account): &(&str, &str)| old.account_of(person.name(), source) != Some(account);
            let (source, account) = person.accounts().find(is_new)?;
            Some(format!("the {source} account `{account}` to {}", person.name()))
        });
        let place = self.rules.iter().find_map(|rule| {
            let is_same = |known: &Rule| known.source == rule.source && known.report_to == rule.report_to;
            let place = rule.report_to.as_ref().filter(|_| !old.rules.iter().any(is_same))?;
            Some(format!("`{place}` as a place to report to"))
        });
        repo.or(account).or(place)
    }

    pub fn word_cap(&self) -> usize {
        self.attention.words.get().into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const RULE: &str = "[[rules]]\nname = 'a'\nsource = 'api'\nscope = ['*']\nwhen = 'always'\n";

    #[test]
    fn the_built_in_policy_states_the_defaults_and_its_examples_parse() {
        let (stated, unstated) = (Policy::parse(BUILT_IN).unwrap(), Policy::default());
        assert_eq!(
            format!("{:?}", (stated.mode, &stated.attention, &stated.pull_requests)),
            format!("{:?}", (unstated.mode, &unstated.attention, &unstated.pull_requests))
        );
        assert_eq!(crate::budget::limits(&stated), crate::budget::limits(&unstated));
        let examples = Policy::parse(&BUILT_IN.replace("\n#> ", "\n")).unwrap();
        assert_eq!((examples.rules.len(), examples.people.len()), (3, 1));
    }

    #[test]
    fn a_file_as_people_save_it_means_the_same() {
        let source = "\u{feff}mode = ' Auto'\r\n[[people]]\r\nname = 'Ada '\r\naccess = 'Read_Only'\r\naccounts = { GitHub = 'ADA' }\r\n";
        let policy = Policy::parse(source).unwrap();
        assert_eq!((policy.mode, policy.access_of("ada")), (Mode::Auto, Access::ReadOnly));
        assert_eq!(policy.person_with("github", "Ada").map(Person::name), Some("ada"));
    }

    #[test]
    fn errors_point_at_the_line() {
        for (source, start) in [
            ("\nmode = 'automatic'".into(), "line 2: unknown variant `automatic`"),
            ("[attention]\nword = 5".into(), "line 2: unknown field `word`"),
            ("[budgets]\nday = { tokens = -1 }".into(), "line 2: "),
            ("[[people]]\nname = 'a'\ntimezone = 'Mars/Base'".into(), "line 3: `Mars/Base` is not a time zone"),
            (format!("{RULE}{RULE}"), "line 7: the rule `a` is listed twice"),
            (format!("{RULE}paths = ['a[']"), "line 6: "),
            (format!("{RULE}quiet = true"), "line 2: the rule `a` is quiet and read-only"),
            (RULE.replace("api", "gihtub"), "line 3: `gihtub` is not a source"),
        ] {
            let error = Policy::parse(&source).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_damaged_file_parses_or_names_a_line(at in 0usize..3000, cut in 0usize..40, put in "\\PC{0,4}") {
            let mut chars: Vec<char> = BUILT_IN.replace("\n#> ", "\n").chars().collect();
            let at = at % chars.len();
            chars.splice(at..chars.len().min(at + cut), put.chars());
            prop_assert!(Policy::parse(&String::from_iter(chars)).err().is_none_or(|error| error.starts_with("line ")));
        }
    }
}
