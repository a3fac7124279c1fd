//! Reading a service's HTTP answers within bounds, and checking its signatures.

use std::time::Duration;

use axum::http::HeaderMap;
use reqwest::Response;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use url::Url;

use super::Fault;
use crate::text;

const MAX_JSON_BYTES: usize = 32 << 20;

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

/// A header that counts seconds, such as `retry-after`.
pub fn seconds(headers: &HeaderMap, name: &str) -> Option<Duration> {
    header(headers, name)?.parse().ok().map(Duration::from_secs)
}

/// None if the body has more than `limit` bytes.
pub async fn body(mut response: Response, limit: usize) -> Result<Option<Vec<u8>>, Fault> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if bytes.len() + chunk.len() > limit {
            return Ok(None);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(Some(bytes))
}

pub async fn json<T: DeserializeOwned>(response: Response) -> Result<T, Fault> {
    let too_large = || Fault::Final(format!("the service's answer is over {MAX_JSON_BYTES} bytes"));
    Ok(text::parse_json(&body(response, MAX_JSON_BYTES).await?.ok_or_else(too_large)?)?)
}

/// Where a redirect leads.
pub fn redirect(response: &Response) -> Option<Url> {
    let location = header(response.headers(), "location").filter(|_| response.status().is_redirection())?;
    response.url().join(location).ok()
}

/// Starts a download from an address that the service itself gave. The token goes with the first request only.
pub async fn download(client: &reqwest::Client, mut url: Url, mut token: Option<&str>) -> Result<Response, Fault> {
    for _ in 0..4 {
        let request = token.take().into_iter().fold(client.get(url), reqwest::RequestBuilder::bearer_auth);
        let response = request.timeout(Duration::from_secs(45)).send().await?;
        match redirect(&response) {
            Some(next) if next.scheme() == "https" || next.scheme() == response.url().scheme() => url = next,
            _ if response.status().is_success() => return Ok(response),
            _ => return Err(Fault::Final(format!("the download was answered with {}", response.status()))),
        }
    }
    Err(Fault::Final("the download is redirected too often".into()))
}

/// Whether `signature` is the HMAC-SHA256 of `message`, in hex. It takes as long wherever they differ.
pub fn is_signed(secret: &str, message: &[u8], signature: &str) -> bool {
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, secret.as_bytes());
    hex::decode(signature).is_ok_and(|signature| ring::hmac::verify(&key, message, &signature).is_ok())
}

/// Compares secrets in a time that does not tell where they differ.
pub fn is_same(given: &str, expected: &str) -> bool {
    Sha256::digest(given) == Sha256::digest(expected)
}

#[test]
fn signatures_agree_with_githubs_documented_example() {
    let signature = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    assert!(is_signed("It's a Secret to Everybody", b"Hello, World!", signature));
    assert!(!is_signed("It's a Secret to Everybody", b"Hello, World?", signature));
    assert!(!is_signed("It's a Secret to Everybody", b"Hello, World!", ""));
}
