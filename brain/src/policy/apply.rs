//! Putting a new version of the Policy in force.

use std::sync::Arc;

use serde::Serialize;

use super::Policy;
use crate::{
    error::{Error, Result, refuse},
    hints::Hint,
    ids::TicketId,
    session::Engines,
    space::Tx,
    states::ParkedFor,
    store::{
        ledgers, sessions, spaces,
        tickets::{self, OpenFilter},
    },
    ticket,
};

#[derive(Serialize, schemars::JsonSchema)]
pub struct Applied {
    pub version: i32,
    /// The tickets whose authority it took away.
    pub parked: Vec<TicketId>,
}

pub fn parse(source: &str) -> Result<Policy> {
    if source.trim_start_matches('\u{feff}').trim().is_empty() {
        refuse!("the Policy is empty, which would drop every limit that it has; start from `brain policy show`");
    }
    Policy::parse(source).map_err(Error::Refused)
}

pub fn require_models(policy: &Policy, engines: &Engines) -> Result<()> {
    for rule in &policy.rules {
        if let Some(model) = rule.model.as_ref().filter(|model| engines.get(model).is_none()) {
            refuse!(
                "the rule `{}` names the model `{model}`, which is no role's. Add [models.\"{model}\"] to brain.toml",
                rule.name()
            );
        }
    }
    Ok(())
}

pub async fn apply(tx: &mut Tx, source: &str, operator: &str) -> Result<Applied> {
    let space = tx.space;
    tx.policy = Arc::new(parse(source)?);
    tx.policy_version = spaces::add_policy(tx, space, source, operator).await?;
    let mut parked = Vec::new();
    for mut ticket in tickets::open(tx, space, OpenFilter::default()).await? {
        if ticket.parked_for != Some(ParkedFor::Policy) && ticket::steer::park_unless_upheld(tx, &mut ticket).await? {
            parked.push(ticket.id);
        }
    }
    // A budget may have grown, and a repository may have become usable.
    ledgers::forget_exhaustion(tx, space).await?;
    sessions::wake_judges(tx, space).await?;
    tx.restart_router().await?;
    tx.hint(Hint::Sessions);
    tx.hint(Hint::Placement);
    Ok(Applied { version: tx.policy_version, parked })
}

/// Brings up to date each space that a source has made and that has no Policy of its own.
pub async fn to_followers(brain: &crate::brain::Brain) -> Result<()> {
    let behind = spaces::behind(&mut *brain.db.conn().await?).await?;
    for space in behind.iter().map(|it| it.space) {
        let mut tx = brain.begin(space).await?;
        if let Some(due) = spaces::behind(&mut tx).await?.iter().find(|it| it.space == space) {
            apply(&mut tx, &due.source, &due.applied_by).await?;
            spaces::follow(&mut tx, space, due.leader).await?;
        }
        tx.commit().await?;
    }
    Ok(())
}
