//! An OpenID Connect ID token: a JSON Web Signature in its compact form.

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ring::{
    hmac,
    signature::{self, RsaPublicKeyComponents, UnparsedPublicKey},
};
use serde_json::Value;

use crate::text::headline;

const CLOCK_SKEW_S: f64 = 60.0;

/// What a token must fit.
pub struct Expected<'a> {
    pub issuer: &'a str,
    pub client_id: &'a str,
    pub client_secret: &'a str,
    pub nonce: &'a str,
    /// The issuer's JSON Web Keys. A key that the token itself brings counts for nothing.
    pub keys: &'a [Value],
}

fn decode(text: &str) -> Option<Vec<u8>> {
    URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()
}

pub fn claims(token: &str, expected: &Expected) -> Result<Value> {
    let read = || {
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let json = |part| serde_json::from_slice::<Value>(&decode(part)?).ok();
        Some((json(header)?, json(claims)?, signed.as_bytes(), decode(signature)?))
    };
    let (header, claims, signed, signature) = read().context("its ID token cannot be read")?;
    ensure!(is_signed(&header, signed, &signature, expected)?, "its ID token is not signed with its key");

    let is_us = |client: &Value| *client == *expected.client_id;
    let is_ours = match claims["aud"].as_array() {
        Some(all) => all.iter().any(is_us) && (all.len() == 1 || is_us(&claims["azp"])),
        None => is_us(&claims["aud"]),
    };
    let now = chrono::Utc::now().timestamp() as f64;
    ensure!(claims["iss"] == expected.issuer, "its ID token is from another issuer");
    ensure!(is_ours, "its ID token is for another client");
    ensure!(claims["exp"].as_f64().is_some_and(|end| end + CLOCK_SKEW_S > now), "its ID token has expired");
    ensure!(claims["nonce"] == expected.nonce, "its ID token is for another sign-in");
    Ok(claims)
}

/// Every key is tried, which needs no `kid`. One of another type lacks the parts that the algorithm reads.
fn is_signed(header: &Value, signed: &[u8], signature: &[u8], expected: &Expected) -> Result<bool> {
    let part = |key: &Value, name: &str| decode(key[name].as_str()?);
    let keys = || expected.keys.iter().filter(|key| key["use"] != "enc");
    let rsa = |padding| {
        // Some issuers write the modulus with a leading zero, which ring refuses.
        let number = |key, name| Some(Vec::from_iter(part(key, name)?.into_iter().skip_while(|byte| *byte == 0)));
        let mut all =
            keys().filter_map(|key| Some(RsaPublicKeyComponents { n: number(key, "n")?, e: number(key, "e")? }));
        all.any(|key| key.verify(padding, signed, signature).is_ok())
    };
    let curve = |algorithm: &'static dyn signature::VerificationAlgorithm| {
        let point = |key| match (part(key, "x")?, part(key, "y")) {
            (x, Some(y)) => Some([vec![4], x, y].concat()),
            (x, None) => Some(x),
        };
        keys().filter_map(point).any(|point| UnparsedPublicKey::new(algorithm, point).verify(signed, signature).is_ok())
    };
    Ok(match header["alg"].as_str().unwrap_or("none") {
        "RS256" => rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
        "RS384" => rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
        "RS512" => rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
        "PS256" => rsa(&signature::RSA_PSS_2048_8192_SHA256),
        "ES256" => curve(&signature::ECDSA_P256_SHA256_FIXED),
        "ES384" => curve(&signature::ECDSA_P384_SHA384_FIXED),
        "EdDSA" => curve(&signature::ED25519),
        "HS256" => {
            hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, expected.client_secret.as_bytes()), signed, signature)
                .is_ok()
        }
        other => bail!("its ID token is signed with `{}`. Set this client up for RS256", headline(other, 20)),
    })
}
