//! What model calls cost, in tokens and in money.

use std::{
    fmt,
    ops::{Add, Neg, Sub},
};

use serde::{Deserialize, Serialize};

use crate::model::Usage;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Amount {
    pub tokens: i64,
    /// Millionths of the currency that prices are given in.
    pub micros: i64,
}

impl Amount {
    pub fn money(self) -> f64 {
        self.micros as f64 / 1e6
    }

    pub fn covers(self, other: Self) -> bool {
        self.tokens >= other.tokens && self.micros >= other.micros
    }

    /// Applies `combine` to the tokens of both, and to the money of both.
    pub fn zip(self, other: Self, combine: impl Fn(i64, i64) -> i64) -> Self {
        Self { tokens: combine(self.tokens, other.tokens), micros: combine(self.micros, other.micros) }
    }

    pub fn map(self, change: impl Fn(i64) -> i64) -> Self {
        Self { tokens: change(self.tokens), micros: change(self.micros) }
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, i64::saturating_add)
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, i64::saturating_sub)
    }
}

impl Neg for Amount {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(i64::saturating_neg)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} tokens", self.tokens)?;
        if self.micros == 0 { Ok(()) } else { write!(f, " ({:.2} in money)", self.money()) }
    }
}

/// For a million tokens. Cached tokens cost as much as other input unless they have a price of their own.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
}

impl Prices {
    pub fn cost(&self, usage: Usage) -> Amount {
        // A server's count is not trusted to fit a ledger.
        let [input, read, write, output] =
            [usage.input, usage.cache_read, usage.cache_write, usage.output].map(|count| count.min(1 << 32) as f64);
        let micros = (input - read - write).max(0.0) * self.input
            + read * self.cache_read.unwrap_or(self.input)
            + write * self.cache_write.unwrap_or(self.input)
            + output * self.output;
        Amount { tokens: (input + output) as i64, micros: micros.ceil() as i64 }
    }

    pub fn are_valid(&self) -> bool {
        [Some(self.input), Some(self.output), self.cache_read, self.cache_write]
            .into_iter()
            .flatten()
            .all(|price| (0.0..1e6).contains(&price))
    }
}
