//! A machine's identity.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Debug, thiserror::Error, PartialEq)]
pub enum KeyError {
    #[error("this is not a hand's key: it should be `{SECRET_PREFIX}` and 64 hexadecimal digits")]
    Secret,
    #[error("a fingerprint is `SHA256:` and 43 more characters; give the whole of it, as `hand join` printed it")]
    Fingerprint,
}

const SECRET_PREFIX: &str = "mh_handkey_";

/// Never leaves its machine. It has no `Debug` or `Display`, so that it cannot slip into a log.
pub struct SecretKey(SigningKey);

impl SecretKey {
    pub fn generate() -> Self {
        Self(SigningKey::from_bytes(&crate::random_bytes()))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    /// The text of the key's file.
    pub fn expose(&self) -> String {
        format!("{SECRET_PREFIX}{}", hex::encode(self.0.to_bytes()))
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Signature {
        self.0.sign(message)
    }
}

impl FromStr for SecretKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let digits = text.trim().strip_prefix(SECRET_PREFIX).ok_or(KeyError::Secret)?;
        let mut seed = [0; 32];
        hex::decode_to_slice(digits, &mut seed).map_err(|_| KeyError::Secret)?;
        Ok(Self(SigningKey::from_bytes(&seed)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey(pub [u8; 32]);

impl PublicKey {
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint(Sha256::digest(self.0).into())
    }

    pub(crate) fn signed(&self, message: &[u8], signature: &Signature) -> bool {
        VerifyingKey::from_bytes(&self.0).is_ok_and(|key| key.verify_strict(message, signature).is_ok())
    }
}

/// What an operator compares and approves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u8; 32]);

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SHA256:{}", STANDARD_NO_PAD.encode(self.0))
    }
}

impl FromStr for Fingerprint {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let (_, digest) = text
            .trim()
            .split_once(':')
            .filter(|(hash, _)| hash.eq_ignore_ascii_case("SHA256"))
            .ok_or(KeyError::Fingerprint)?;
        let bytes = STANDARD_NO_PAD.decode(digest).map_err(|_| KeyError::Fingerprint)?;
        bytes.try_into().map(Self).map_err(|_| KeyError::Fingerprint)
    }
}
