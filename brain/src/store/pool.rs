//! Lends out the oldest of the idle connections, so that a few do nearly all the work.
//!
//! sqlx's pool lends the one that has been idle longest, and tests each on its return. A server process prepares and
//! plans every statement for itself, so taking turns among many has them all plan what one could have kept.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use sqlx::{Connection, Error, PgPool, Postgres, Result, pool::PoolConnection, raw_sql};
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::Conn;

/// After this a connection goes back to sqlx, which tests it and in time closes it.
const KEPT_FOR: Duration = Duration::from_secs(30);

/// A plan that was made for an empty table scans all of it, and Postgres keeps it until its statistics catch up, a minute
/// or more into a burst. So a connection that has been busy for this long plans anew, for the tables' present sizes.
const PLANS_LAST: Duration = Duration::from_secs(1);

pub struct Pool {
    /// Makes the connections.
    source: PgPool,
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<Kept>>,
}

struct Kept {
    conn: PoolConnection<Postgres>,
    taken_at: Instant,
    /// Since when it has been idle, or lent.
    since: Instant,
    /// Since it last dropped its plans.
    busy: Duration,
}

impl Pool {
    pub fn over(source: PgPool) -> Arc<Self> {
        let permits = Semaphore::new(source.options().get_max_connections() as usize).into();
        Arc::new(Self { source, permits, idle: Mutex::default() })
    }

    pub async fn lend(self: Arc<Self>, patience: Duration) -> Result<Lent> {
        let lent = async {
            let permit = self.permits.clone().acquire_owned().await.map_err(|_| Error::PoolClosed)?;
            let kept = match self.oldest() {
                Some(kept) => Kept { since: Instant::now(), ..kept },
                None => {
                    let (conn, now) = (self.source.acquire().await?, Instant::now());
                    Kept { conn, taken_at: now, since: now, busy: Duration::ZERO }
                }
            };
            Ok(Lent { loan: Some(Loan { kept, pool: self.clone(), _permit: permit }), is_in_transaction: false })
        };
        timeout(patience, lent).await.unwrap_or(Err(Error::PoolTimedOut))
    }

    fn oldest(&self) -> Option<Kept> {
        let mut idle = self.idle.lock().expect("not poisoned");
        idle.retain(|kept| kept.since.elapsed() < KEPT_FOR);
        let (place, _) = idle.iter().enumerate().min_by_key(|(_, kept)| kept.taken_at)?;
        Some(idle.swap_remove(place))
    }
}

struct Loan {
    kept: Kept,
    pool: Arc<Pool>,
    _permit: OwnedSemaphorePermit,
}

impl Loan {
    fn has_old_plans(&self) -> bool {
        self.kept.busy + self.kept.since.elapsed() > PLANS_LAST
    }

    fn end(self) {
        let kept = Kept { since: Instant::now(), busy: self.kept.busy + self.kept.since.elapsed(), ..self.kept };
        self.pool.idle.lock().expect("not poisoned").push(kept);
    }

    async fn tidy(&mut self, is_in_transaction: bool) -> Result<()> {
        if is_in_transaction {
            raw_sql("ROLLBACK").execute(&mut *self.kept.conn).await?;
        } else {
            self.kept.conn.ping().await?;
        }
        if self.has_old_plans() {
            raw_sql("DISCARD PLANS").execute(&mut *self.kept.conn).await?;
            (self.kept.since, self.kept.busy) = (Instant::now(), Duration::ZERO);
        }
        Ok(())
    }
}

/// When it is dropped, it may be in the middle of a statement, so it is tested before anyone else gets it.
pub struct Lent {
    loan: Option<Loan>,
    is_in_transaction: bool,
}

impl Lent {
    /// Saves the test. Only for when its last statement has succeeded.
    pub(super) fn give_back(mut self) {
        self.is_in_transaction = false;
        if let Some(loan) = self.loan.take_if(|loan| !loan.has_old_plans()) {
            loan.end();
        }
    }

    pub(super) async fn begin(mut self, statement: &'static str) -> Result<Transaction> {
        self.is_in_transaction = true;
        raw_sql(statement).execute(&mut *self).await?;
        Ok(Transaction(self))
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let (Some(mut loan), Ok(runtime)) = (self.loan.take(), Handle::try_current()) else { return };
        let is_in_transaction = self.is_in_transaction;
        runtime.spawn(async move {
            match loan.tidy(is_in_transaction).await {
                Ok(()) => loan.end(),
                Err(_) => drop(loan.kept.conn.detach()),
            }
        });
    }
}

impl Deref for Lent {
    type Target = Conn;

    fn deref(&self) -> &Conn {
        &self.loan.as_ref().expect("it has not been given back").kept.conn
    }
}

impl DerefMut for Lent {
    fn deref_mut(&mut self) -> &mut Conn {
        &mut self.loan.as_mut().expect("it has not been given back").kept.conn
    }
}

/// Dropping it rolls it back.
pub struct Transaction(Lent);

impl Transaction {
    pub async fn commit(mut self) -> Result<()> {
        raw_sql("COMMIT").execute(&mut *self).await?;
        self.0.give_back();
        Ok(())
    }
}

impl Deref for Transaction {
    type Target = Conn;

    fn deref(&self) -> &Conn {
        &self.0
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut Conn {
        &mut self.0
    }
}
