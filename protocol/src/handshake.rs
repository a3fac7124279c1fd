//! The first three frames: [`Challenge`], [`Proof`], [`Verdict`]. Their layout is frozen, so that any two
//! versions can at least tell each other which one must be upgraded.

use ed25519_dalek::Signature;
use serde::{Deserialize, Serialize};

use crate::{
    VERSION,
    address::BrainUrl,
    frame::Frame,
    key::{PublicKey, SecretKey},
    limits,
};

/// From the brain, as soon as the socket opens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Challenge {
    pub version: u32,
    pub nonce: [u8; 32],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    pub version: u32,
    pub key: PublicKey,
    pub signature: Signature,
    /// What the machine calls itself. It only helps an operator to find the fingerprint.
    pub name: String,
}

/// After any verdict but `Approved` the brain closes the socket. After `Approved` the hand sends its offer, or
/// closes if it only came to join.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Approved,
    Pending,
    Revoked,
    Refused { reason: String },
}

impl Frame for Challenge {
    const LIMIT: usize = limits::HANDSHAKE_BYTES;
}

impl Frame for Proof {
    const LIMIT: usize = limits::HANDSHAKE_BYTES;
}

impl Frame for Verdict {
    const LIMIT: usize = limits::HANDSHAKE_BYTES;
}

#[derive(Debug, thiserror::Error, PartialEq)]
pub enum HandshakeError {
    #[error(
        "the brain speaks protocol {brain} and the hand speaks {hand}: upgrade the {}",
        if brain < hand { "brain" } else { "hand" }
    )]
    Version { brain: u32, hand: u32 },
    #[error(
        "the signature does not answer this challenge from {0}. If the hand joined by another address, \
         run `hand join {0}`, or correct BRAIN_PUBLIC_URL on the brain"
    )]
    Signature(String),
}

impl Challenge {
    pub fn fresh() -> Self {
        Self { version: VERSION, nonce: crate::random_bytes() }
    }

    /// `brain` is the URL that the hand joined, so that one brain cannot pass the proof on to another.
    pub fn answer(&self, key: &SecretKey, brain: &BrainUrl, name: &str) -> Result<Proof, HandshakeError> {
        same_version(self.version, VERSION)?;
        Ok(Proof {
            version: VERSION,
            key: key.public(),
            signature: key.sign(&self.statement(brain)),
            name: name.into(),
        })
    }

    /// `brain` is the configured public URL. Checking uses the challenge up.
    pub fn check(self, proof: &Proof, brain: &BrainUrl) -> Result<(), HandshakeError> {
        same_version(self.version, proof.version)?;
        if proof.key.signed(&self.statement(brain), &proof.signature) {
            Ok(())
        } else {
            Err(HandshakeError::Signature(brain.to_string()))
        }
    }

    fn statement(&self, brain: &BrainUrl) -> Vec<u8> {
        [b"manyhands link\0", &self.version.to_be_bytes()[..], &self.nonce, brain.identity().as_bytes()].concat()
    }
}

fn same_version(brain: u32, hand: u32) -> Result<(), HandshakeError> {
    if brain == hand { Ok(()) } else { Err(HandshakeError::Version { brain, hand }) }
}
