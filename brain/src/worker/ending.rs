//! The ways in which a Worker's turn ends.

use std::time::Duration;

use super::{Bench, team, tools::ReportState};
use crate::{
    error::{Result, refuse},
    ids::TriggerId,
    session::{Session, Turn, log::Answer},
    space::Tx,
    states::{InputState, ParkedFor, Stage},
    store::{
        inbox, inputs, jobs,
        leases::Wake,
        tickets::{self, Ticket},
    },
    text::clip,
    ticket::{self, review, steer},
};

const MAX_SUMMARY_CHARS: usize = 20_000;
/// How long a Worker may wait for nothing: with no job or subagent running and no question open.
const IDLE_GRACE: Duration = Duration::from_secs(10);
const NUDGE: &str = "No job is running, and nobody has heard from you: text outside `report` reaches no one. \
                     Go on with the work, or call `report`.";

pub async fn report(
    tx: &mut Tx,
    bench: &Bench,
    state: ReportState,
    summary: &str,
    replies: &[review::Reply],
) -> Result<Answer> {
    if summary.trim().is_empty() || summary.chars().count() > MAX_SUMMARY_CHARS {
        refuse!("`summary` must have 1 to {MAX_SUMMARY_CHARS} characters");
    }
    if let Some(me) = bench.team.me() {
        if !inbox::peek(tx, me.session, 1).await?.is_empty() {
            refuse!("not sent, because news has just come for you. Read it, and then report");
        }
    } else if inputs::of_ticket(tx, bench.ticket.id)
        .await?
        .iter()
        .any(|it| it.instruction && it.state == InputState::Unread)
    {
        refuse!(
            "not sent, because a person has just written to you. Read their message, which follows, and then report"
        );
    }
    let stage = match state {
        ReportState::Done => Stage::Done,
        ReportState::Question => Stage::Asking,
        ReportState::Blocked => Stage::Blocked,
        ReportState::Dropped => Stage::Dropped,
    };
    if bench.team.me().is_none() && bench.ticket.mandate.remote.is_some() {
        review::answer(tx, &bench.ticket, replies, summary).await?;
    }
    conclude(tx, bench, stage, summary).await.map(|()| Answer::last("Reported."))
}

async fn conclude(tx: &mut Tx, bench: &Bench, stage: Stage, summary: &str) -> Result<()> {
    if bench.team.me().is_some() {
        return team::finish(tx, bench, stage.as_str(), summary).await;
    }
    let mut ticket = tx.ticket(bench.ticket.id).await?;
    ticket::report::report(tx, &mut ticket, stage, summary).await
}

pub async fn blocked(tx: &mut Tx, bench: &Bench, summary: &str) -> Result<Turn> {
    conclude(tx, bench, Stage::Blocked, summary).await.map(|()| Turn::Over)
}

/// A subagent's fault is its parent's to deal with.
pub async fn fault(tx: &mut Tx, bench: &Bench, why: &str) -> Result<()> {
    if bench.team.me().is_some() {
        return conclude(tx, bench, Stage::Blocked, why).await;
    }
    let mut ticket = tx.ticket(bench.ticket.id).await?;
    park(tx, &mut ticket, why).await
}

pub async fn park(tx: &mut Tx, ticket: &mut Ticket, why: &str) -> Result<()> {
    ticket::park(tx, ticket, ParkedFor::Fault, &format!("Say \"continue\" to try again. {why}")).await
}

/// If the message was all that woke the ticket, it goes back to where it stood.
pub async fn hand_back(tx: &mut Tx, bench: &mut Bench, trigger: TriggerId, reason: &str) -> Result<Answer> {
    let mut ticket = tx.ticket(bench.ticket.id).await?;
    let inputs = inputs::of_ticket(tx, ticket.id).await?;
    if trigger == ticket.trigger {
        refuse!("{trigger} is what this ticket is for. If it cannot be done here, report `blocked`");
    }
    if !inputs.iter().any(|input| input.trigger == trigger && input.state == InputState::Read) {
        refuse!("{trigger} is not a message that you have been given since your last report");
    }
    steer::hand_back(tx, &ticket, trigger, reason).await?;
    let fell_back = steer::fall_back(tx, &mut ticket).await?;
    bench.ticket.mandate = ticket.mandate.clone();
    let owed = |input: &inputs::Input| {
        input.trigger != trigger && input.instruction && matches!(input.state, InputState::Unread | InputState::Read)
    };
    match ticket.resumed_from.filter(|_| !inputs.iter().any(owed) && ticket.commit == ticket.reported_commit) {
        None | Some(Stage::Asking) if fell_back && steer::park_unless_upheld(tx, &mut ticket).await? => {}
        None if fell_back => {
            return Ok(Answer::ok(format!("Handed back. Go on with your ticket. {}", *ticket.mandate)));
        }
        None => return Ok(Answer::ok("Handed back. Go on with your ticket.")),
        Some(Stage::Asking) => {
            (ticket.stage, ticket.resumed_from) = (Stage::Asking, None);
            tickets::update(tx, &ticket).await?;
        }
        Some(ended) => ticket::end(tx, &mut ticket, ended, None).await?,
    }
    Ok(Answer::last("Handed back."))
}

/// A turn that ends without a report is waiting, but not for ever when there is nothing to wait for.
pub async fn after_silence(tx: &mut Tx, bench: &Bench, session: &Session) -> Result<Turn> {
    let is_subagent = bench.team.me().is_some();
    let has_job = jobs::running(tx, bench.ticket.id).await?.iter().any(|job| job.session == session.lease.session);
    if has_job || bench.team.below().next().is_some() {
        return Ok(Turn::Rest(Wake::OnMail));
    }
    if bench.ticket.stage == Stage::Asking && !is_subagent {
        bench.workspace.rest();
        return Ok(Turn::Rest(Wake::OnMail));
    }
    let words = session.log.last_reply().map(|reply| reply.text.trim()).unwrap_or_default();
    if is_subagent && !words.is_empty() {
        return team::finish(tx, bench, "no report", &clip(words, MAX_SUMMARY_CHARS)).await.map(|()| Turn::Over);
    }
    if session.has_replied && !is_subagent {
        return Ok(Turn::Rest(Wake::OnMailOrAt(tx.now + IDLE_GRACE)));
    }
    if session.log.last_input() != Some(NUDGE) {
        return Ok(Turn::Ask(Some(NUDGE.to_owned().into())));
    }
    let words = clip(words, 4000);
    blocked(
        tx,
        bench,
        &format!("The Worker's model stopped without a report, also after a reminder. It last wrote: {words}"),
    )
    .await
}
