//! The bars of the Usage page.

use super::show;
use crate::store::usage::Tally;

pub struct Measure {
    pub title: &'static str,
    value: fn(&Tally) -> f64,
    label: fn(&Tally) -> String,
}

pub static MEASURES: [Measure; 6] = [
    Measure { title: "Finished tickets", value: |it| it.finished as f64, label: |it| show::count(it.finished) },
    Measure {
        title: "Mean time to result",
        value: |it| it.seconds_to_result.unwrap_or(0.0),
        label: |it| show::duration(&it.seconds_to_result),
    },
    Measure {
        title: "Messages per ticket",
        value: |it| it.messages_per_finished.unwrap_or(0.0),
        label: |it| show::ratio(&it.messages_per_finished),
    },
    Measure { title: "Tokens", value: |it| it.tokens as f64, label: |it| show::count(it.tokens) },
    Measure { title: "Money", value: |it| it.money, label: |it| show::money(it.money) },
    Measure {
        title: "Cache hit rate",
        value: |it| it.cache_hit_rate.unwrap_or(0.0),
        label: |it| show::percent(&it.cache_hit_rate),
    },
];

pub struct Bar<'a> {
    pub name: &'a str,
    pub label: String,
    /// Out of 100, which is the largest.
    pub size: u8,
}

impl Measure {
    pub fn label(&self, tally: &Tally) -> String {
        (self.label)(tally)
    }

    pub fn bars<'a>(&self, tallies: &'a [Tally]) -> Vec<Bar<'a>> {
        let largest = tallies.iter().map(self.value).fold(f64::MIN_POSITIVE, f64::max);
        let size = |tally| ((self.value)(tally) / largest * 100.0).ceil() as u8;
        tallies.iter().map(|tally| Bar { name: &tally.name, label: self.label(tally), size: size(tally) }).collect()
    }
}

pub fn peak(bars: &[Bar]) -> String {
    bars.iter().find(|bar| bar.size == 100).map(|bar| format!("peak {}", bar.label)).unwrap_or_default()
}

/// For each tally, its bar of each measure.
pub fn rows(tallies: &[Tally]) -> Vec<Vec<Bar<'_>>> {
    let mut columns = Vec::from_iter(MEASURES.iter().map(|measure| measure.bars(tallies).into_iter()));
    tallies.iter().map(|_| columns.iter_mut().filter_map(Iterator::next).collect()).collect()
}
