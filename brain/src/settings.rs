//! Reading the TOML files that people type: brain.toml and the Policy.

use std::{ops::Range, time::Duration};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, IntoDeserializer},
};

/// The error names the line and shows it.
pub fn parse<T: DeserializeOwned>(source: &str) -> Result<T, String> {
    toml::from_str(source).map_err(|error| at(source, error.span().unwrap_or(0..0), error.message()))
}

pub fn at(source: &str, span: Range<usize>, message: &str) -> String {
    let number = source.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
    let line = source.lines().nth(number).unwrap_or_default();
    let unseen = line.chars().find(|c| c.is_whitespace() && !c.is_ascii());
    let hint = unseen.map(|c| format!(" (the line has U+{:04X}, which only looks like a space)", u32::from(c)));
    format!("line {}: {message}{}\n    {}", number + 1, hint.unwrap_or_default(), crate::text::clip(line.trim(), 200))
}

/// One of an enum's words, in any letter case and with `_` for `-`.
pub fn word<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    T::deserialize(String::deserialize(from)?.trim().to_lowercase().replace('_', "-").into_deserializer())
}

pub fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    parse_duration(&String::deserialize(from)?).map_err(D::Error::custom)
}

pub fn optional_duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    duration(from).map(Some)
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(3650 * 24 * 3600);
    // A lone `M` is months to the parser and minutes to most people.
    let unclear = text.trim().ends_with('M');
    humantime::parse_duration(&text.trim().to_lowercase())
        .ok()
        .filter(|duration| !unclear && !duration.is_zero() && *duration <= LONGEST)
        .ok_or_else(|| format!("`{text}` is not a duration such as 30s, 10m, 4h or 7d"))
}
