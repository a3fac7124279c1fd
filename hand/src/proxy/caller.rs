//! One sandbox as the proxy knows it: whose it is, and what it has been refused.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeSet, HashSet, VecDeque},
    hash::Hash,
    rc::Rc,
};

use anyhow::{Error, Result};
use http::StatusCode;

use super::Proxy;
use crate::{
    audit::{Actor, Kind},
    policy::{Destination, HostRule},
};

/// How many different failures one command is told of.
const MOST_EXPLAINED: usize = 8;
/// For each set of things that are said only once.
const MOST_REMEMBERED: usize = 1000;

pub struct Caller {
    pub proxy: Rc<Proxy>,
    pub actor: Actor,
    /// The latest different failures, each with the count at which it last happened.
    failures: RefCell<VecDeque<(u64, String)>>,
    count: Cell<u64>,
    admitted: RefCell<HashSet<Destination>>,
    refused: RefCell<HashSet<String>>,
    wanted: RefCell<HashSet<HostRule>>,
}

/// Why a request was not passed on, or its answer not passed back.
pub struct Failure {
    pub status: StatusCode,
    pub why: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { status: StatusCode::BAD_GATEWAY, why: format!("{error:#}") }
    }
}

impl Caller {
    pub fn new(proxy: &Rc<Proxy>, actor: Actor) -> Rc<Self> {
        let (failures, count, admitted, refused, wanted) = Default::default();
        Rc::new(Self { proxy: proxy.clone(), actor, failures, count, admitted, refused, wanted })
    }

    pub fn record(&self, kind: Kind, text: &str) -> Result<()> {
        self.proxy.log.record(&self.actor, kind, text)
    }

    /// A name that is refused is not even looked up, so DNS carries nothing out.
    pub(super) fn admit(&self, wanted: &Destination) -> Result<(), Failure> {
        if !self.proxy.policy().admits(&self.actor.repo, wanted) {
            return Err(self.refuse_host(wanted, &format!("{} is not an allowed host", wanted.rule())));
        }
        if !self.admitted.borrow().contains(wanted) {
            self.record(Kind::Host, &wanted.to_string())?;
            is_news(&self.admitted, wanted);
        }
        Ok(())
    }

    pub(super) fn refuse_host(&self, wanted: &Destination, why: &str) -> Failure {
        let (rule, repo) = (wanted.rule(), &self.actor.repo);
        let why =
            format!("{why}. The machine's owner can admit it with `hand allow {} --repo {repo}`", rule.as_argument());
        if is_news(&self.proxy.told, &why) {
            tracing::warn!("{}: {}", self.actor.ticket, self.proxy.vault.redactor().text(&why));
        }
        is_news(&self.wanted, &rule);
        self.refuse(why)
    }

    pub(super) fn refuse(&self, why: String) -> Failure {
        if is_news(&self.refused, &why) {
            // It is refused whether or not that can be recorded.
            let _ = self.record(Kind::Refused, &why);
        }
        Failure { status: StatusCode::FORBIDDEN, why }
    }

    /// Most programs show only the status of a proxy's answer, so the reason is kept for the command's output.
    pub(super) fn note(&self, failure: &Failure) -> String {
        let why = self.proxy.vault.scrubber().text(&failure.why);
        let mut failures = self.failures.borrow_mut();
        self.count.update(|count| count + 1);
        failures.retain(|(_, other)| *other != why);
        if failures.len() == MOST_EXPLAINED {
            failures.pop_front();
        }
        failures.push_back((self.count.get(), why.clone()));
        why
    }

    /// Where [`Self::explain_since`] starts from.
    pub fn now(&self) -> u64 {
        self.count.get()
    }

    /// Lines to add to a command's output. There are usually none.
    pub fn explain_since(&self, start: u64) -> String {
        let failures = self.failures.borrow();
        failures.iter().filter(|(at, _)| *at > start).map(|(_, why)| format!("\n[hand: {why}]")).collect()
    }

    /// The hosts that were refused since this was last called.
    pub fn take_wanted(&self) -> BTreeSet<HostRule> {
        self.wanted.take().into_iter().collect()
    }
}

/// Remembers the item. Once the set is full nothing is news, so that a command cannot flood a log with refusals.
fn is_news<T: Clone + Eq + Hash>(seen: &RefCell<HashSet<T>>, item: &T) -> bool {
    let mut seen = seen.borrow_mut();
    seen.len() < MOST_REMEMBERED && seen.insert(item.clone())
}
