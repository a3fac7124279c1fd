//! iCalendar's lines and components (RFC 5545).

use std::sync::LazyLock;

use regex::{Captures, Regex, bytes};

use crate::text;

const MAX_DEPTH: usize = 8;
const NOT_WHOLE: &str = "the feed is not a whole iCalendar file in UTF-8, from BEGIN:VCALENDAR to END:VCALENDAR";

#[derive(Debug, Default, PartialEq)]
pub struct Component {
    kind: String,
    properties: Vec<Property>,
    parts: Vec<Component>,
}

#[derive(Debug, PartialEq)]
pub struct Property {
    name: String,
    /// Its `TZID`.
    pub zone: Option<String>,
    /// It has `RANGE=THISANDFUTURE`.
    pub is_onwards: bool,
    pub value: String,
}

impl Component {
    pub fn parts<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Self> {
        self.parts.iter().filter(move |part| part.kind == kind)
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Property> {
        self.properties.iter().filter(move |property| property.name == name)
    }

    pub fn get(&self, name: &str) -> Option<&Property> {
        self.properties.iter().find(|property| property.name == name)
    }

    /// Empty if there is none.
    pub fn text(&self, name: &str) -> String {
        static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\(.)").expect("valid"));
        let meaning = |escape: &Captures| escape[1].replace(['n', 'N'], "\n");
        self.get(name).map(|property| ESCAPE.replace_all(&property.value, meaning).into()).unwrap_or_default()
    }
}

/// A feed that is cut short is refused, since its missing events would count as cancelled. Several calendars
/// in one feed are read as one.
pub fn parse(feed: &[u8]) -> Result<Component, String> {
    // A fold can fall within a character.
    static FOLD: LazyLock<bytes::Regex> = LazyLock::new(|| bytes::Regex::new(r"\r?\n[ \t]").expect("valid"));
    let feed = text::from_bytes(&FOLD.replace_all(feed, &b""[..]));
    let (mut open, mut whole): (Vec<Component>, Option<Component>) = (Vec::new(), None);
    for property in feed.trim_start_matches('\u{feff}').lines().filter_map(property) {
        match &*property.name {
            "BEGIN" if open.len() == MAX_DEPTH => return Err(format!("the feed nests more than {MAX_DEPTH} deep")),
            "BEGIN" => open.push(Component { kind: property.value.to_uppercase(), ..Component::default() }),
            "END" => match (open.pop(), open.last_mut()) {
                (Some(part), Some(parent)) => parent.parts.push(part),
                (Some(calendar), None) if calendar.kind == "VCALENDAR" => match &mut whole {
                    Some(first) => first.parts.extend(calendar.parts),
                    None => whole = Some(calendar),
                },
                _ => return Err(NOT_WHOLE.into()),
            },
            _ => {
                if let Some(component) = open.last_mut() {
                    component.properties.push(property);
                }
            }
        }
    }
    whole.filter(|_| open.is_empty()).ok_or(NOT_WHOLE.into())
}

fn property(line: &str) -> Option<Property> {
    let mut is_quoted = false;
    let colon = line.find(|c| {
        is_quoted ^= c == '"';
        c == ':' && !is_quoted
    })?;
    let mut head = line[..colon].split(';');
    let name = head.next()?.trim().to_uppercase();
    let parameter = |wanted: &str| {
        let mut all = head.clone().filter_map(|parameter| parameter.split_once('='));
        all.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim().trim_matches('"'))
    };
    let is_onwards = parameter("RANGE").is_some_and(|range| range.eq_ignore_ascii_case("THISANDFUTURE"));
    Some(Property { name, zone: parameter("TZID").map(Into::into), is_onwards, value: line[colon + 1..].trim().into() })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FEED: &str = "BEGIN:VCALENDAR\nBEGIN:VEVENT\nSUMMARY:发布\\, then\\nrest\nDTSTART;TZID=\"(UTC+01:00) A\":20300101\nEND:VEVENT\nEND:VCALENDAR";

    #[test]
    fn a_file_as_it_is_saved_means_the_same() {
        let calendar = parse(FEED.as_bytes()).unwrap();
        let event = calendar.parts("VEVENT").next().unwrap();
        assert_eq!(event.text("SUMMARY"), "发布, then\nrest");
        assert_eq!(event.get("DTSTART").unwrap().zone.as_deref(), Some("(UTC+01:00) A"));
        let saved = format!("\u{feff}{}", FEED.replace('\n', " \r\n").replace("BEGIN:VEVENT", "begin:vevent"));
        assert_eq!(parse(saved.as_bytes()).unwrap(), calendar);
        assert!(parse("BEGIN:VCALENDAR\n".repeat(100).as_bytes()).unwrap_err().contains("nests"));
    }

    #[test]
    fn every_calendar_in_a_feed_is_read() {
        assert_eq!(parse(format!("{FEED}\n{FEED}").as_bytes()).unwrap().parts("VEVENT").count(), 2);
        assert!(parse(format!("{FEED}\nBEGIN:VCALENDAR\n").as_bytes()).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_fold_anywhere_changes_nothing_and_a_cut_is_refused(at in 0..FEED.len() - "VCALENDAR".len()) {
            let (before, after) = FEED.as_bytes().split_at(at);
            prop_assert_eq!(parse(&[before, b"\r\n ", after].concat()), parse(FEED.as_bytes()));
            prop_assert!(parse(before).is_err());
        }
    }
}
