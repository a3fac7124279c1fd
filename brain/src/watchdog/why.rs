//! Why something stands as it does, in code's own words and with the records that show it.

use serde::Serialize;

use crate::{
    error::{Result, not_found, refuse},
    ids::{ObjectId, SessionId, TicketId, TriggerId},
    recall::{Viewer, progress},
    session::log::Entry,
    states::{Disposition, InputState, Stage},
    store::{
        Conn, Time,
        incidents::{self, Incident},
        inputs, jobs, machines, moves, replicas, sessions, spaces, tickets, triggers, vitals,
    },
    text::headline,
};

const LAST_ENTRIES: i64 = 8;

#[derive(Default, Serialize, schemars::JsonSchema)]
pub struct Why {
    pub answer: String,
    pub evidence: Vec<String>,
    /// Its own, and for an operator those of the whole system that last.
    pub incidents: Vec<Incident>,
}

pub async fn why(conn: &mut Conn, viewer: &Viewer<'_>, id: ObjectId) -> Result<Why> {
    let mut why = match id {
        ObjectId::Trigger(id) => trigger(conn, viewer, id).await?,
        ObjectId::Ticket(id) => ticket(conn, viewer, id).await?,
        ObjectId::Session(id) => session(conn, viewer, id).await?,
        ObjectId::Thread(id) => {
            let latest = triggers::in_thread(conn, id, i64::MAX, 1).await?.pop().filter(|it| viewer.is_in(it.space));
            trigger(conn, viewer, latest.ok_or_else(|| not_found(format!("a message in {id}")))?.id).await?
        }
        ObjectId::Machine(id) => {
            let machine = machines::get(conn, id).await?.ok_or_else(|| not_found(id))?;
            let state = match (moves::offline_since(conn, id).await?, &machine.unavailable) {
                (Some(time), _) => format!("has been offline since {}", at(time)),
                (None, Some(why)) => format!("takes no work: {why}"),
                (None, None) => format!("is online, with {} ticket(s) for {} slot(s)", machine.load, machine.slots),
            };
            Why { answer: format!("{id} is {} and {state}.", machine.state), ..Why::default() }
        }
        other => {
            refuse!("there is nothing to explain about {other}: give a ticket, trigger, thread, session or machine")
        }
    };
    if vitals::live_replicas(conn).await? == 0 {
        why.evidence.push("No replica is alive, so nothing moves.".into());
    }
    if replicas::is_paused(conn).await? {
        why.evidence.push("All work is paused; an operator can run `brain resume`.".into());
    }
    if matches!(viewer, Viewer::Operator) {
        let open = incidents::list(conn, true, i64::MAX, 100).await?;
        why.incidents.extend(open.into_iter().filter(|incident| incident.session.is_none()));
    }
    Ok(why)
}

fn at(time: Time) -> impl std::fmt::Display {
    time.format("%F %T UTC")
}

async fn trigger(conn: &mut Conn, viewer: &Viewer<'_>, id: TriggerId) -> Result<Why> {
    let trigger = triggers::get(conn, id).await?.filter(|it| viewer.is_in(it.space)).ok_or_else(|| not_found(id))?;
    let taker = inputs::of_trigger(conn, id).await?.into_iter().rfind(|input| input.state != InputState::HandedBack);
    let mut why = match (taker, trigger.outcome) {
        (Some(input), _) => ticket(conn, viewer, input.ticket).await?,
        (None, Disposition::WithRouter) => {
            let router = spaces::router(conn, trigger.space).await?;
            session(conn, viewer, router).await?
        }
        _ => Why::default(),
    };
    let fate = match trigger.outcome {
        Disposition::Received => "waits at the gate".into(),
        outcome => format!("is {outcome}, by version {} of the Policy: {}", trigger.policy_version, trigger.reason),
    };
    why.answer = format!("{id} {}. {}", fate.trim_end_matches('.'), why.answer).trim_end().into();
    let class = trigger.class.map(|class| format!(", and counts as {class}")).unwrap_or_default();
    let came = format!("{}: {id} came from {} by {}{class}.", at(trigger.created_at), trigger.author(), trigger.source);
    why.evidence.insert(0, came);
    Ok(why)
}

async fn ticket(conn: &mut Conn, viewer: &Viewer<'_>, id: TicketId) -> Result<Why> {
    let ticket = tickets::get(conn, id).await?.filter(|it| viewer.sees_ticket(it)).ok_or_else(|| not_found(id))?;
    let cause = match ticket.stage {
        Stage::Working | Stage::WaitingForMachine => progress::doing(conn, &ticket).await?,
        _ => ticket.note.clone().or(ticket.summary.clone()),
    };
    let answer = format!("{id} is {}: {}", ticket.stage, headline(&cause.unwrap_or_default(), 1000));

    let mut evidence = vec![format!("{}: opened for {}. {}", at(ticket.created_at), ticket.trigger, ticket.mandate.0)];
    for moved in moves::of_ticket(conn, id).await? {
        evidence.push(format!(
            "{}: moved from {} to {}, because {}.",
            at(moved.created_at),
            moved.from,
            moved.to,
            moved.cause
        ));
    }
    if let Some(machine) = ticket.machine.filter(|_| !ticket.stage.has_ended())
        && let Some(time) = moves::offline_since(conn, machine).await?
    {
        evidence.push(format!("{}: its machine {machine} went offline. Waiting for it is no fault.", at(time)));
    }
    for job in jobs::running(conn, id).await? {
        evidence.push(format!("{} runs: {}", job.id, headline(&job.command, 200)));
    }
    evidence.extend(log_lines(conn, ticket.session).await?);
    Ok(Why { answer, evidence, incidents: incidents::about(conn, ticket.session, Some(id)).await? })
}

async fn session(conn: &mut Conn, viewer: &Viewer<'_>, id: SessionId) -> Result<Why> {
    let session = sessions::get(conn, id).await?.filter(|it| viewer.is_in(it.space)).ok_or_else(|| not_found(id))?;
    let state = match session.retry_at {
        Some(time) => format!("waits until {} before it tries again", at(time)),
        None if session.running => "is running".into(),
        None if session.queued => "waits for a replica, its machine or a slot".into(),
        None => "has nothing to do now".into(),
    };
    let whose = session.ticket.map(|ticket| format!(" of {ticket}")).unwrap_or_default();
    Ok(Why {
        answer: format!("{id}, the {}{whose}, {state}.", session.role),
        evidence: log_lines(conn, id).await?,
        incidents: incidents::about(conn, id, None).await?,
    })
}

async fn log_lines(conn: &mut Conn, session: SessionId) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for row in sessions::entries(conn, session, i64::MAX, LAST_ENTRIES).await?.iter().rev() {
        let words = headline(&Entry::decode(&row.body)?.words(), 200);
        lines.push(format!("{}: {session}, entry {}: {words}", at(row.created_at), row.seq));
    }
    if let Some(review) = incidents::latest_review(conn, session).await? {
        let verdict = review.verdict.map_or("no verdict", |verdict| verdict.as_str());
        let time = at(review.created_at);
        lines.push(format!("{time}: a model reviewed it up to entry {} ({verdict}). {}", review.seq, review.reason));
    }
    Ok(lines)
}
