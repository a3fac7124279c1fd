//! One sandbox as the proxy knows it: whose it is, and what it has been refused.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeSet, HashSet, VecDeque},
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
    logged: RefCell<HashSet<String>>,
    wanted: RefCell<BTreeSet<HostRule>>,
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
        let (failures, count, logged, wanted) = Default::default();
        Rc::new(Self { proxy: proxy.clone(), actor, failures, count, logged, wanted })
    }

    pub fn record(&self, kind: Kind, text: &str) -> Result<()> {
        self.proxy.log.record(&self.actor, kind, text)
    }

    fn record_once(&self, kind: Kind, text: &str) -> Result<()> {
        let mut logged = self.logged.borrow_mut();
        if !logged.contains(text) {
            self.record(kind, text)?;
            if logged.len() == MOST_REMEMBERED {
                logged.clear();
            }
            logged.insert(text.into());
        }
        Ok(())
    }

    /// A name that is refused is not even looked up, so DNS carries nothing out.
    pub(super) fn admit(&self, wanted: &Destination) -> Result<(), Failure> {
        if self.proxy.policy().admits(&self.actor.repo, wanted) {
            return Ok(self.record_once(Kind::Host, &wanted.to_string())?);
        }
        Err(self.refuse_host(wanted, &format!("{} is not an allowed host", wanted.rule())))
    }

    pub(super) fn refuse_host(&self, wanted: &Destination, why: &str) -> Failure {
        let (rule, repo) = (wanted.rule(), &self.actor.repo);
        let why =
            format!("{why}. The machine's owner can admit it with `hand allow {} --repo {repo}`", rule.as_argument());
        let mut told = self.proxy.told.borrow_mut();
        if told.len() < MOST_REMEMBERED && told.insert(why.clone()) {
            tracing::warn!("{}: {}", self.actor.ticket, self.proxy.vault.redactor().text(&why));
        }
        if self.wanted.borrow().len() < MOST_REMEMBERED {
            self.wanted.borrow_mut().insert(rule);
        }
        self.refuse(why)
    }

    pub(super) fn refuse(&self, why: String) -> Failure {
        // It is refused whether or not that can be recorded.
        let _ = self.record_once(Kind::Refused, &why);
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
        self.wanted.take()
    }
}
