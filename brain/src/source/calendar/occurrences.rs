//! Which events begin within a span of time.

use std::collections::HashMap;

use jiff::tz::TimeZone;

use super::{series::Series, syntax::Component, zones::Zones};
use crate::store::Time;

const MAX_OCCURRENCES: usize = 1000;

pub struct Occurrence {
    pub uid: String,
    pub summary: String,
    pub start: Time,
    pub text: String,
}

pub struct Found {
    /// Earliest first.
    pub occurrences: Vec<Occurrence>,
    /// An event that cannot be read keeps no other from being found.
    pub trouble: Option<String>,
}

pub fn between(calendar: &Component, zone: &TimeZone, from: Time, to: Time) -> Found {
    let zones = Zones::of(calendar, zone);
    let mut all: HashMap<String, Series> = HashMap::new();
    for event in calendar.parts("VEVENT") {
        all.entry(event.text("UID")).or_default().add(event);
    }
    let (mut occurrences, mut trouble) = (Vec::new(), None);
    for event in calendar.parts("VEVENT").filter(|event| !event.text("STATUS").eq_ignore_ascii_case("CANCELLED")) {
        match all[&event.text("UID")].starts(event, &zones, from, to) {
            Ok(starts) if occurrences.len() + starts.len() > MAX_OCCURRENCES => {
                trouble = Some(format!("more than {MAX_OCCURRENCES} events are due at once, and some are left out"));
            }
            Ok(starts) => occurrences.extend(starts.into_iter().map(|start| describe(event, start))),
            Err(why) => trouble = Some(format!("the event {:?} is left out: {why}", event.text("SUMMARY"))),
        }
    }
    occurrences.sort_by_key(|occurrence| occurrence.start);
    Found { occurrences, trouble }
}

fn describe(event: &Component, start: Time) -> Occurrence {
    let summary = Some(event.text("SUMMARY")).filter(|summary| !summary.is_empty()).unwrap_or("Untitled".into());
    let head = [summary.clone(), format!("Begins at {}.", start.format("%Y-%m-%d %H:%M UTC"))];
    let lines = head.into_iter().chain(["LOCATION", "URL", "DESCRIPTION"].map(|name| event.text(name)));
    let text = Vec::from_iter(lines.filter(|line| !line.is_empty())).join("\n");
    let uid = event.get("UID").map_or(summary.clone(), |uid| uid.value.clone());
    Occurrence { uid, summary, start, text }
}

#[cfg(test)]
mod tests {
    use super::{super::syntax, *};

    /// What begins from 25 March to 3 April 2030. Europe's clocks go forward on 31 March.
    fn found(head: &str, events: &[&str]) -> (Vec<String>, Option<String>) {
        let events =
            String::from_iter(events.iter().map(|event| format!("BEGIN:VEVENT\nUID:a\n{event}\nEND:VEVENT\n")));
        let calendar = syntax::parse(format!("BEGIN:VCALENDAR\n{head}\n{events}END:VCALENDAR").as_bytes()).unwrap();
        let [from, to] = ["2030-03-25T00:00:00Z", "2030-04-04T00:00:00Z"].map(|time| time.parse().unwrap());
        let Found { occurrences, trouble } = between(&calendar, &TimeZone::UTC, from, to);
        (occurrences.iter().map(|it| it.start.format("%d %H:%M").to_string()).collect(), trouble)
    }

    #[test]
    fn a_series_keeps_its_wall_clock_in_a_named_zone_and_in_one_that_the_feed_defines() {
        let defined = "BEGIN:VTIMEZONE\nTZID:W. Europe Standard Time\n\
            BEGIN:STANDARD\nDTSTART:16010101T030000\nTZOFFSETTO:+0100\nRRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH=10\nEND:STANDARD\n\
            BEGIN:DAYLIGHT\nDTSTART:16010101T020000\nTZOFFSETTO:+0200\nRRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH=3\nEND:DAYLIGHT\n\
            END:VTIMEZONE\nX-WR-TIMEZONE:Europe/Berlin";
        for zone in [";TZID=Europe/Berlin", ";TZID=W. Europe Standard Time", ""] {
            let event = format!("DTSTART{zone}:20200106T090000\nRRULE:FREQ=WEEKLY;BYDAY=MO");
            assert_eq!(found(defined, &[&event]), (vec!["25 08:00".into(), "01 07:00".into()], None), "{zone}");
        }
    }

    #[test]
    fn meetings_are_left_out_moved_cancelled_and_come_to_an_end() {
        let events = [
            "DTSTART;TZID=Asia/Shanghai:20300301T070000\nRRULE:FREQ=DAILY;UNTIL=20300329T230000Z\nEXDATE:20300325T230000Z",
            "RECURRENCE-ID;TZID=Asia/Shanghai:20300327T070000\nDTSTART:20300327T120000Z",
            "RECURRENCE-ID;TZID=Asia/Shanghai:20300328T070000\nDTSTART:20300327T230000Z\nSTATUS:CANCELLED",
        ];
        assert_eq!(found("", &events).0, ["27 12:00", "28 23:00", "29 23:00"]);
        assert_eq!(found("", &["DTSTART;VALUE=DATE:20300324\nRRULE:FREQ=DAILY;COUNT=3"]).0, ["25 00:00", "26 00:00"]);
    }

    #[test]
    fn a_change_to_this_and_future_meetings_holds_until_the_next_such_change() {
        let series =
            "DTSTART;TZID=Europe/Berlin:20300301T090000\nRRULE:FREQ=DAILY\nEXDATE;TZID=Europe/Berlin:20300329T090000";
        let onwards = |day: &str, rest: &str| {
            format!("RECURRENCE-ID;RANGE=THISANDFUTURE;TZID=Europe/Berlin:2030{day}T090000\n{rest}")
        };
        let later = onwards("0327", "DTSTART;TZID=Europe/Berlin:20300327T110000");
        let single = "RECURRENCE-ID:20300330T080000Z\nDTSTART:20300330T150000Z";
        let ended = onwards("0402", "DTSTART:20300402T070000Z\nSTATUS:CANCELLED");
        let expected = ["25 08:00", "26 08:00", "27 10:00", "28 10:00", "30 15:00", "31 09:00", "01 09:00"];
        assert_eq!(found("", &[&ended, &later, series, single]), (expected.map(String::from).into(), None));

        // The meetings of 18 and 25 March would have come before, and at the start of, the span.
        let weekly = "DTSTART:20300304T090000Z\nRRULE:FREQ=WEEKLY;COUNT=4";
        let put_off = "RECURRENCE-ID;RANGE=THISANDFUTURE:20300311T090000Z\nDTSTART:20300319T090000Z";
        assert_eq!(found("", &[weekly, put_off]).0, ["26 09:00", "02 09:00"]);
    }

    #[test]
    fn an_event_that_cannot_be_read_is_named_and_stops_no_other() {
        for (event, cause) in [
            ("DTSTART;TZID=Mars:20300326T090000", "`Mars` is neither known"),
            ("DTSTART:soon", "`SOON` is not a time"),
            ("DTSTART:20200101T000000Z\nRRULE:FREQ=SECONDLY", "repeats more than"),
        ] {
            let (starts, trouble) = found("", &[&format!("SUMMARY:Odd\n{event}"), "DTSTART:20300326T100000Z"]);
            let trouble = trouble.unwrap();
            assert!(starts == ["26 10:00"] && trouble.contains("\"Odd\"") && trouble.contains(cause), "{trouble}");
        }
    }
}
