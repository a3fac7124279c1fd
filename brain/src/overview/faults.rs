//! What is wrong now. What is healthy adds nothing.

use schemars::JsonSchema;
use serde::Serialize;

use super::Onlooker;
use crate::{
    brain::Brain,
    error::Result,
    states::{Enrollment, IncidentKind},
    store::{
        self, Conn, ledgers,
        overview::{self, Counts},
        replicas, sources,
    },
    text::counted,
};

const MOST_MACHINES_NAMED: usize = 5;
const MOST_INCIDENTS_NAMED: i64 = 20;

#[derive(Serialize, JsonSchema)]
pub struct Fault {
    /// A lasting name for its kind, such as `paused`.
    pub kind: &'static str,
    pub what: String,
    /// The cause, or what to do.
    pub detail: String,
    /// The panel's page with more on it.
    pub page: Option<&'static str>,
}

pub async fn find(brain: &Brain, conn: &mut Conn, who: &Onlooker<'_>, counts: &Counts) -> Result<Vec<Fault>> {
    let mut faults = Vec::new();
    let mut add = |kind, what: &str, detail: &str, page| {
        faults.push(Fault { kind, what: what.into(), detail: detail.into(), page });
    };
    if replicas::is_paused(conn).await? {
        add("paused", "All work is paused", "Messages are kept. No model is called until an operator resumes.", None);
    }
    if let Some(until) = counts.cooling_until {
        let detail = format!("The next try is at {}. The brain's log has its answer.", until.format("%T UTC"));
        add("provider", "The model provider is refusing calls", &detail, None);
    }
    let today = store::now(conn).await?.date_naive().to_string();
    if ledgers::get(conn, who.space, &[today]).await?.iter().any(|ledger| ledger.exhausted) {
        let detail = "Work waits until midnight UTC, or until an operator says \"continue\".";
        add("budget", "Today's budget is used up", detail, Some("/usage"));
    }
    if counts.undecided_today > 0 {
        let what = format!("{} went undecided in the last day", counted(counts.undecided_today, "message"));
        add("undecided", &what, "The model did not deal with them.", Some("/eval?outcome=undecided"));
    }
    // A laptop that sleeps is a fault only while work waits for it.
    let troubled = who.machines.iter().filter(|it| it.state == Enrollment::Approved).filter_map(|machine| {
        Some(match &machine.unavailable {
            Some(why) if machine.online => (format!("{} takes no work", machine.name), why.clone()),
            _ if !machine.online && machine.load > 0 => {
                (format!("{} is offline", machine.name), format!("It holds up {}.", counted(machine.load, "ticket")))
            }
            _ => return None,
        })
    });
    for (what, detail) in troubled.take(MOST_MACHINES_NAMED) {
        add("machine", &what, &detail, Some("/machines"));
    }
    if !who.is_operator {
        return Ok(faults);
    }
    // The provider and the sources have their own lines.
    let only = (!who.is_unscoped).then_some(who.space);
    for (kind, summary) in overview::open_incidents(conn, only, MOST_INCIDENTS_NAMED).await? {
        if !matches!(kind, IncidentKind::ProviderFailing | IncidentKind::SourceFailing) {
            let command = if who.is_unscoped { "brain incidents" } else { "brain why ID" };
            add(kind.as_str(), &summary.replace('`', ""), &format!("`{command}` has the evidence."), None);
        }
    }
    for source in brain.sources.iter().filter(|_| who.is_unscoped) {
        for fault in sources::faults(conn, source.name).await? {
            add("source", &format!("{} fails at {}", source.name, fault.part), &fault.error, Some("/sources"));
        }
    }
    if counts.failed_posts > 0 {
        let what = format!("{} could not be sent", counted(counts.failed_posts, "post"));
        add("posts", &what, "Nobody has seen them.", Some("/sources"));
    }
    Ok(faults)
}
