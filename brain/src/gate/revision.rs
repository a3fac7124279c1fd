//! A message that is deleted before anyone has acted on it starts nothing.

use super::Route;
use crate::{
    error::Result,
    source::DELETED,
    space::Tx,
    states::Disposition,
    store::{inbox, triggers::Trigger},
};

/// None unless `trigger` is the deletion of such a message. Whoever the service let delete it can withdraw it.
pub async fn withdraw(tx: &mut Tx, trigger: &Trigger) -> Result<Option<Route>> {
    let Some(id) = trigger.revises.filter(|_| trigger.event == DELETED) else { return Ok(None) };
    match tx.trigger(id).await?.outcome {
        Disposition::WithRouter | Disposition::WithAssessor => {
            inbox::withdraw(tx, id).await?;
            tx.decide(id, Disposition::Filtered, "it was deleted before it was dealt with").await?;
        }
        Disposition::Filtered | Disposition::Ignored => {}
        _ => return Ok(None),
    }
    Ok(Some(Route::new(Disposition::Filtered, format!("it deletes {id}, which started nothing"))))
}
