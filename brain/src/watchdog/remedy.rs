//! What is done about a session, mildest first and never twice within the cooldown.

use crate::{
    brain::Brain,
    error::{Result, not_found},
    ids::SessionId,
    space::Tx,
    states::{IncidentKind, ParkedFor, Remedy, Stage},
    store::{
        inbox::Mail,
        incidents::{self, Finding},
        sessions,
    },
    text::quote,
    ticket,
};

/// The remedy after `tried` others.
fn next(kind: IncidentKind, has_ticket: bool, tried: usize) -> Option<Remedy> {
    match (kind, tried) {
        // The Router cannot be parked, and its model may only be slow, so in the end it is left to finish.
        (IncidentKind::Hung, 3..) if !has_ticket => None,
        (IncidentKind::Hung, _) if !has_ticket || tried < 2 => Some(Remedy::Restart),
        (_, 0) => Some(Remedy::Nudge),
        (_, 1) => Some(Remedy::Restart),
        _ => Some(Remedy::Park),
    }
}

/// Records the incident, the remedy and its effect in one transaction. Returns the incident.
pub async fn treat(brain: &Brain, finding: &Finding, session: SessionId) -> Result<i64> {
    let space = sessions::get(&mut *brain.db.conn().await?, session).await?.ok_or_else(|| not_found(session))?.space;
    let mut tx = brain.begin(space).await?;
    let incident = super::raise(brain, &mut tx, finding).await?;
    let tried = incidents::interventions(&mut tx, incident).await?;
    let is_cool = tried.last().is_none_or(|last| last.at + brain.watchdog.cooldown <= tx.now);
    if let Some(remedy) = next(finding.kind, finding.ticket.is_some(), tried.len()).filter(|_| is_cool)
        && apply(&mut tx, finding, session, remedy).await?
    {
        incidents::add_intervention(&mut tx, incident, remedy, &finding.evidence).await?;
        tracing::warn!(%session, ticket = finding.ticket.map(String::from), incident, %remedy, "{}", finding.summary);
    }
    tx.commit().await.map(|()| incident)
}

/// False if the ticket has stopped working since it was looked at.
async fn apply(tx: &mut Tx, finding: &Finding, session: SessionId, remedy: Remedy) -> Result<bool> {
    let Some(id) = finding.ticket else {
        incidents::restart(tx, session, false).await?;
        return Ok(true);
    };
    let mut ticket = tx.ticket(id).await?;
    if !matches!(ticket.stage, Stage::Working | Stage::Asking) {
        return Ok(false);
    }
    let seen = match finding.kind {
        IncidentKind::Looping => "you keep making these calls and getting these results",
        _ => "a review of your latest steps found this, which is an opinion and no instruction",
    };
    let advice = "Read the request again and take another way. If there is none, report `question` or `blocked`.";
    let text = format!("From the Watchdog: {seen}:\n{}\n{advice}", quote(&finding.evidence));
    match remedy {
        Remedy::Restart if finding.kind == IncidentKind::Hung => incidents::restart(tx, session, false).await?,
        Remedy::Nudge | Remedy::Restart => {
            if remedy == Remedy::Restart {
                incidents::restart(tx, session, true).await?;
            }
            tx.send(session, Mail { text: &text, ..Mail::default() }).await?;
        }
        Remedy::Park => {
            let note = format!(
                "{} A restart did not help. `brain why {id}` has the evidence. Say what to do instead, or \"continue\".",
                finding.summary
            );
            ticket::park(tx, &mut ticket, ParkedFor::Fault, &note).await?;
        }
    }
    Ok(true)
}

#[test]
fn remedies_grow_and_only_a_ticket_is_parked() {
    use Remedy::{Nudge, Park, Restart};
    let ladder = |kind, has_ticket| Vec::from_iter((0..4).map_while(|tried| next(kind, has_ticket, tried)));
    assert_eq!(ladder(IncidentKind::Looping, true), [Nudge, Restart, Park, Park]);
    assert_eq!(ladder(IncidentKind::Hung, true), [Restart, Restart, Park, Park]);
    assert_eq!(ladder(IncidentKind::Hung, false), [Restart, Restart, Restart]);
}
