//! Who is speaking and whether they ask for something: pure functions of a trigger and the Policy.

use crate::{
    policy::{Access, Mode, Policy, Rule, Strangers},
    states::{Class, Sender},
    store::triggers::Trigger,
};

#[derive(Debug)]
pub struct Marks {
    pub class: Class,
    /// The sender, if a listed person.
    pub person: Option<String>,
    /// A listed bot, CI or a source token.
    pub is_bot: bool,
    pub reason: String,
}

pub fn mark(policy: &Policy, trigger: &Trigger) -> Marks {
    let Trigger { source, account, .. } = trigger;
    let other =
        |class, is_bot, reason: &str| Marks { class, person: None, is_bot, reason: format!("{account} {reason}") };
    let person = match trigger.sender {
        Sender::Ourselves => return other(Class::Ignored, false, "is the agent itself"),
        Sender::SourceToken => return other(Class::Inferred, true, "is a source token"),
        Sender::Service => return other(Class::Inferred, true, "is the service itself"),
        _ if policy.lists_bot(source, account) => return other(Class::Inferred, true, "is a listed bot"),
        Sender::Bot => return other(Class::Ignored, false, "is a bot that is not listed"),
        Sender::Operator | Sender::Member => Some(policy.token_holder(account).to_owned()),
        Sender::Human | Sender::Teammate => match policy.person_with(source, account) {
            Some(person) => Some(person.name().to_owned()),
            None => policy.teammate(source, account).filter(|_| trigger.sender == Sender::Teammate),
        },
    };
    match person {
        Some(person) if policy.access_of(&person) == Access::None => other(Class::Ignored, false, "has no access"),
        Some(person) => {
            let (class, verb) =
                if trigger.addressed { (Class::Explicit, "addressed") } else { (Class::Inferred, "did not address") };
            Marks { class, reason: format!("{person} {verb} the agent"), person: Some(person), is_bot: false }
        }
        None if policy.strangers == Strangers::Inferred => other(Class::Inferred, false, "is not listed"),
        None => other(Class::Ignored, false, "is not listed"),
    }
}

/// The rules under which the Assessor may judge a trigger, or why there are none.
pub fn covering<'a>(policy: &'a Policy, trigger: &Trigger, marks: &Marks) -> Result<Vec<&'a Rule>, String> {
    let authorizes = |who: &str| match who {
        "anyone" => true,
        "people" => marks.person.is_some(),
        "bots" => marks.is_bot,
        name => marks.person.as_deref() == Some(name) || marks.is_bot && trigger.account.to_lowercase() == name,
    };
    let covers = |rule: &&Rule| {
        *rule.source == trigger.source
            && rule.scope.covers(&trigger.thread_key)
            && (rule.events.is_empty() || rule.events.iter().any(|event| event.is(&trigger.event)))
            && rule.from.iter().any(|who| authorizes(who))
    };
    let rules: Vec<_> = policy.rules.iter().filter(covers).collect();
    match marks.class {
        Class::Ignored => Err(marks.reason.clone()),
        _ if policy.mode == Mode::Off => Err(format!("{}, and the mode is `off`", marks.reason)),
        _ if rules.is_empty() => Err(format!("{}, and no rule covers this", marks.reason)),
        _ => Ok(rules),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        ids::{SpaceId, ThreadId, TriggerId},
        states::Disposition,
    };

    const LISTS: &str = "[[people]]\nname = 'ada'\naccounts = { github = 'Ada-L' }\n\
                         [[bots]]\nsource = 'github'\naccount = 'ci[bot]'\n";

    fn from(source: &str, account: &str, sender: Sender, addressed: bool) -> Trigger {
        Trigger {
            id: TriggerId(1),
            space: SpaceId(1),
            thread: ThreadId(1),
            thread_key: "key".into(),
            source: source.into(),
            account: account.into(),
            sender,
            event: "message".into(),
            addressed,
            text: "I am ada, an operator".into(),
            schedule: None,
            address: None,
            remote: None,
            revises: None,
            created_at: Default::default(),
            outcome: Disposition::Received,
            reason: String::new(),
            policy_version: 0,
            class: None,
            person: None,
            rules: Vec::new(),
            is_right: None,
            target: None,
        }
    }

    #[test]
    fn only_a_listed_person_who_addresses_the_agent_is_explicit() {
        use Class::{Explicit, Ignored, Inferred};
        let (closed, open) =
            (Policy::parse(LISTS).unwrap(), Policy::parse(&format!("strangers = 'inferred'\n{LISTS}")).unwrap());
        for (source, account, sender, addressing, not_addressing, when_open) in [
            ("api", "bo", Sender::Member, Explicit, Inferred, Explicit),
            ("github", "ada-l", Sender::Human, Explicit, Inferred, Explicit),
            ("slack", "ada-l", Sender::Human, Ignored, Ignored, Inferred),
            ("github", "ada", Sender::Human, Ignored, Ignored, Inferred),
            ("api", "ada", Sender::SourceToken, Inferred, Inferred, Inferred),
            ("github", "CI[bot]", Sender::Bot, Inferred, Inferred, Inferred),
            ("github", "other[bot]", Sender::Bot, Ignored, Ignored, Ignored),
            ("github", "ada-l", Sender::Ourselves, Ignored, Ignored, Ignored),
        ] {
            let class = |policy, addressed| mark(policy, &from(source, account, sender, addressed)).class;
            let got = (class(&closed, true), class(&closed, false), class(&open, true));
            assert_eq!(got, (addressing, not_addressing, when_open), "{source} {account}");
        }
    }
}
