//! The values of secrets. They are in the daemon's memory and in requests to their hosts, and nowhere else.

mod source;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures_util::future::join_all;
pub use source::{Value, stored_at, stored_for};
use tokio::sync::Mutex;

use crate::{
    home::Home,
    policy::{self, Policy, Secret},
    redact::Redactor,
};

/// How long a command's answer is used before it is asked again.
const FRESH_FOR: Duration = Duration::from_secs(60);
/// A value that has been replaced may still be valid, so it goes on being redacted.
const VALUES_REMEMBERED: usize = 4;

pub struct Vault {
    home: Home,
    /// By repository and name. A secret that is removed stays here, for the redactor.
    entries: RefCell<BTreeMap<(String, String), Rc<Entry>>>,
    /// Made when they are first needed, and again after a new value.
    redactor: RefCell<Option<Rc<Redactor>>>,
    scrubber: RefCell<Option<Rc<Redactor>>>,
}

#[derive(Default)]
struct Entry {
    /// Newest first.
    values: RefCell<VecDeque<Value>>,
    /// The last command with its answer. It is locked while the command runs.
    answer: Mutex<Option<(String, Value)>>,
    fresh_until: Cell<Option<Instant>>,
}

impl Vault {
    pub fn new(home: Home) -> Self {
        Self { home, entries: RefCell::default(), redactor: RefCell::default(), scrubber: RefCell::default() }
    }

    /// Today's value. The redactors know it before this returns.
    pub async fn value(&self, policy: &Policy, repo: &str, name: &str, secret: &Secret) -> Result<Value> {
        let Some(command) = &secret.command else { return self.read_file(repo, name, secret) };
        let entry = self.entry(repo, name);
        let mut answer = entry.answer.lock().await;
        if let Some((_, value)) = answer.as_ref().filter(|(asked, _)| asked == command)
            && entry.fresh_until.get() > Some(Instant::now())
        {
            return Ok(value.clone());
        }
        let value = self.remember(&entry, Value::from_command(policy, command).await?);
        *answer = Some((command.clone(), value.clone()));
        entry.fresh_until.set(Some(Instant::now() + FRESH_FOR));
        Ok(value)
    }

    /// A host has turned the value down, so its command is asked again at the next use.
    pub fn doubt(&self, repo: &str, name: &str) {
        self.entry(repo, name).fresh_until.take();
    }

    /// Learns every value that takes no command. One that cannot be read is reported when it is used.
    pub fn learn_files(&self, policy: &Policy) {
        for repo in policy.repos.keys() {
            for (name, secret) in policy.secrets(repo).filter(|(_, secret)| secret.command.is_none()) {
                let _ = self.read_file(repo, name, secret);
            }
        }
    }

    /// Also runs those of this repository's commands that have never answered.
    pub async fn learn(&self, policy: &Policy, repo: &str) {
        self.learn_files(policy);
        let unknown = policy.secrets(repo).filter(|(name, _)| self.entry(repo, name).values.borrow().is_empty());
        join_all(unknown.map(|(name, secret)| self.value(policy, repo, name, secret))).await;
    }

    /// For all that leaves the machine.
    pub fn redactor(&self) -> Rc<Redactor> {
        let make = || Redactor::with_shapes(labelled(&self.known())).into();
        self.redactor.borrow_mut().get_or_insert_with(make).clone()
    }

    /// For responses. It leaves shapes alone, since a download may well hold a sample token.
    pub fn scrubber(&self) -> Rc<Redactor> {
        let make = || Redactor::of_values(labelled(&self.known())).into();
        self.scrubber.borrow_mut().get_or_insert_with(make).clone()
    }

    /// Finds what a repository's commits must not hold. Its labels are phrases.
    pub fn detector(&self, policy: &Policy, repo: &str) -> Redactor {
        let values = self.known().into_iter().map(|(name, value)| (format!("the value of ${name}"), value));
        let placeholder = |name: &str| (format!("the placeholder in ${name}"), policy::placeholder(repo, name));
        let all: Vec<_> = values.chain(policy.secrets(repo).map(|(name, _)| placeholder(name))).collect();
        Redactor::of_values(labelled(&all))
    }

    fn known(&self) -> Vec<(String, String)> {
        let mut known = Vec::new();
        for ((_, name), entry) in &*self.entries.borrow() {
            known.extend(entry.values.borrow().iter().map(|value| (name.clone(), value.expose().into())));
        }
        known
    }

    fn entry(&self, repo: &str, name: &str) -> Rc<Entry> {
        self.entries.borrow_mut().entry((repo.into(), name.into())).or_default().clone()
    }

    fn read_file(&self, repo: &str, name: &str, secret: &Secret) -> Result<Value> {
        let path = secret.file.clone().unwrap_or_else(|| stored_at(&self.home, repo, name));
        Ok(self.remember(&self.entry(repo, name), Value::from_file(&path)?))
    }

    fn remember(&self, entry: &Entry, value: Value) -> Value {
        let mut values = entry.values.borrow_mut();
        if values.front() != Some(&value) {
            values.retain(|other| *other != value);
            values.push_front(value.clone());
            values.truncate(VALUES_REMEMBERED);
            self.redactor.take();
            self.scrubber.take();
        }
        value
    }
}

fn labelled(pairs: &[(String, String)]) -> impl Iterator<Item = (&str, &str)> {
    pairs.iter().map(|(label, value)| (label.as_str(), value.as_str()))
}
