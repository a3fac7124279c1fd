//! A trigger on which the gate fails must not hold up those behind it.

use super::{PER_TRANSACTION, sort};
use crate::{
    error::Result,
    gate::mark::mark,
    outbox,
    space::Tx,
    states::{Class, Disposition},
    store::{self, decisions},
};

/// Records the one that fails as undecided, and tells its sender if they asked for something.
pub async fn sort_one_by_one(tx: &mut Tx) -> Result<()> {
    let space = tx.space;
    for id in decisions::received(tx, space, PER_TRANSACTION as i64).await? {
        store::savepoint(tx).await?;
        let error = match sort(tx, &[id]).await {
            Err(error) if !error.is_outage() => error,
            result => {
                result?;
                continue;
            }
        };
        store::undo_to_savepoint(tx).await?;
        tracing::error!(trigger = %id, "the gate fails on it: {error}");
        tx.decide(id, Disposition::Undecided, "the gate failed on it; the brain's log says why").await?;

        store::savepoint(tx).await?;
        let told = async {
            let trigger = tx.trigger(id).await?;
            if mark(&tx.policy, &trigger).class != Class::Explicit {
                return Ok(());
            }
            let text = format!("I could not deal with {id}, because of a fault of my own, and have started nothing.");
            outbox::notice(tx, trigger.thread, Some(id), &format!("{id} undecided"), &text).await
        };
        if told.await.is_err() {
            store::undo_to_savepoint(tx).await?;
        }
    }
    Ok(())
}
