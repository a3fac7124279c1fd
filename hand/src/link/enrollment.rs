//! Who this machine is, and which brain it joined.

use anyhow::{Context, Result, ensure};
use manyhands_protocol::{address::BrainUrl, key::SecretKey, limits};
use serde::{Deserialize, Serialize};

use crate::home::{self, Home};

#[derive(Serialize, Deserialize)]
pub struct Enrollment {
    pub url: String,
    pub name: String,
    /// Extra roots, as PEM.
    pub ca: Option<String>,
}

impl Enrollment {
    pub fn new(url: &BrainUrl, name: String, ca: Option<String>) -> Result<Self> {
        ensure!(name.len() <= limits::NAME_BYTES, "a machine's name has at most {} bytes", limits::NAME_BYTES);
        Ok(Self { url: url.to_string(), name, ca })
    }

    pub fn load(home: &Home) -> Result<Option<Self>> {
        let parsed = home::read_if_present(&home.enrollment())?.map(|bytes| serde_json::from_slice(&bytes));
        parsed
            .transpose()
            .with_context(|| format!("{} is damaged. Run `hand join URL` again", home.enrollment().display()))
    }

    pub fn require(home: &Home) -> Result<Self> {
        Self::load(home)?.context("this machine has not joined a brain. Run `hand join URL` first")
    }

    pub fn save(&self, home: &Home) -> Result<()> {
        home::save(&home.enrollment(), &serde_json::to_vec_pretty(self)?)
    }
}

pub fn key(home: &Home) -> Result<SecretKey> {
    let bytes = home::read_if_present(&home.key())?.context("this machine has no key. Run `hand join URL` first")?;
    String::from_utf8_lossy(&bytes).parse().with_context(|| format!("cannot use {}", home.key().display()))
}

pub fn key_or_new(home: &Home) -> Result<SecretKey> {
    let lock = home.lock_file("key")?;
    lock.lock()?;
    if !home.key().exists() {
        home::save(&home.key(), SecretKey::generate().expose().as_bytes())?;
    }
    key(home)
}

pub fn how_to_approve(key: &SecretKey) -> String {
    format!(
        "An operator must approve this machine: brain machines approve {} (--shared | --owner PERSON)",
        key.public().fingerprint()
    )
}

pub fn refused(reason: &str) -> String {
    format!("the brain refused this machine: {}", reason.escape_debug())
}

pub fn revoked(home: &Home) -> String {
    format!(
        "an operator revoked this machine's key. To enroll afresh, delete {} and run `hand join`",
        home.key().display()
    )
}
