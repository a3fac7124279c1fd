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
    /// Call the model in a new context that holds only these inputs.
    Restart(Vec<Input>),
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

    /// Whether other sessions number operations in the same workspace.
    fn shares_ops(&self) -> bool {
        false
    }

    /// Whether the model can be called again with no `look`, as long as no mail has come.
    fn can_hurry(&self, _: &Session) -> bool {
        false
    }

    /// Reads the inbox and says what happens next. `stale` asks for a new context.
    fn look(&mut self, tx: &mut Tx, session: &Session, stale: bool) -> impl Future<Output = Result<Turn>> + Send;

    /// For the next open calls, as many as can run at once. Empty if `act` answers the next, be it with an error.
    fn errands(&self, _: &Session) -> Vec<Self::Errand> {
        Vec::new()
    }

    /// Does the errands and records their results, in order. False ends the lease's work.
    fn run_errands(&mut self, _: &mut Session, _: Vec<Self::Errand>) -> impl Future<Output = Result<bool>> + Send {
        async { Ok(true) }
    }

    /// Whether the errands change nothing and will be over in a moment.
    fn only_reads(&self, _: &[Self::Errand]) -> bool {
        false
    }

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
