//! What a draft Policy would have made of past triggers. Only the tokens that it spends are recorded.

use std::collections::{BTreeMap, HashMap, hash_map};

use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::{Mode, Policy, Rule};
use crate::{
    brain::Brain,
    budget,
    desk::assessor,
    error::Result,
    gate::mark::{self, mark},
    ids::{SpaceId, ThreadId, TriggerId},
    money::Amount,
    states::{Class, Disposition, RoleName},
    store::{
        Time, replicas,
        triggers::{self, Trigger},
    },
    text::headline,
};

pub const MAX_TRIGGERS: i64 = 20_000;
const CALLS_AT_ONCE: usize = 8;

#[derive(Default, Serialize, schemars::JsonSchema)]
pub struct Replay {
    /// How many were replayed: the newest, at most `MAX_TRIGGERS`.
    pub triggers: usize,
    pub changes: Vec<Change>,
    /// Those that needed the Assessor and got no verdict, and why.
    pub not_judged: usize,
    pub not_judged_because: Option<String>,
    pub calls_needed: usize,
    /// What all the needed calls should cost at most.
    pub estimate: Amount,
    pub calls_made: usize,
    pub cost: Amount,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Change {
    pub trigger: TriggerId,
    pub text: String,
    pub was: Disposition,
    pub would_be: Disposition,
    pub reason: String,
}

enum Forecast {
    Same,
    Certain(Disposition, String),
    NeedsAssessor,
}

/// A verdict stands where the same rules cover the trigger as did then.
fn forecast(draft: &Policy, then: &Policy, trigger: &Trigger) -> Forecast {
    use Disposition::{Filtered, Opened, WouldAccept};
    let marks = mark(draft, trigger);
    let rules = match marks.class {
        Class::Ignored => return Forecast::Certain(Filtered, marks.reason),
        Class::Explicit if trigger.class == Some(Class::Explicit) => return Forecast::Same,
        Class::Explicit => return Forecast::Certain(Disposition::WithRouter, marks.reason),
        Class::Inferred => mark::covering(draft, trigger, &marks),
    };
    let went_to_a_ticket = matches!(trigger.outcome, Disposition::Read | Disposition::Stopped | Disposition::Continued);
    let judged_alike =
        |rules: &[&Rule]| mark::covering(then, trigger, &mark(then, trigger)).is_ok_and(|old| old == rules);
    match rules {
        _ if went_to_a_ticket || !trigger.outcome.is_final() => Forecast::Same,
        Err(why) => Forecast::Certain(Filtered, why),
        Ok(rules) if !judged_alike(&rules) => Forecast::NeedsAssessor,
        Ok(_) if matches!(trigger.outcome, Opened | WouldAccept) => {
            Forecast::Certain(accepted(draft), "the mode differs".into())
        }
        Ok(_) => Forecast::Same,
    }
}

fn accepted(draft: &Policy) -> Disposition {
    if draft.mode == Mode::Auto { Disposition::Opened } else { Disposition::WouldAccept }
}

impl Replay {
    fn note(&mut self, trigger: &Trigger, would_be: Disposition, reason: String) {
        if would_be != trigger.outcome {
            let text = headline(&trigger.text, 100);
            self.changes.push(Change { trigger: trigger.id, text, was: trigger.outcome, would_be, reason });
        }
    }
}

pub async fn replay(brain: &Brain, space: SpaceId, draft: &Policy, since: Time, max_calls: usize) -> Result<Replay> {
    let mut replay = Replay::default();
    let mut threads: BTreeMap<ThreadId, Vec<Trigger>> = BTreeMap::new();
    let mut past_policies = HashMap::new();
    let mut conn = brain.db.conn().await?;
    let mut ids = triggers::since(&mut conn, space, since, MAX_TRIGGERS).await?;
    ids.sort();
    replay.triggers = ids.len();
    for page in ids.chunks(200) {
        for mut trigger in triggers::get_all(&mut conn, page).await? {
            let version = trigger.policy_version;
            if let hash_map::Entry::Vacant(unread) = past_policies.entry(version) {
                unread.insert(brain.policy(&mut conn, space, version).await?);
            }
            match forecast(draft, &past_policies[&version], &trigger) {
                Forecast::Same => {}
                Forecast::Certain(outcome, reason) => replay.note(&trigger, outcome, reason),
                Forecast::NeedsAssessor => {
                    trigger.text = crate::text::clip(&trigger.text, assessor::CARD_CHARS).into();
                    threads.entry(trigger.thread).or_default().push(trigger);
                }
            }
        }
    }
    drop(conn);

    let batches: Vec<_> = threads.values().flat_map(|thread| thread.chunks(crate::desk::BATCH_LIMIT)).collect();
    let persona = brain.persona(RoleName::Assessor);
    replay.calls_needed = batches.len();
    for batch in &batches {
        replay.estimate = replay.estimate + persona.engine.estimate(assessor::dry_run(persona, draft, batch).bytes());
    }
    for batch in batches.iter().skip(max_calls) {
        replay.not_judged += batch.len();
        replay.not_judged_because = Some(format!("the limit of {max_calls} calls"));
    }
    let calls: Vec<_> = batches.iter().take(max_calls).map(|batch| judge(brain, space, draft, batch)).collect();
    let results: Vec<_> = stream::iter(calls).buffered(CALLS_AT_ONCE).collect().await;
    for (batch, result) in batches.iter().zip(results) {
        let (verdicts, trouble) = match result? {
            Ok((verdicts, cost)) => {
                (replay.calls_made, replay.cost) = (replay.calls_made + 1, replay.cost + cost);
                (verdicts, "the Assessor left them out".into())
            }
            Err(why) => (Vec::new(), why),
        };
        for trigger in *batch {
            match verdicts.iter().find(|verdict| verdict.trigger == trigger.id) {
                Some(verdict) if verdict.accepted => replay.note(trigger, accepted(draft), verdict.reason.clone()),
                Some(verdict) => replay.note(trigger, Disposition::Ignored, verdict.reason.clone()),
                None => (replay.not_judged, replay.not_judged_because) = (replay.not_judged + 1, Some(trouble.clone())),
            }
        }
    }
    replay.changes.sort_by_key(|change| change.trigger);
    Ok(replay)
}

/// One Assessor call, reserved from the day's budget like any other. The inner error says why there is no verdict.
async fn judge(
    brain: &Brain,
    space: SpaceId,
    draft: &Policy,
    batch: &[Trigger],
) -> Result<Result<(Vec<assessor::Verdict>, Amount), String>> {
    let persona = brain.persona(RoleName::Assessor);
    let conversation = assessor::dry_run(persona, draft, batch);
    let mut tx = brain.begin(space).await?;
    if replicas::is_paused(&mut tx).await? {
        return Ok(Err("all work is paused".into()));
    }
    let allowance = match budget::reserve(&mut tx, None, persona.engine.estimate(conversation.bytes()), 1).await? {
        Ok(allowance) => allowance,
        Err(_) => return Ok(Err("today's budget is used up".into())),
    };
    tx.commit().await?;
    let reply = persona.engine.model.call(&conversation).await;
    let cost = reply.as_ref().map(|reply| persona.engine.prices.cost(reply.usage)).unwrap_or_default();
    let mut tx = brain.begin(space).await?;
    budget::give_back(&mut tx, &allowance.scopes, allowance.amount - cost).await?;
    tx.commit().await?;
    Ok(reply.map(|reply| (assessor::verdicts(&reply), cost)).map_err(|failure| failure.message))
}
