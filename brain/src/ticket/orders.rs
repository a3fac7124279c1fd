//! What a person tells a ticket from its page. Each order is a trigger of theirs, so it has only their authority.

use super::{
    placement,
    steer::{self, Admission},
};
use crate::{
    error::{Error, Result, refuse},
    gate::{Verb, mark::mark, parse_command},
    hints::Hint,
    ids::TriggerId,
    intake::{self, API},
    mandate::Mandate,
    space::Tx,
    states::{Class, Disposition, Enrollment, Sender, Stage},
    store::{
        decisions::{self, Decision},
        intake::NewTrigger,
        tickets::{self, Ticket},
        triggers::{self, Receipt},
    },
    text::headline,
};

#[derive(Clone, Copy)]
pub struct Speaker<'a> {
    pub account: &'a str,
    pub sender: Sender,
}

async fn say(tx: &mut Tx, who: Speaker<'_>, thread_key: &str, text: &str, key: Option<&str>) -> Result<Receipt> {
    let Speaker { account, sender } = who;
    let (space, event) = (tx.space, "message");
    tx.hint(Hint::Gate);
    let new = NewTrigger {
        space,
        source: API,
        thread_key,
        account,
        sender,
        key,
        event,
        addressed: true,
        text,
        schedule: None,
        target: None,
        delivered: Default::default(),
    };
    intake::receive(tx, new).await
}

fn is_over(ticket: &Ticket) -> bool {
    ticket.stage == Stage::Stopped || ticket.machine_state == Some(Enrollment::Revoked)
}

/// It goes into the ticket's own thread if that is the API's and no other ticket's, so that one result answers all.
pub async fn tell(tx: &mut Tx, ticket: &Ticket, who: Speaker<'_>, text: &str, key: Option<&str>) -> Result<Receipt> {
    let text = match parse_command(text) {
        Some((Verb::Stop, None)) => &format!("stop {}", ticket.id),
        Some((Verb::Continue, None)) if ticket.stage == Stage::Parked => &format!("continue {}", ticket.id),
        _ => text,
    };
    if is_over(ticket) && !matches!(parse_command(text), Some((Verb::Stop, _))) {
        refuse!("{} has ended for good, or its machine was revoked. Retry starts it afresh", ticket.id);
    }
    let is_alone = tickets::subscribed_to(tx, ticket.thread).await? == [ticket.id];
    let own = triggers::thread(tx, ticket.thread).await?.filter(|thread| thread.source == API && is_alone);
    let receipt = say(tx, who, &own.map_or(format!("panel/{}", ticket.id), |thread| thread.key), text, key).await?;
    tickets::subscribe(tx, ticket.id, receipt.thread_id).await?;
    Ok(receipt)
}

/// A ticket that gave up goes on where it was. One that cannot is asked for again, in the words that opened it.
pub async fn retry(tx: &mut Tx, ticket: &Ticket, who: Speaker<'_>) -> Result<Receipt> {
    if !is_over(ticket) {
        if !matches!(ticket.stage, Stage::Blocked | Stage::Dropped) {
            refuse!("{} is {}; only one that is blocked, dropped or stopped can be retried", ticket.id, ticket.stage);
        }
        return tell(tx, ticket, who, "Try again.", None).await;
    }
    let first = tx.trigger(ticket.trigger).await?;
    if first.class != Some(Class::Explicit) {
        refuse!("nobody asked for {}, so there is no request to repeat. Ask for it in your own words", ticket.id);
    }
    let key = format!("panel/{}/again", ticket.id);
    // Words such as "fix this" mean nothing away from their thread.
    let origin = format!("\n\n(First asked in {} on {}, as {}.)", first.thread_key, first.source, ticket.id);
    let text = if first.source == API { first.text } else { intake::fit(&(first.text + &origin)) };
    say(tx, who, &key, &text, Some(&key)).await
}

/// Opens the ticket that a rule would have opened, within that rule's limits and on the operator's word. The message
/// itself stays evidence.
pub async fn run_now(tx: &mut Tx, id: TriggerId, who: Speaker<'_>, repo: Option<&str>) -> Result<Ticket> {
    let (evidence, policy) = (tx.trigger(id).await?, tx.policy.clone());
    if evidence.outcome != Disposition::WouldAccept {
        refuse!("{id} is not waiting as `would_accept`: its outcome is `{}`", evidence.outcome);
    }
    let Some(rule) = evidence.rules.first().and_then(|name| policy.rule(name)) else {
        refuse!("the rule that would have accepted {id} is no longer in the Policy");
    };
    let text = format!(
        "Deal with {id}, which follows as evidence, under the rule `{}`. That rule covers this kind of event: {}",
        rule.name(),
        headline(&rule.when, usize::MAX)
    );
    let order = say(tx, who, &format!("panel/{id}"), &text, None).await?.trigger_id;
    let order = tx.trigger(order).await?;
    let derive = |repo| {
        let mandate =
            Mandate::derive(&policy, &order, Class::Explicit, Some(rule.name()), repo).map_err(Error::Refused);
        mandate.map(|mandate| Mandate { remote: evidence.remote.clone(), ..mandate })
    };
    let asked = derive(repo.filter(|_| evidence.remote.is_none()))?;
    let (repo, _) = placement::resolve(tx, &asked, asked.repo.as_deref(), None).await?;
    let mut ticket = super::open(tx, &order, &headline(&evidence.text, 60), derive(repo.as_deref())?, None).await?;
    steer::give(tx, &mut ticket, &evidence, Admission::Evidence).await?;

    let (person, reason) = (mark(&policy, &order).person, format!("{} ran it as {}", who.account, ticket.id));
    let decision = Decision {
        outcome: Disposition::Opened,
        reason: &reason,
        policy_version: tx.policy_version,
        marks: Some((Class::Explicit, person.as_deref())),
        rules: None,
    };
    decisions::set(tx, order.id, decision).await?;
    tx.decide(id, Disposition::Opened, &format!("{}; {reason}", evidence.reason)).await?;
    decisions::label(tx, id, true).await?;
    Ok(ticket)
}
