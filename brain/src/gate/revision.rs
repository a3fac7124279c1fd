//! A message that is deleted before anyone has acted on it starts nothing.

use super::Route;
use crate::{
    error::Result,
    source::DELETED,
    space::Tx,
    states::Disposition,
    store::{
        inbox,
        triggers::{self, Trigger},
    },
};

/// None unless `trigger` is the deletion of such a message. Whoever the service let delete it can withdraw it.
pub async fn withdraw(tx: &mut Tx, trigger: &Trigger) -> Result<Option<Route>> {
    let Some(id) = trigger.revises.filter(|_| trigger.event == DELETED) else { return Ok(None) };
    // Its channel may have moved to another space since.
    let original = triggers::get(tx, id).await?.filter(|original| original.space == trigger.space);
    match original.map_or(Disposition::Filtered, |original| original.outcome) {
        Disposition::WithRouter | Disposition::WithAssessor => {
            inbox::withdraw(tx, id).await?;
            tx.decide(id, Disposition::Filtered, "it was deleted before it was dealt with").await?;
        }
        Disposition::Filtered | Disposition::Ignored => {}
        _ => return Ok(None),
    }
    Ok(Some(Route::new(Disposition::Filtered, format!("it deletes {id}, which started nothing"))))
}
