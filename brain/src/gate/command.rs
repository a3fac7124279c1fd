//! `stop` and `continue` as a whole message, which code carries out without a model.

use super::Route;
use crate::{
    budget,
    error::Result,
    hints::Hint,
    ids::TicketId,
    outbox,
    space::Tx,
    states::{Disposition, ParkedFor, Sender, Stage},
    store::{
        ledgers, sessions,
        tickets::{self, OpenFilter, Ticket},
        triggers::{self, Trigger},
    },
    ticket::{
        self,
        steer::{self, Admission},
    },
};

#[derive(Debug, PartialEq)]
pub enum Verb {
    Stop,
    Continue,
}

pub fn parse(text: &str) -> Option<(Verb, Option<TicketId>)> {
    let mut words = text.trim().trim_end_matches(['.', '!', '。', '！']).split_whitespace();
    let verb = match words.next()?.to_lowercase().as_str() {
        "stop" | "停" | "停止" => Verb::Stop,
        "continue" | "继续" => Verb::Continue,
        _ => return None,
    };
    let ticket = words.next().map(str::parse).transpose().ok()?;
    words.next().is_none().then_some((verb, ticket))
}

pub fn is_stop(trigger: &Trigger) -> bool {
    matches!(parse(without_mention(trigger)), Some((Verb::Stop, _)))
}

fn without_mention(trigger: &Trigger) -> &str {
    let rest = trigger.text.strip_prefix('@').and_then(|rest| rest.split_once(char::is_whitespace));
    rest.filter(|_| trigger.addressed).map_or(&trigger.text, |(_, words)| words)
}

/// None leaves the message to travel like any other.
pub async fn obey(tx: &mut Tx, trigger: &Trigger, person: &str, subscribed: &[Ticket]) -> Result<Option<Route>> {
    let Some((verb, named)) = parse(without_mention(trigger)) else { return Ok(None) };
    let space = tx.space;
    let mut meant = match named {
        Some(id) if trigger.addressed => tickets::get(tx, id).await?.into_iter().collect(),
        Some(id) => subscribed.iter().filter(|ticket| ticket.id == id).cloned().collect(),
        // With nothing said before it, it can only be about the person's own work.
        None if trigger.addressed && triggers::with_history(tx, &[trigger.id]).await?.is_empty() => {
            let stage = (verb == Verb::Continue).then_some(Stage::Parked);
            tickets::open(tx, space, OpenFilter { person: Some(person), stage, limit: Some(20), ..Default::default() })
                .await?
        }
        None => subscribed.to_vec(),
    };
    meant.retain(|ticket| ticket.space == space && steer::reaches(ticket, trigger) && !ticket.stage.has_ended());
    match (verb, &mut meant[..]) {
        (Verb::Stop, [ticket]) => {
            ticket::stop(tx, ticket, person).await?;
            Ok(Some(Route::new(Disposition::Stopped, format!("{person} stopped {}", ticket.id))))
        }
        // It must not wake an ended ticket or reach several Workers as an instruction.
        (Verb::Stop, _) => Ok(Some(super::to_router(tx, trigger, "it does not mean exactly one open ticket").await?)),
        (Verb::Continue, meant) => go_on(tx, trigger, meant).await,
    }
}

async fn go_on(tx: &mut Tx, trigger: &Trigger, meant: &mut [Ticket]) -> Result<Option<Route>> {
    let is_operator = trigger.sender == Sender::Operator;
    let (mut went_on, mut refusals) = (Vec::new(), Vec::new());
    let mut raised = false;
    for ticket in meant.iter_mut().filter(|ticket| ticket.stage == Stage::Parked) {
        // Only lost authority calls for the speaker's own. More budget leaves a rule's limits as they are.
        let takes_over = ticket.parked_for == Some(ParkedFor::Policy);
        let mut successor = match steer::admit(tx, ticket, trigger, takes_over).await? {
            Admission::Instruction { successor } => successor,
            Admission::Evidence | Admission::Barred(_) => {
                refusals.push(format!("{} stays parked: {} has no authority over it.", ticket.id, trigger.author()));
                continue;
            }
        };
        let (space, scopes) = (tx.space, budget::daily_scopes(tx, ticket.mandate.person.as_deref()));
        match ticket.parked_for {
            Some(ParkedFor::TicketBudget) => successor = Some(steer::with_more_budget(tx, ticket).await?.into()),
            Some(ParkedFor::DailyBudget) if is_operator => raised |= ledgers::raise(tx, space, &scopes).await?,
            Some(ParkedFor::DailyBudget) if ledgers::get(tx, space, &scopes).await?.iter().any(|l| l.exhausted) => {
                refusals.push(format!("{} stays parked: only an operator can raise today's budget.", ticket.id));
                continue;
            }
            _ => {}
        }
        ticket::resume(tx, ticket).await?;
        steer::give(tx, ticket, trigger, Admission::Instruction { successor }).await?;
        went_on.push(ticket.id.to_string());
    }
    if is_operator {
        let (space, scopes) = (tx.space, budget::daily_scopes(tx, None));
        raised |= ledgers::raise(tx, space, &scopes).await?;
    }
    if raised {
        wake_all_that_waited_for_budget(tx).await?;
        went_on.push("all that waited for today's budget".into());
    }
    if !refusals.is_empty() {
        outbox::notice(tx, trigger.thread, Some(trigger.id), &trigger.id.to_string(), &refusals.join(" ")).await?;
    }
    Ok(match (went_on.is_empty(), refusals.is_empty()) {
        (false, _) => Some(Route::new(Disposition::Continued, format!("continued {}", went_on.join(", ")))),
        (true, false) => Some(Route::new(Disposition::Answered, refusals.join(" "))),
        (true, true) => None,
    })
}

async fn wake_all_that_waited_for_budget(tx: &mut Tx) -> Result<()> {
    let space = tx.space;
    for mut ticket in tickets::open(tx, space, OpenFilter { stage: Some(Stage::Parked), ..Default::default() }).await? {
        if ticket.parked_for == Some(ParkedFor::DailyBudget) {
            ticket::resume(tx, &mut ticket).await?;
        }
    }
    tx.hint(Hint::Sessions);
    Ok(sessions::wake_judges(tx, space).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_message_is_a_command() {
        assert_eq!(parse(" Stop!\r\n"), Some((Verb::Stop, None)));
        assert_eq!(parse("继续。"), Some((Verb::Continue, None)));
        assert_eq!(parse("continue TKT_12."), Some((Verb::Continue, Some(TicketId(12)))));
        for text in ["stop?", "stop using tabs", "don't stop", "stop tkt_1 tkt_2", ""] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
