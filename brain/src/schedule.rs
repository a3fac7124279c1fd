//! Runs a person's words again, as a new trigger under the Policy of that day.

use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::{Timestamp, civil, tz::TimeZone};

use crate::{
    error::{Error, Result, not_found, refuse},
    hints::Hint,
    ids::ScheduleId,
    memory::Editor,
    policy::Zone,
    space::Tx,
    states::Sender,
    store::{
        Time,
        intake::{self, Delivered, NewTrigger, Row},
        schedules::{self, NewSchedule},
        tokens,
        triggers::Trigger,
    },
};

const MAX_PER_PERSON: usize = 100;

pub enum When<'a> {
    /// A date and time on the zone's wall clock.
    At(&'a str),
    Cron(&'a str),
}

/// The first run after `now`. A time that a change of the clocks skips runs just after the gap, and one that it
/// repeats runs once.
fn next(when: &When, zone: &str, now: Time) -> Result<jiff::ZonedDateTime, String> {
    let zone = TimeZone::get(zone).map_err(|error| error.to_string())?;
    let now =
        Timestamp::from_second(now.timestamp()).map_err(|error| error.to_string())?.to_zoned_datetime(zone.clone());
    match when {
        When::At(text) => {
            let wall = |_| text.trim().parse::<civil::DateTime>().and_then(|time| time.to_zoned_datetime(zone.clone()));
            let exact = text.trim().parse::<Timestamp>().map(|time| time.to_zoned_datetime(zone.clone()));
            let time = exact.or_else(wall).map_err(|_| format!("`{text}` is not a time such as 2030-01-31T09:00"))?;
            if time > now { Ok(time) } else { Err(format!("{text} has passed: it is {}", now.strftime("%F %R %Q"))) }
        }
        When::Cron(pattern) => CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build()
            .parse(pattern)
            .and_then(|cron| cron.find_next_occurrence(&now, false))
            .map_err(|error| format!("`{pattern}` is not a usable cron pattern of five fields: {error}")),
    }
}

fn to_time(zoned: &jiff::ZonedDateTime) -> Time {
    Time::from_timestamp(zoned.timestamp().as_second(), 0).expect("jiff's range is the narrower")
}

/// Returns the schedule and its first run, in words.
pub async fn create(
    tx: &mut Tx,
    trigger: &Trigger,
    person: &str,
    when: When<'_>,
    zone: Option<&str>,
) -> Result<(ScheduleId, String)> {
    if let Some(schedule) = trigger.schedule {
        refuse!("{} is a run of {schedule}: do now what it asks for", trigger.id);
    }
    let space = tx.space;
    if schedules::list(tx, space).await?.iter().filter(|old| old.person == person).count() >= MAX_PER_PERSON {
        refuse!("{person} has {MAX_PER_PERSON} schedules, which is the limit");
    }
    let asked = zone.map(|zone| Zone::try_from(zone.to_owned())).transpose().map_err(Error::Refused)?;
    let zone = asked.or_else(|| tx.policy.person(person)?.timezone.clone());
    let zone = zone.as_deref().unwrap_or("UTC");
    let first = next(&when, zone, tx.now).map_err(Error::Refused)?;
    let cron = match when {
        When::Cron(pattern) => Some(pattern.trim()),
        When::At(_) => None,
    };
    let new = NewSchedule { trigger: trigger.id, person, cron, zone, next_at: to_time(&first) };
    Ok((schedules::insert(tx, space, new).await?, first.strftime("%a %F %R %Q").to_string()))
}

pub async fn cancel(tx: &mut Tx, id: ScheduleId, editor: Editor<'_>) -> Result<()> {
    let schedule =
        schedules::get(tx, id).await?.filter(|found| found.space == tx.space).ok_or_else(|| not_found(id))?;
    editor.may_change(id, Some(&schedule.person))?;
    schedules::set_next(tx, id, None).await?;
    tx.restart_router().await
}

/// Runs it if it is still due. Runs that were missed while no replica was up become one, and so do those that come
/// while an earlier one cannot start.
pub async fn fire(tx: &mut Tx, id: ScheduleId) -> Result<()> {
    let schedule = schedules::get(tx, id).await?.ok_or_else(|| not_found(id))?;
    let Some(due) = schedule.next_at.filter(|due| *due <= tx.now) else { return Ok(()) };
    let words = tx.trigger(schedule.trigger).await?;
    let sender = match words.sender {
        Sender::Operator | Sender::Member => {
            tokens::role_of(tx, words.space, &words.account).await?.map_or(Sender::Human, Sender::from)
        }
        Sender::Teammate => Sender::Human,
        other => other,
    };
    let details = (words.sender == Sender::Teammate).then_some(crate::source::NO_DETAILS);
    let run = NewTrigger {
        space: words.space,
        source: &words.source,
        thread_key: &words.thread_key,
        account: &words.account,
        sender,
        key: Some(&format!("{id} {due}")),
        event: &words.event,
        addressed: true,
        text: &words.text,
        schedule: Some(id),
        target: None,
        delivered: Delivered { details, ..Delivered::default() },
    };
    let router = tx.router;
    if !schedules::has_waiting_run(tx, id, router).await? {
        intake::insert(tx, &Row::from(&run)).await?;
        tx.hint(if details.is_some() { Hint::Outbox } else { Hint::Gate });
    }
    let following = schedule.cron.and_then(|cron| next(&When::Cron(&cron), &schedule.zone, tx.now).ok());
    Ok(schedules::set_next(tx, id, following.as_ref().map(to_time)).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(when: When, now: &str) -> Result<String, String> {
        next(&when, "America/New_York", now.parse().unwrap()).map(|time| time.timestamp().to_string())
    }

    #[test]
    fn a_skipped_hour_runs_late_and_a_repeated_one_runs_once() {
        assert_eq!(after(When::Cron("30 2 * * *"), "2027-03-14T00:00:00Z").unwrap(), "2027-03-14T07:00:00Z");
        assert_eq!(after(When::Cron("30 1,13 * * *"), "2027-11-07T05:30:01Z").unwrap(), "2027-11-07T18:30:00Z");
    }

    #[test]
    fn a_single_time_is_on_the_wall_clock_unless_it_has_an_offset() {
        let now = "2027-01-01T00:00:00Z";
        assert_eq!(after(When::At("2027-07-01 09:00"), now).unwrap(), "2027-07-01T13:00:00Z");
        assert_eq!(after(When::At("2027-07-01T09:00+08:00"), now).unwrap(), "2027-07-01T01:00:00Z");
        assert!(after(When::At("2026-07-01T09:00"), now).unwrap_err().contains("has passed"));
        assert!(after(When::Cron("* * * * * *"), now).unwrap_err().contains("five fields"));
    }
}
