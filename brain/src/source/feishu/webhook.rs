//! Decrypts and verifies a webhook.

use aes::cipher::{BlockModeDecrypt, KeyIvInit, block_padding::Pkcs7};
use axum::http::HeaderMap;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{source::http, text::parse_json};

pub struct Secrets {
    /// The app's Encrypt Key.
    pub key: Option<String>,
    /// Its Verification Token.
    pub token: Option<String>,
}

pub enum Delivery {
    Challenge(Value),
    Event(Value),
}

/// One answer for every failure, since one that told bad padding from the rest would let a caller decrypt.
const REFUSAL: &str = "the request does not match BRAIN_FEISHU_ENCRYPT_KEY and BRAIN_FEISHU_VERIFICATION_TOKEN";

impl Secrets {
    pub fn is_empty(&self) -> bool {
        self.key.is_none() && self.token.is_none()
    }

    /// A request's age is not checked: retries come for seven hours, and a message is stored once anyway.
    pub fn open(&self, headers: &HeaderMap, body: &[u8]) -> Result<Delivery, &'static str> {
        if self.is_empty() {
            return Err("webhooks need BRAIN_FEISHU_ENCRYPT_KEY or BRAIN_FEISHU_VERIFICATION_TOKEN");
        }
        let mut payload: Value = parse_json(body).map_err(|_| REFUSAL)?;
        if let Some(key) = &self.key {
            let plain = payload["encrypt"].as_str().and_then(|sealed| decrypt(key, sealed));
            payload = plain.and_then(|plain| parse_json(&plain).ok()).ok_or(REFUSAL)?;
        }
        let token = payload["header"]["token"].as_str().or(payload["token"].as_str()).unwrap_or_default();
        if self.token.as_ref().is_some_and(|expected| !http::is_same(token, expected)) {
            return Err(REFUSAL);
        }
        // It alone comes without a signature.
        if payload["type"] == "url_verification" {
            return Ok(Delivery::Challenge(payload["challenge"].take()));
        }
        match &self.key {
            Some(key) if !is_signed(key, headers, body) => Err(REFUSAL),
            _ => Ok(Delivery::Event(payload)),
        }
    }
}

fn decrypt(key: &str, sealed: &str) -> Option<Vec<u8>> {
    let sealed = BASE64_STANDARD.decode(sealed).ok()?;
    let (iv, blocks) = sealed.split_at_checked(16)?;
    let cipher = cbc::Decryptor::<aes::Aes256>::new_from_slices(&Sha256::digest(key), iv).ok()?;
    cipher.decrypt_padded_vec::<Pkcs7>(blocks).ok()
}

fn is_signed(key: &str, headers: &HeaderMap, body: &[u8]) -> bool {
    let [time, nonce, signature] = ["x-lark-request-timestamp", "x-lark-request-nonce", "x-lark-signature"]
        .map(|name| http::header(headers, name).unwrap_or_default());
    let digest = Sha256::new().chain_update(time).chain_update(nonce).chain_update(key).chain_update(body).finalize();
    http::is_same(signature, &hex::encode(digest))
}

#[test]
fn decryption_and_signatures_agree_with_larks_sdk() {
    let sealed = "P37w+VZImNgPEO1RBhJ6RtKl7n6zymIbEG1pReEzghk=";
    assert_eq!(decrypt("test key", sealed).as_deref(), Some(&b"hello world"[..]));
    assert_eq!((decrypt("other key", sealed), decrypt("test key", "AAAA")), (None, None));
    let signature = "722d8414e5e4238d6d8ea7d0ea58442db373dd255fa9c019994ade9abb026964";
    let headers =
        [("x-lark-request-timestamp", "1700000000"), ("x-lark-request-nonce", "n"), ("x-lark-signature", signature)];
    let headers = HeaderMap::from_iter(headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())));
    assert!(is_signed("k", &headers, br#"{"a":1}"#) && !is_signed("k", &headers, br#"{"a":2}"#));
}
