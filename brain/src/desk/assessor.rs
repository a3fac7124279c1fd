//! The slow path: a light model judges one thread's inferred triggers by the rules, in a context that is thrown away.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Judge,
    batch::{Batch, Offered},
};
use crate::{
    error::{Error, Result, refuse},
    gate::mark::{covering, mark},
    ids::TriggerId,
    mandate::Mandate,
    model::{Call, Conversation, Reply, Tool},
    policy::{Mode, Policy, Rule},
    recall::cards,
    session::{
        Persona, Session,
        log::{Answer, Log},
        tools::{describe, given, parse},
    },
    space::Tx,
    states::{Class, Disposition},
    store::{decisions, tickets, triggers::Trigger},
    text::{Text, headline},
    ticket::{self, placement},
};

pub const PROMPT: &str = include_str!("../../prompts/assessor.md");

pub const CARD_CHARS: usize = 3000;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum AssessorTool {
    /// Accept a message as work under one of its rules.
    OpenTicket {
        trigger: TriggerId,
        /// A few words, which also name the branch.
        title: Text,
        /// Needed only when several rules cover the message.
        rule: Option<Text>,
        /// Why it qualifies, for the operator who reviews your decisions.
        reason: Option<Text>,
        /// Only if an error asks for it.
        repo: Option<Text>,
    },
    /// Leave a message alone.
    Ignore { trigger: TriggerId, reason: Text },
}

pub fn tools() -> Vec<Tool> {
    describe::<AssessorTool>()
}

fn rules_for<'a>(policy: &'a Policy, trigger: &Trigger) -> Result<Vec<&'a Rule>, String> {
    covering(policy, trigger, &mark(policy, trigger))
}

fn rule_lines<'a>(policy: &Policy, triggers: impl Iterator<Item = &'a Trigger>) -> Vec<String> {
    let covering: Vec<_> = triggers.flat_map(|trigger| rules_for(policy, trigger)).flatten().map(Rule::name).collect();
    let rules = policy.rules.iter().filter(|rule| covering.contains(&rule.name()));
    rules.map(|rule| format!("Rule {}: {}", rule.name(), headline(&rule.when, usize::MAX))).collect()
}

fn card(trigger: &Trigger, note: &str) -> String {
    let about =
        format!("thread {:?}; event {:?}; rules: {}", trigger.thread_key, trigger.event, trigger.rules.join(", "));
    cards::message(trigger, &[&about, note], CARD_CHARS)
}

pub struct Assessor;

impl Judge for Assessor {
    const CONTEXT_BYTES: usize = 0;

    async fn opening(_: &mut Tx) -> Result<String> {
        Ok(String::new())
    }

    async fn facts(tx: &mut Tx, items: &[Offered]) -> Result<Vec<String>> {
        Ok(rule_lines(&tx.policy, items.iter().filter_map(Offered::trigger)))
    }

    fn card(item: &Offered) -> String {
        item.trigger().map(|trigger| card(trigger, &item.mail.text)).unwrap_or_default()
    }

    async fn act(tx: &mut Tx, batch: &mut Batch, session: &Session, call: &Call) -> Result<Answer> {
        let tool = parse(call, &session.log)?;
        let (AssessorTool::OpenTicket { trigger, .. } | AssessorTool::Ignore { trigger, .. }) = &tool;
        let (trigger, done) = batch.cite(*trigger)?;
        if !done.is_empty() {
            refuse!("{} has been decided", trigger.id);
        }
        let (outcome, reason) = match tool {
            AssessorTool::Ignore { reason, .. } => (Disposition::Ignored, reason.into()),
            AssessorTool::OpenTicket { title, rule, reason, repo, .. } => {
                let (outcome, what) = accept(tx, &trigger, &title, given(&rule), given(&repo)).await?;
                (outcome, format!("{what}: {}", given(&reason).unwrap_or(&title)))
            }
        };
        batch.dispose(tx, &trigger, outcome, &headline(&reason, 400)).await?;
        Ok(Answer::ok("Recorded."))
    }

    async fn leave_undecided(tx: &mut Tx, item: &Offered, why: &str) -> Result<()> {
        match item.trigger() {
            Some(trigger) => tx.decide(trigger.id, Disposition::Undecided, why).await,
            None => Ok(()),
        }
    }
}

/// The mode and the rules are those of this moment, whatever they were when the model was called.
async fn accept(
    tx: &mut Tx,
    trigger: &Trigger,
    title: &str,
    rule: Option<&str>,
    repo: Option<&str>,
) -> Result<(Disposition, String)> {
    let policy = tx.policy.clone();
    let rules = match rules_for(&policy, trigger) {
        Ok(rules) => rules,
        Err(why) => return Ok((Disposition::Filtered, why)),
    };
    let rule = match (rule.map(|name| policy.rule(name)), &rules[..]) {
        (None, [only]) => only.name(),
        (Some(Some(named)), _) if rules.contains(&named) => named.name(),
        _ => refuse!("`rule` must be one of: {}", rules.iter().map(|rule| rule.name()).collect::<Vec<_>>().join(", ")),
    };
    decisions::set_rule(tx, trigger.id, rule).await?;
    if policy.mode != Mode::Auto {
        return Ok((Disposition::WouldAccept, format!("{rule} would accept it")));
    }
    let subscribed = ticket::steer::followers(tx, trigger).await?;
    if let Some(open) = tickets::get_all(tx, &subscribed).await?.iter().find(|ticket| !ticket.stage.has_ended()) {
        refuse!("{} is already at work in this thread: ignore this message", open.id);
    }
    let named = crate::store::targets::repo(tx, trigger).await?;
    let derive = |repo| Mandate::derive(&policy, trigger, Class::Inferred, Some(rule), repo).map_err(Error::Refused);
    let mut mandate = derive(None)?;
    if mandate.repo.is_none() {
        let repo = named.as_deref().or(repo).filter(|_| trigger.remote.is_none());
        mandate = derive(placement::resolve(tx, &mandate, repo, None).await?.0.as_deref())?;
    }
    let ticket = ticket::open(tx, trigger, title, mandate, None).await?;
    Ok((Disposition::Opened, format!("opened {} under {rule}", ticket.id)))
}

/// The request that would judge these triggers under a draft Policy.
pub fn dry_run(persona: &Persona, draft: &Policy, triggers: &[Trigger]) -> Conversation {
    let card = |trigger: &Trigger| {
        let rules = rules_for(draft, trigger).into_iter().flatten().map(|rule| rule.name().into()).collect();
        card(&Trigger { rules, ..trigger.clone() }, "")
    };
    let mut conversation = persona.conversation("replay");
    let rules = rule_lines(draft, triggers.iter()).join("\n");
    conversation.push_input(&crate::text::paragraphs([rules].into_iter().chain(triggers.iter().map(card))), &[]);
    conversation
}

pub struct Verdict {
    pub trigger: TriggerId,
    pub accepted: bool,
    pub reason: String,
}

/// Reads the reply to a dry run, and acts on none of it.
pub fn verdicts(reply: &Reply) -> Vec<Verdict> {
    let verdict = |call| {
        let (trigger, accepted, reason) = match parse(call, &Log::default()).ok()? {
            AssessorTool::OpenTicket { trigger, title, reason, .. } => (trigger, true, reason.unwrap_or(title)),
            AssessorTool::Ignore { trigger, reason } => (trigger, false, reason),
        };
        Some(Verdict { trigger, accepted, reason: headline(&reason, 300) })
    };
    reply.calls.iter().filter_map(verdict).collect()
}
