//! Fetches what stored triggers still lack, so that intake never waits for a service.

use std::{convert::Infallible, time::Duration};

use super::{Completion, Fault, Part, Port, attachment, fault::guarded, lease::work_off};
use crate::{
    error::{Result, not_found},
    hints::Hint,
    intake,
    store::{
        arrivals::{self, Arrival},
        triggers::{self, Trigger},
    },
};

const DEADLINE: Duration = Duration::from_secs(120);
/// About six hours of trying.
const MAX_ATTEMPTS: i32 = 80;

pub(super) async fn run(port: Port) -> Infallible {
    let due = |port: Port| async move {
        port.brain.intake.give_way().await;
        let due = port.brain.db.with(async |conn| arrivals::due(conn, port.name()).await).await?;
        Ok(due.into_iter().map(|arrival| (arrival.thread, arrival)).collect())
    };
    work_off(&port, &port.configured.has_arrivals, due, complete).await
}

async fn complete(port: Port, arrival: Arrival) -> Result<()> {
    let (brain, id) = (&port.brain, arrival.trigger);
    let stored = brain.db.with(async |conn| triggers::get(conn, id).await).await?.ok_or_else(|| not_found(id))?;
    let details = serde_json::from_str(&arrival.details).map_err(anyhow::Error::new)?;
    let fetched = guarded(DEADLINE, port.source().complete(&port, &stored, details)).await;
    port.report(Part::Fetching, fetched.as_ref().err()).await;
    let completion = match fetched {
        Ok(completion) => completion,
        Err(fault) => {
            let attempts = arrival.attempts + i32::from(!matches!(fault, Fault::Wait(_)));
            if !matches!(fault, Fault::Final(_)) && attempts < MAX_ATTEMPTS {
                let pause = fault.pause(attempts).as_secs_f64();
                return Ok(arrivals::postpone(&mut *brain.db.conn().await?, id, attempts, pause).await?);
            }
            Completion::default()
        }
    };
    let complete = Trigger {
        account: completion.account.unwrap_or(stored.account),
        sender: completion.sender.unwrap_or(stored.sender),
        addressed: completion.addressed.unwrap_or(stored.addressed),
        text: completion.text.map_or(stored.text, |text| intake::fit(&text)),
        address: completion.address.or(stored.address),
        ..stored
    };
    let void = completion.void.as_deref();
    if completion.attachments.is_empty() {
        brain.db.with(async |conn| arrivals::finish(conn, &complete, void).await).await?;
    } else {
        let mut db = brain.db.begin_brief().await?;
        if arrivals::finish(&mut db, &complete, void).await? {
            attachment::keep(&mut db, id, completion.attachments).await?;
        }
        db.commit().await?;
    }
    brain.hints.raise(Hint::Gate);
    Ok(())
}
