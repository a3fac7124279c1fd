//! A ticket's authority, derived from a trigger and the Policy and from nothing that a model says.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    budget,
    gate::mark::{covering, mark},
    ids::TriggerId,
    money::Amount,
    policy::{Access, Mode, Paths, Policy},
    states::Class,
    store::triggers::Trigger,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Mandate {
    /// What it rests on.
    pub trigger: TriggerId,
    pub class: Class,
    /// On whose behalf. An inferred Mandate is on the team's.
    pub person: Option<String>,
    pub rule: Option<String>,
    /// None until a machine offers one.
    pub repo: Option<String>,
    /// The repository's place on a forge. A thread on a repository fixes it, and otherwise the machine does.
    #[serde(default)]
    pub remote: Option<String>,
    pub access: Access,
    pub paths: Paths,
    pub max_diff_lines: Option<u32>,
    pub escalate: Option<String>,
    pub quiet: bool,
    /// A delivery needs a reproduction that holds.
    #[serde(default)]
    pub reproduce: bool,
    pub model: Option<String>,
    pub budget: Amount,
}

impl Mandate {
    /// A rule is the ground of an inferred Mandate, and only narrows an explicit one. The error says what is missing.
    pub fn derive(
        policy: &Policy,
        trigger: &Trigger,
        class: Class,
        rule: Option<&str>,
        repo: Option<&str>,
    ) -> Result<Self, String> {
        let marks = mark(policy, trigger);
        let rule = rule.map(|name| policy.rule(name).ok_or(format!("there is no rule `{name}`"))).transpose()?;
        let (person, access) = match (class, rule) {
            (Class::Explicit, _) => {
                let person = marks.person.ok_or(format!("{} may not ask for work", trigger.author()))?;
                let access = policy.access_of(&person);
                (Some(person), rule.map_or(access, |rule| rule.access.min(access)))
            }
            _ if policy.mode != Mode::Auto => return Err("the mode is not `auto`".into()),
            (_, Some(rule)) if covering(policy, trigger, &marks)?.contains(&rule) => (None, rule.access),
            _ => return Err(format!("the rule does not cover {}", trigger.id)),
        };
        let repo = match (rule.and_then(|rule| rule.repo.as_ref()), repo) {
            (Some(fixed), Some(asked)) if !fixed.is(asked) => {
                return Err(format!("the rule is for the repository {}", &**fixed));
            }
            (fixed, asked) => asked.or(fixed.map(|fixed| &**fixed)),
        };
        if let Some(repo) = repo.filter(|repo| !policy.permits(person.as_deref(), repo)) {
            return Err(format!("{} may not use the repository {repo}", person.as_deref().unwrap_or("this space")));
        }
        let budget = budget::limits(policy).ticket;
        let quiet = class == Class::Inferred && rule.is_some_and(|rule| rule.quiet);
        Ok(Self {
            trigger: trigger.id,
            class,
            person,
            rule: rule.map(|rule| rule.name().into()),
            repo: repo.map(Into::into),
            remote: trigger.remote.clone(),
            access,
            paths: rule.map(|rule| rule.paths.clone()).unwrap_or_default(),
            max_diff_lines: rule.and_then(|rule| rule.max_diff_lines),
            escalate: rule.and_then(|rule| rule.escalate.clone()),
            quiet,
            reproduce: rule.and_then(|rule| rule.reproduce).unwrap_or(quiet),
            model: rule.and_then(|rule| rule.model.clone()),
            budget: rule.map_or(budget, |rule| rule.budget.or(budget)),
        })
    }

    /// Whether `policy` would still grant all of this. Returns what it would grant.
    pub fn upheld_by(&self, policy: &Policy, trigger: &Trigger) -> Result<Self, String> {
        let now = Self::derive(policy, trigger, self.class, self.rule.as_deref(), self.repo.as_deref())?;
        if now.person != self.person {
            Err("the account that asked is now another person's".into())
        } else if now.access < self.access {
            Err("it may no longer propose changes".into())
        } else if !now.paths.include(&self.paths) {
            Err("the paths that it may change are narrower".into())
        } else if now.max_diff_lines.unwrap_or(u32::MAX) < self.max_diff_lines.unwrap_or(u32::MAX) {
            Err("the diff that it may propose is smaller".into())
        } else if now.reproduce && !self.reproduce {
            Err("it must now reproduce what it fixes".into())
        } else {
            Ok(now)
        }
    }
}

/// As a Worker is told it.
impl fmt::Display for Mandate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.person, &self.rule) {
            (Some(person), _) => write!(f, "Mandate: {person} asked for this.")?,
            (None, rule) => {
                write!(f, "Mandate: nobody asked; the rule `{}` allows this.", rule.as_deref().unwrap_or(""))?
            }
        }
        f.write_str(match self.access {
            Access::Propose => " You may propose changes.",
            _ => " It is read-only: investigate and report. You cannot edit, write or deliver.",
        })?;
        if !self.paths.patterns().is_empty() {
            write!(f, " Only these paths may change: {}.", self.paths.patterns().join(", "))?;
        }
        if let Some(lines) = self.max_diff_lines {
            write!(f, " At most {lines} lines may be added and removed in all.")?;
        }
        if let Some(when) = &self.escalate {
            write!(f, " Stop and report a question if this holds: {when}")?;
        }
        if self.reproduce {
            f.write_str(" `deliver` needs a `reproduction`. If you cannot reproduce the bug, report `dropped`.")?;
        }
        if self.quiet {
            f.write_str(" It is quiet: nobody hears of it unless you deliver, and a question ends it.")?;
        }
        Ok(())
    }
}
