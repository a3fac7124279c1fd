//! What the Router, the Assessor and a Worker each bring to the one loop.

use super::{
    Session,
    log::{Answer, Input},
};
use crate::{
    budget::Exhausted,
    error::Result,
    model::Call,
    space::Tx,
    store::{leases::Wake, tickets::Ticket},
};

pub enum Turn {
    /// Call the model, after adding this input if there is one.
    Ask(Option<Input>),
    /// Call the model in a new context that holds only this input.
    Restart(String),
    Rest(Wake),
    /// The role has suspended its own session.
    Over,
}

/// Why a session cannot go on by waiting.
pub enum Setback {
    Budget(Exhausted),
    /// The request does not fit the model's window.
    Overflow(String),
    Fault(String),
}

pub trait Role: Send {
    /// A call's work away from the brain. Its intent is committed first, and no transaction spans it.
    type Errand: Send;

    /// Runs once under each lease. False ends the lease's work: the role has suspended its session.
    fn prepare(&mut self, _: &mut Session) -> impl Future<Output = Result<bool>> + Send {
        async { Ok(true) }
    }

    /// Whose budget the calls spend, beside the day's.
    fn ticket(&self) -> Option<&Ticket> {
        None
    }

    /// Whether the model can be called again with no `look`, as long as no mail has come.
    fn can_hurry(&self, _: &Session) -> bool {
        false
    }

    /// Reads the inbox and says what happens next. `stale` asks for a new context.
    fn look(&mut self, tx: &mut Tx, session: &Session, stale: bool) -> impl Future<Output = Result<Turn>> + Send;

    /// None for a call that `act` answers, be it with an error.
    fn errand(&self, _: &Session, _: &Call) -> Option<Self::Errand> {
        None
    }

    /// Does the errand and records its result. False ends the lease's work.
    fn run_errand(
        &mut self,
        session: &mut Session,
        errand: Self::Errand,
        op: i64,
    ) -> impl Future<Output = Result<bool>> + Send;

    /// Runs a call that changes only our own state. An error undoes it and becomes its result.
    fn act(&mut self, tx: &mut Tx, session: &Session, call: &Call) -> impl Future<Output = Result<Answer>> + Send;

    /// After the last `act` of a transaction.
    fn acted(&mut self, _: &mut Tx, _: &Session) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// All results so far are committed.
    fn committed(&mut self) {}

    /// Tells the people who wait for this session, once for each `key`.
    fn tell(
        &mut self,
        tx: &mut Tx,
        session: &Session,
        key: &str,
        text: &str,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Returns when to run again, or None if the role has suspended its session.
    fn give_up(
        &mut self,
        tx: &mut Tx,
        session: &Session,
        setback: Setback,
    ) -> impl Future<Output = Result<Option<Wake>>> + Send;
}
