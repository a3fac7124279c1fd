//! A repeating event, together with the events that replace one of its meetings, or one and all after it.

use chrono::{NaiveTime, TimeDelta};

use super::{
    syntax::Component,
    zones::{self, Moment, Zones},
};
use crate::store::Time;

/// No wall clock is further than this from UTC.
const SLACK: TimeDelta = TimeDelta::days(1);

/// The events that have one `UID`.
#[derive(Default)]
pub struct Series<'a> {
    original: Option<&'a Component>,
    /// When the meetings that are replaced would have begun.
    replaced: Vec<Moment<'a>>,
    /// Those of them whose replacement holds for the later meetings too.
    changes: Vec<Moment<'a>>,
}

/// The meetings from one change up to the next, and how far that change moves them.
#[derive(Default)]
struct Stretch {
    after: Option<Time>,
    shift: TimeDelta,
}

impl<'a> Series<'a> {
    pub fn add(&mut self, event: &'a Component) {
        let Some(id) = event.get("RECURRENCE-ID") else { return self.original = Some(event) };
        if let Ok(moment) = Moment::of(id) {
            self.replaced.push(moment);
            self.changes.extend(id.is_onwards.then_some(moment));
        }
    }

    /// When the meetings that one of its events describes begin, within a span of time.
    pub fn starts(&self, event: &Component, zones: &Zones, from: Time, to: Time) -> Result<Vec<Time>, String> {
        let mut found = match event.get("RECURRENCE-ID") {
            None => self.expand(event, Stretch::default(), zones, from, to)?,
            Some(id) => {
                let mut found = Self::default().expand(event, Stretch::default(), zones, from, to)?;
                if let Some(original) = self.original.filter(|_| id.is_onwards) {
                    let (old, new) = (Moment::of(id)?, zones::first_start(event)?);
                    let after = zones.instant(old)?;
                    let shift = if old.zone == new.zone { new.wall - old.wall } else { zones.instant(new)? - after };
                    found.extend(self.expand(original, Stretch { after: Some(after), shift }, zones, from, to)?);
                }
                found
            }
        };
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    fn expand(
        &self,
        event: &Component,
        stretch: Stretch,
        zones: &Zones,
        from: Time,
        to: Time,
    ) -> Result<Vec<Time>, String> {
        let mut excluded = Moment::listed(event, "EXDATE")?;
        excluded.extend(&self.replaced);
        let changes = self.changes.iter().map(|change| zones.instant(*change)).collect::<Result<Vec<_>, _>>()?;
        let [earliest, latest] = [from - SLACK, to + SLACK].map(|time| time.naive_utc() - stretch.shift);
        let mut found = Vec::new();
        'starts: for (start, until) in zones::starts(event, earliest, latest)? {
            let instant = zones.instant(start)?;
            let beside = |other: Moment| zones.instant(Moment { zone: other.zone.or(start.zone), ..other });
            let day = start.wall.date().and_time(NaiveTime::MIN);
            for other in excluded.iter().filter(|other| (other.wall - start.wall).abs() <= SLACK * 2) {
                if if other.is_day { other.wall == day } else { beside(*other)? == instant } {
                    continue 'starts;
                }
            }
            let is_over = match until {
                Some(until) if until.is_day => day > until.wall,
                Some(until) if until.wall - start.wall <= SLACK * 2 => instant > beside(until)?,
                _ => false,
            };
            let last_change = changes.iter().copied().filter(|change| *change <= instant).max();
            if !is_over && last_change == stretch.after {
                let moved = zones.instant(Moment { wall: start.wall + stretch.shift, ..start })?;
                found.extend((from..=to).contains(&moved).then_some(moved));
            }
        }
        Ok(found)
    }
}
