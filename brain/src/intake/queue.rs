//! What arrives while a statement runs shares the next one and its commit. A lone trigger waits for nobody.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};

use crate::{
    error::Result,
    store::{
        Db,
        intake::{self, Row, Stored},
        is_undone,
    },
};

const MOST_AT_ONCE: usize = 64;
/// A statement that takes this long waits for a lock or a standby, and the next one starts beside it.
const SLOW: Duration = Duration::from_millis(50);
/// So many in one statement show that senders are queueing.
const CROWD: usize = 4;
/// A flood is over after this much quiet, and holds other work back for no longer at a time.
const LULL: Duration = Duration::from_millis(50);

/// It hears None if it is to store its row by itself.
type Waiter = (Arc<Row>, oneshot::Sender<Option<Stored>>);

pub struct Queue {
    db: Db,
    waiters: mpsc::UnboundedSender<Waiter>,
    is_flooded: watch::Receiver<bool>,
}

impl Queue {
    pub fn start(db: Db) -> Self {
        let ((waiters, queue), (flood, is_flooded)) = (mpsc::unbounded_channel(), watch::channel(false));
        tokio::spawn(gather(db.clone(), queue, flood));
        Self { db, waiters, is_flooded }
    }

    /// Returns once it is committed.
    pub async fn store(&self, row: Row) -> Result<Stored> {
        let (row, (done, stored)) = (Arc::new(row), oneshot::channel());
        self.waiters.send((row.clone(), done)).ok();
        match stored.await.map_err(|_| sqlx::Error::PoolTimedOut)? {
            Some(stored) => Ok(stored),
            None => Ok(intake::insert(&mut *self.db.conn().await?, &row).await?),
        }
    }

    /// For work that can wait. A service gives up on a webhook that is answered late, but what is stored is safe.
    pub async fn give_way(&self) {
        timeout(LULL, self.is_flooded.clone().wait_for(|is_flooded| !is_flooded)).await.ok();
    }
}

async fn gather(db: Db, mut queue: mpsc::UnboundedReceiver<Waiter>, flood: watch::Sender<bool>) {
    let mut crowded_at = None;
    loop {
        let mut batch = Vec::new();
        let patience = if *flood.borrow() { LULL } else { Duration::MAX };
        if timeout(patience, queue.recv_many(&mut batch, MOST_AT_ONCE)).await == Ok(0) {
            return;
        }
        if batch.len() >= CROWD {
            crowded_at = Some(tokio::time::Instant::now());
        }
        let is_flooded = crowded_at.is_some_and(|at| at.elapsed() < LULL);
        flood.send_if_modified(|was| std::mem::replace(was, is_flooded) != is_flooded);
        batch.retain(|(_, done)| !done.is_closed());
        if !batch.is_empty() {
            timeout(SLOW, tokio::spawn(write(db.clone(), batch))).await.ok();
        }
    }
}

/// Dropping the waiters tells them of an outage, after which it is unknown whether their rows were committed.
async fn write(db: Db, batch: Vec<Waiter>) {
    let rows = Vec::from_iter(batch.iter().map(|(row, _)| &**row));
    let insert = db.with(async |conn| intake::insert_all(conn, &rows).await);
    let stored = tokio::select! {
        stored = insert => stored,
        () = db.stalled() => return,
    };
    let mut stored = match stored {
        Ok(stored) => stored.into_iter(),
        // One bad row, or a deadlock with another replica's batch, has undone the statement and must fail no other row.
        Err(error) if is_undone(&error) => Vec::new().into_iter(),
        Err(error) => return tracing::warn!("{} triggers could not be stored: {error}", batch.len()),
    };
    for (_, done) in batch {
        done.send(stored.next().flatten()).ok();
    }
}
