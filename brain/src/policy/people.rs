//! Whom the Policy lists, under which accounts, and what each may use.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::{Lower, Name, Policy, Source, Zone};
use crate::settings::word;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strangers {
    #[default]
    Ignored,
    Inferred,
}

/// Whether those whom a source counts among the team are listed without an entry of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Teammates {
    #[default]
    Listed,
    Strangers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    None,
    ReadOnly,
    Propose,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Person {
    pub(super) name: Spanned<Name>,
    #[serde(default)]
    pub(super) accounts: BTreeMap<Source, Spanned<Lower>>,
    #[serde(default = "propose", deserialize_with = "word")]
    pub access: Access,
    repos: Option<Vec<Lower>>,
    pub email: Option<Lower>,
    pub timezone: Option<Zone>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Bot {
    source: Source,
    account: Lower,
}

fn propose() -> Access {
    Access::Propose
}

impl Person {
    /// Each source, with the account there.
    pub fn accounts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.accounts.iter().map(|(source, account)| (&**source, &**account.get_ref()))
    }

    pub fn name(&self) -> &str {
        self.name.get_ref()
    }
}

impl Policy {
    pub fn people(&self) -> impl Iterator<Item = &Person> {
        self.people.iter()
    }

    pub fn person(&self, name: &str) -> Option<&Person> {
        self.people.iter().find(|person| person.name() == name)
    }

    pub fn person_with(&self, source: &str, account: &str) -> Option<&Person> {
        self.people.iter().find(|person| person.accounts.get(source).is_some_and(|own| own.get_ref().is(account)))
    }

    /// The person behind a token. Its name is theirs, unless it is listed as somebody's account.
    pub fn token_holder<'a>(&'a self, token_name: &'a str) -> &'a str {
        self.person_with(crate::intake::API, token_name).map_or(token_name, Person::name)
    }

    /// The name of a teammate who has no entry. It holds the source, so that nobody becomes a person of the Policy, or
    /// a machine's owner, by taking their name on a service.
    pub fn teammate(&self, source: &str, account: &str) -> Option<String> {
        (self.teammates == Teammates::Listed).then(|| format!("{}@{source}", account.to_lowercase()))
    }

    /// How a source names a person.
    pub fn account_of<'a>(&'a self, person: &'a str, source: &str) -> Option<&'a str> {
        let listed = self.person(person).and_then(|person| person.accounts.get(source));
        listed.map(|account| &**account.get_ref()).or_else(|| person.strip_suffix(source)?.strip_suffix('@'))
    }

    pub fn lists_bot(&self, source: &str, account: &str) -> bool {
        self.bots.iter().any(|bot| &*bot.source == source && bot.account.is(account))
    }

    pub fn access_of(&self, person: &str) -> Access {
        self.person(person).map_or(Access::Propose, |person| person.access)
    }

    /// Whether the space, and the person if there is one, may use a repository.
    pub fn permits(&self, person: Option<&str>, repo: &str) -> bool {
        let own = person.and_then(|name| self.person(name)).and_then(|person| person.repos.as_ref());
        [self.repos.as_ref(), own].into_iter().flatten().all(|list| list.iter().any(|listed| listed.is(repo)))
    }
}
