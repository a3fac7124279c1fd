//! What code can see to be wrong. A session that waits, for whatever reason, is not looked at.

use std::{collections::HashMap, time::Duration};

use humantime::format_duration;
use tokio::time::Instant;

use super::repeats;
use crate::{
    brain::Brain,
    error::Result,
    ids::SessionId,
    session::log::{Entry, Log, Next},
    states::{Course, IncidentKind},
    store::{
        self, Conn, Time,
        incidents::{self, Finding},
        sessions,
        vitals::{self, Active},
    },
    text::{Text, clip, headline},
};

/// Model calls in a row.
const FAILURES: i32 = 5;
/// What a Worker's step may take beyond its model's own deadline.
const GRACE: Duration = Duration::from_secs(300);

/// What is remembered between passes. Losing it only starts the clocks again.
#[derive(Default)]
pub struct Checks {
    no_replica_since: Option<Instant>,
    sessions: HashMap<SessionId, Seen>,
}

/// A session's log as it has stood since a time.
struct Seen {
    position: (i64, i32),
    since: Time,
    waits_for_machine: bool,
    cycle: Option<String>,
}

impl Checks {
    pub async fn run(&mut self, brain: &Brain, conn: &mut Conn) -> Result<Vec<Finding>> {
        let settings = &brain.watchdog;
        if vitals::live_replicas(conn).await? == 0 {
            self.sessions.clear();
            let is_down = self.no_replica_since.get_or_insert_with(Instant::now).elapsed() >= settings.down_after;
            let summary = format!("No replica has been alive for {}.", format_duration(settings.down_after));
            let evidence =
                "The database answers, and no replica has renewed its lease. Nothing is taken in or worked on.";
            return Ok(Vec::from_iter(
                is_down.then(|| Finding::general(IncidentKind::BrainDown, "brain", summary, evidence.into())),
            ));
        }
        self.no_replica_since = None;

        let (now, active) = (store::now(conn).await?, vitals::active(conn).await?);
        let mut findings = Vec::from_iter(failing_provider(&active));
        let mut before = std::mem::take(&mut self.sessions);
        for session in active.iter().filter(|session| session.held_since.is_some()) {
            let seen = match before.remove(&session.id).filter(|seen| seen.position == (session.epoch, session.seq)) {
                Some(seen) => seen,
                None => look(conn, session, now).await?,
            };
            findings.extend(judge(brain, conn, session, &seen, now).await?);
            self.sessions.insert(session.id, seen);
        }

        let (patience_s, overdue) = (settings.overdue_after.as_secs_f64(), format_duration(settings.overdue_after));
        for vitals::Backlog { space, count, oldest } in vitals::backlogs(conn, patience_s).await? {
            let summary = format!("{count} message(s) in the space {space} have waited for over {overdue}.");
            let evidence = format!("The oldest is {oldest}, and `brain why {oldest}` says where it waits.");
            findings.push(Finding::general(IncidentKind::OldInbox, &space, summary, evidence));
        }
        for troubles in vitals::source_troubles(conn, patience_s).await?.chunk_by(|a, b| a.source == b.source) {
            let (source, what) = (&troubles[0].source, Vec::from_iter(troubles.iter().map(|it| &*it.what)).join(", "));
            let errors = Vec::from_iter(troubles.iter().filter_map(|it| it.error.as_deref())).join("\n");
            let summary = format!("The source {source} is failing: {what}.");
            findings.push(Finding::general(IncidentKind::SourceFailing, source, summary, errors));
        }
        Ok(findings)
    }
}

fn failing_provider(active: &[Active]) -> Option<Finding> {
    let failing = Vec::from_iter(active.iter().filter(|session| session.failures >= FAILURES));
    let lines = failing.iter().take(20).map(|it| format!("{} ({}): {} calls in a row", it.id, it.role, it.failures));
    let evidence = format!("{}\nThe replicas' logs have the provider's errors.", Vec::from_iter(lines).join("\n"));
    let summary = format!("Model calls keep failing for {} session(s). They are tried again.", failing.len());
    (!failing.is_empty()).then(|| Finding::general(IncidentKind::ProviderFailing, "provider", summary, evidence))
}

async fn look(conn: &mut Conn, session: &Active, now: Time) -> Result<Seen> {
    let mut seen = Seen { position: (session.epoch, session.seq), since: now, waits_for_machine: false, cycle: None };
    if session.ticket.is_none() {
        return Ok(seen);
    }
    let rows = sessions::entries(conn, session.id, i64::MAX, repeats::ENTRIES).await?;
    let entries = Vec::from_iter(rows.iter().rev().filter_map(|row| Entry::decode(&row.body).ok()));
    seen.cycle = repeats::cycle(&repeats::steps(&entries), session.has_job).map(|cycle| {
        let line = |step: &repeats::Step| {
            format!("{} => {}", clip(&step.calls.join("; "), 300), headline(&step.results.join(" "), 300))
        };
        Text::from(Vec::from_iter(cycle.iter().map(line)).join("\n")).into()
    });
    let mut log = Log::default();
    let last_reply = entries.iter().rposition(|entry| matches!(entry, Entry::Reply { .. }));
    entries.into_iter().skip(last_reply.unwrap_or(usize::MAX)).for_each(|entry| log.push(entry));
    seen.waits_for_machine = matches!(log.next(), Next::Call(..));
    Ok(seen)
}

async fn judge(brain: &Brain, conn: &mut Conn, session: &Active, seen: &Seen, now: Time) -> Result<Option<Finding>> {
    let who = match session.ticket {
        Some(ticket) => format!("The {} of {ticket} ({})", session.role, session.id),
        None => format!("The {} {}", session.role, session.id),
    };
    let finding = |kind, summary, evidence| {
        let (subject, ticket) = (session.id.to_string(), session.ticket);
        Ok(Some(Finding { kind, subject, session: Some(session.id), ticket, summary, evidence }))
    };
    let limit = match session.ticket {
        Some(_) => brain.persona(session.role).engine.model.endpoint.deadlines.total + GRACE,
        None => brain.watchdog.hung_after,
    };
    let since = session.held_since.map_or(seen.since, |up| up.max(seen.since));
    // What runs on a machine has that machine's deadlines.
    if now >= since + limit && !seen.waits_for_machine && !session.is_opening {
        let evidence = format!("A live replica runs it, and its log has stood at entry {} since {since}.", session.seq);
        return finding(
            IncidentKind::Hung,
            format!("{who} has made no step for {}.", format_duration(limit)),
            evidence,
        );
    }
    if let Some(cycle) = &seen.cycle {
        let summary =
            format!("{who} has made the same calls, with the same results, {} times in a row.", repeats::REPEATS);
        return finding(IncidentKind::Looping, summary, cycle.clone());
    }
    match incidents::latest_review(conn, session.id).await?.filter(|review| !review.is_acted_on) {
        Some(incidents::Review { verdict: Some(verdict), reason, .. }) if verdict != Course::OnTrack => {
            finding(IncidentKind::OffCourse, format!("{who} is {verdict}, in a model's judgment."), reason)
        }
        _ => Ok(None),
    }
}
