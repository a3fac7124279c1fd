//! Times as a calendar writes them: on a wall clock, in a zone that is named or that the feed itself defines.

use chrono::{FixedOffset, NaiveDate, NaiveDateTime, NaiveTime};
use jiff::{Timestamp, tz::TimeZone};
use rrule::{RRule, Tz, Unvalidated};

use super::syntax::{Component, Property};
use crate::store::Time;

/// The most repeats of one event that are counted through.
const MAX_REPEATS: usize = 200_000;

#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub wall: NaiveDateTime,
    pub zone: Option<&'a str>,
    pub is_day: bool,
}

impl<'a> Moment<'a> {
    fn parse(text: &str, zone: Option<&'a str>) -> Result<Self, String> {
        // Of a period, the start.
        let text = text.split('/').next().unwrap_or_default().trim().to_uppercase();
        let (clock, zone) = text.strip_suffix('Z').map_or((&*text, zone), |clock| (clock, Some("UTC")));
        let day = NaiveDate::parse_from_str(clock, "%Y%m%d").map(|day| day.and_time(NaiveTime::MIN));
        let wall = day.or(NaiveDateTime::parse_from_str(clock, "%Y%m%dT%H%M%S"));
        Ok(Self { wall: wall.map_err(|_| format!("`{text}` is not a time"))?, zone, is_day: day.is_ok() })
    }

    pub fn of(property: &'a Property) -> Result<Self, String> {
        Self::parse(&property.value, property.zone.as_deref())
    }

    pub fn listed(component: &'a Component, name: &'a str) -> Result<Vec<Self>, String> {
        let each = |list: &'a Property| list.value.split(',').map(|text| Self::parse(text, list.zone.as_deref()));
        component.all(name).flat_map(each).collect()
    }
}

/// Each start with the `UNTIL` of its rule, which only a zone can be held against.
pub type Starts<'a> = Vec<(Moment<'a>, Option<Moment<'static>>)>;

pub fn first_start(component: &Component) -> Result<Moment<'_>, String> {
    Moment::of(component.get("DTSTART").ok_or("it has no DTSTART")?)
}

/// When a component starts by the wall clock, within a span of that clock.
pub fn starts(component: &Component, from: NaiveDateTime, to: NaiveDateTime) -> Result<Starts<'_>, String> {
    let first = first_start(component)?;
    let mut starts =
        Vec::from_iter([first].into_iter().chain(Moment::listed(component, "RDATE")?).map(|it| (it, None)));
    for rule in component.all("RRULE") {
        let rule = rule.value.to_uppercase();
        let (until, rest): (Vec<_>, Vec<_>) = rule.split_terminator(';').partition(|part| part.starts_with("UNTIL="));
        let until = until.first().map(|until| Moment::parse(&until["UNTIL=".len()..], None)).transpose()?;
        let to = until.map_or(to, |until| to.min(until.wall + chrono::Days::new(2)));
        if to < from {
            continue;
        }
        // The rule runs in UTC, which stands for a wall clock that never changes.
        let set = rest
            .join(";")
            .parse::<RRule<Unvalidated>>()
            .and_then(|it| it.build(first.wall.and_utc().with_timezone(&Tz::UTC)));
        let set = set.map_err(|error| error.to_string())?.limit();
        for (count, wall) in set.into_iter().map(|time| time.naive_utc()).take_while(|wall| *wall <= to).enumerate() {
            if count == MAX_REPEATS {
                return Err(format!("it repeats more than {MAX_REPEATS} times"));
            }
            starts.extend((wall >= from).then_some((Moment { wall, ..first }, until)));
        }
    }
    starts.retain(|(start, _)| (from..=to).contains(&start.wall));
    Ok(starts)
}

pub struct Zones<'a> {
    calendar: &'a Component,
    default: TimeZone,
}

impl<'a> Zones<'a> {
    pub fn of(calendar: &'a Component, default: &TimeZone) -> Self {
        Self { calendar, default: TimeZone::get(&calendar.text("X-WR-TIMEZONE")).unwrap_or(default.clone()) }
    }

    /// A time that a change of the clocks skips comes after the gap, and one that it repeats is the first.
    pub fn instant(&self, Moment { wall, zone, .. }: Moment) -> Result<Time, String> {
        let zone = match zone.map(|name| (name, TimeZone::get(name))) {
            None => self.default.clone(),
            Some((_, Ok(zone))) => zone,
            Some((name, Err(_))) => return Ok((wall - self.defined_offset(name, wall)?).and_utc()),
        };
        let civil = Timestamp::from_second(wall.and_utc().timestamp()).map(|time| TimeZone::UTC.to_datetime(time));
        let instant = civil.and_then(|civil| zone.to_timestamp(civil)).ok();
        instant.and_then(|time| Time::from_timestamp(time.as_second(), 0)).ok_or(format!("{wall} is out of range"))
    }

    /// Outlook gives its zones names of its own, and says in the feed when their clocks change.
    fn defined_offset(&self, name: &str, wall: NaiveDateTime) -> Result<FixedOffset, String> {
        let definitions = self.calendar.parts("VTIMEZONE").filter(|zone| zone.text("TZID") == name);
        let mut changes = Vec::new();
        for period in definitions.flat_map(|zone| zone.parts("STANDARD").chain(zone.parts("DAYLIGHT"))) {
            let last = starts(period, NaiveDateTime::MIN, wall)?.into_iter().map(|(start, _)| start.wall).max();
            changes.extend(last.zip(period.text("TZOFFSETTO").parse::<FixedOffset>().ok()));
        }
        let latest = changes.into_iter().max_by_key(|(start, _)| *start);
        latest
            .map(|(_, offset)| offset)
            .ok_or(format!("its time zone `{name}` is neither known nor defined in the feed"))
    }
}
