//! Reads a chat's history for what its events did not bring: on connecting, and from then on at intervals.

use std::{convert::Infallible, time::Duration};

use chrono::{TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{Fault, Part, Port};
use crate::store::{
    Time,
    chats::{self, Followed},
};

/// The cursor of the pass that comes first.
pub const RECENT: &str = "caught up";
/// For clocks that differ, and for a history that lags.
const OVERLAP: TimeDelta = TimeDelta::minutes(2);
const LONGEST_ABSENCE: TimeDelta = TimeDelta::days(7);
const MAX_FOLLOWED: i64 = 200;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Mark {
    /// What was said before the source was set up is not for the agent.
    began: Time,
    through: Time,
}

impl Mark {
    fn since(self, now: Time) -> Time {
        (self.through - OVERLAP).max(self.began).max(now - LONGEST_ABSENCE)
    }
}

pub async fn run<Pass>(port: &Port, every: Duration, pass: impl Fn() -> Pass) -> Infallible
where
    Pass: Future<Output = Result<(), Fault>>,
{
    let mut failures = 0;
    loop {
        let result = pass().await;
        port.report(Part::CatchingUp, result.as_ref().err()).await;
        failures = if result.is_ok() { 0 } else { failures + 1 };
        sleep(match result {
            Ok(()) | Err(Fault::Final(_)) => every,
            Err(fault) => fault.pause(failures),
        })
        .await;
    }
}

/// `read` receives all that was said or edited since the time that it is given. Then the cursor moves on.
pub async fn advance<Read>(port: &Port, cursor: &str, read: impl FnOnce(Time) -> Read) -> Result<(), Fault>
where
    Read: Future<Output = Result<(), Fault>>,
{
    let now = Utc::now();
    let began = port.cursor::<Mark>(RECENT).await?.map_or(now, |mark| mark.began);
    let mark = port.cursor(cursor).await?.unwrap_or(Mark { began, through: began });
    port.set_cursor(cursor, &mark).await?;
    read(mark.since(now)).await?;
    Ok(port.set_cursor(cursor, &Mark { through: now, ..mark }).await?)
}

/// A room that cannot be read keeps no other from being read: its refusal is put in `outcome`.
pub fn go_on(room: &str, read: Result<(), Fault>, outcome: &mut Result<(), Fault>) -> Result<(), Fault> {
    let Err(Fault::Final(why)) = read else { return read };
    *outcome = Err(Fault::Final(format!("{room} cannot be read: {why}")));
    Ok(())
}

/// The threads that have an open ticket, or an ended one and a message not long ago.
pub async fn followed(port: &Port) -> Result<Vec<Followed>, Fault> {
    let mut all = chats::followed(&mut *port.brain.db.conn().await?, port.name(), MAX_FOLLOWED).await?;
    all.retain(|thread| thread.has_open_ticket || thread.quiet_s.unwrap_or(0.0) < LONGEST_ABSENCE.as_seconds_f64());
    Ok(all)
}

/// Whether a call waits out a rate limit. A pass must, or it would start again and meet the same limit.
#[derive(Clone, Copy)]
pub enum Patience {
    Waits,
    GivesWay,
}

impl Patience {
    pub async fn with<T, Call>(self, call: impl Fn() -> Call) -> Result<T, Fault>
    where
        Call: Future<Output = Result<T, Fault>>,
    {
        loop {
            let time = match (call().await, self) {
                (Err(Fault::Wait(time)), Self::Waits) => time,
                (result, _) => return result,
            };
            sleep(time).await;
        }
    }
}

#[test]
fn a_pass_overlaps_the_last_but_starts_no_earlier_than_the_source_or_a_week_ago() {
    let day = |number| Time::UNIX_EPOCH + TimeDelta::days(number);
    let since = |through, now| Mark { began: day(1), through: day(through) }.since(day(now));
    assert_eq!([since(1, 2), since(2, 3), since(2, 30)], [day(1), day(2) - OVERLAP, day(23)]);
}
