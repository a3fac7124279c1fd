//! Puts a secret's value where a request's headers have its placeholder.

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderValue, request::Parts};

use super::{Caller, caller::Failure, dial::Origin};
use crate::{
    audit::Kind,
    policy::{self, Secret},
};

/// Some servers let these replace the method or the path.
const OVERRIDES: &[&str] =
    &["x-http-method", "x-http-method-override", "x-method-override", "x-original-url", "x-rewrite-url"];
const LONGEST_PATH_LOGGED: usize = 500;

/// Returns the names of the secrets that the request now carries.
pub async fn swap(caller: &Caller, origin: &Origin, request: &mut Parts) -> Result<Vec<String>, Failure> {
    let (policy, repo, wanted) = (caller.proxy.policy(), &caller.actor.repo, &origin.destination);
    let mut used = Vec::new();
    for (name, secret) in policy.secrets(repo).filter(|(_, secret)| secret.is_bound_to(wanted)) {
        let placeholder = policy::placeholder(repo, name);
        if !request.headers.values().any(|header| swapped(header, &placeholder, "").is_some()) {
            continue;
        }
        let path = request.uri.path();
        let what = format!("{} {wanted}{}", request.method, &path[..path.floor_char_boundary(LONGEST_PATH_LOGGED)]);
        if let Some(why) = objection(secret, origin, request) {
            return Err(caller.refuse(format!("${name} cannot be used for {what}: {why}")));
        }
        let value = caller.proxy.vault.value(&policy, repo, name, secret).await;
        let value = value.with_context(|| format!("${name} has no value, which the machine's owner must mend"))?;
        caller.record(Kind::Secret, &format!("{name} {what}"))?;
        replace(&mut request.headers, &placeholder, value.expose())?;
        used.push(name.clone());
    }
    Ok(used)
}

fn objection(secret: &Secret, origin: &Origin, request: &Parts) -> Option<String> {
    let is_overridden = secret.is_limited() && OVERRIDES.iter().any(|name| request.headers.contains_key(*name));
    if !origin.is_tls && !origin.destination.host.is_loopback() {
        Some("a secret is sent only over HTTPS".into())
    } else if is_overridden || !secret.permits(request.method.as_str(), request.uri.path()) {
        Some(format!("the machine's owner limits it to {}", secret.scope()))
    } else {
        None
    }
}

fn replace(headers: &mut HeaderMap, placeholder: &str, value: &str) -> Result<()> {
    for header in headers.values_mut() {
        if let Some(text) = swapped(header, placeholder, value) {
            *header = HeaderValue::try_from(text)?;
            header.set_sensitive(true);
        }
    }
    Ok(())
}

/// Nothing if the header does not have the placeholder.
fn swapped(header: &HeaderValue, placeholder: &str, value: &str) -> Option<String> {
    let swap = |text: &str| text.contains(placeholder).then(|| text.replace(placeholder, value));
    let text = str::from_utf8(header.as_bytes()).ok()?;
    swap(text).or_else(|| {
        let (scheme, encoded) = text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
        let credentials = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
        Some(format!("{scheme} {}", STANDARD.encode(swap(&credentials)?)))
    })
}
