//! Why a call failed, sorted by what can be done about it.

use std::{sync::LazyLock, time::Duration};

use chrono::{DateTime, Utc};
use regex::Regex;
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::adapter::string;
use crate::text;

const MESSAGE_LIMIT: usize = 400;
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// Providers give an empty account as 400, 402 or 429.
const EMPTY_ACCOUNT: &[&str] = &[
    "insufficient_quota",
    "insufficient balance",
    "credit_balance",
    "credit balance",
    "billing_error",
    "spend_limit",
    "spend limit",
    "api usage limits",
];
const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "maximum context length",
    "maximum model length",
    "exceeds the context window",
    "exceed context limit",
    "exceed_context_size_error",
    "prompt is too long",
    "request_too_large",
    // OpenAI's 429 for a request that alone passes the limit on tokens a minute. No wait helps.
    "request too large",
];
/// An error inside a stream has no status, only a type or a code.
const STATUS_BY_NAME: &[(&str, u16)] = &[
    ("rate_limit", 429),
    ("slow_down", 429),
    ("overloaded", 503),
    ("authentication_error", 401),
    ("invalid_api_key", 401),
    ("permission_error", 403),
    ("not_found", 404),
    ("invalid_", 400),
    ("_policy", 400),
];

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    /// One short line for a person, with no key and no NUL in it.
    pub message: String,
    pub retry_after: Option<Duration>,
    /// The window in tokens, where an overflow states it.
    pub window: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// A rate limit, an overload or no connection. It passes, and until then it holds for every user of the key.
    Busy,
    /// The key or the server's certificate is refused, or the account is empty. Only a person can mend it.
    Account,
    /// This call broke: a server error, a cut stream or a deadline. It may have been billed.
    Broken,
    /// Calls keep breaking, and so does a trivial one, so the request is not at fault. It passes.
    Down,
    /// The request is larger than the model's window.
    Overflow,
    /// The provider will never take this request.
    Rejected,
}

impl Failure {
    pub(super) fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None, window: None }
    }

    pub(super) fn broken(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Broken, message)
    }

    pub(super) fn filtered() -> Self {
        Self::new(FailureKind::Rejected, "the model provider's content filter stopped the reply; reword the request")
    }

    pub(super) fn of_response(status: u16, headers: &HeaderMap, body: &[u8]) -> Self {
        let body = text::parse_json(body).unwrap_or_else(|_| Value::String(text::from_bytes(body)));
        let mut failure = Self::of_error(Some(status), &body);
        failure.retry_after = retry_after(headers, Utc::now());
        failure.kind = match (failure.kind, header(headers, "x-should-retry")) {
            (FailureKind::Rejected, Some("true")) => FailureKind::Broken,
            (FailureKind::Broken, Some("false")) => FailureKind::Rejected,
            (kind, _) => kind,
        };
        failure
    }

    /// `body` is an error, or holds one under `error`. It has no `status` if it came after a 200.
    pub(super) fn of_error(status: Option<u16>, body: &Value) -> Self {
        let error = body.get("error").filter(|error| !error.is_null()).unwrap_or(body);
        let detail = [error, &error["message"], &error["detail"]].into_iter().find_map(Value::as_str);
        let detail = detail.map_or_else(|| error.to_string(), str::to_owned);
        let names = [&error["type"], &error["code"], &error["details"]["error_code"]].map(string).join(" ");
        let words = format!("{names} {detail}").to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        let implied = status
            .or(error["code"].as_u64().and_then(|code| code.try_into().ok()).filter(|code| (400..600).contains(code)))
            .or(STATUS_BY_NAME.iter().find(|(name, _)| names.contains(name)).map(|(_, status)| *status));
        let (kind, what) = match implied.unwrap_or(500) {
            status if status == 402 || says(EMPTY_ACCOUNT) => {
                (FailureKind::Account, "the model account is out of credit; top it up or raise its limit")
            }
            401 | 403 | 407 => (
                FailureKind::Account,
                "the model server refuses the key; check BRAIN_MODEL_KEY, or whichever variable holds it",
            ),
            status if status == 413 || says(OVERFLOW) => {
                (FailureKind::Overflow, "the request is too large for the model")
            }
            429 => (FailureKind::Busy, "the model provider's rate limit is reached"),
            503 | 529 => (FailureKind::Busy, "the model server is overloaded"),
            408 | 409 | 500.. => (FailureKind::Broken, "the model server failed"),
            300..=399 | 404 | 405 => (
                FailureKind::Rejected,
                "the model server has no such model or path; check BRAIN_MODEL_URL, BRAIN_MODEL_API and the model names",
            ),
            _ => (FailureKind::Rejected, "the model server refuses the request"),
        };
        let source = status.map_or("in its reply".into(), |status| format!("HTTP {status}"));
        let colon = if detail.trim().is_empty() { "" } else { ": " };
        let window =
            error["n_ctx"].as_u64().or_else(|| stated_window(&words)).filter(|_| kind == FailureKind::Overflow);
        Self { window, ..Self::new(kind, format!("{what} ({source}{colon}{})", detail.trim())) }
    }

    pub(super) fn fit_to_show(self, key: Option<&str>) -> Self {
        let message = text::headline(&without_key(self.message, key), MESSAGE_LIMIT);
        Self { message, ..self }
    }
}

/// In the words of OpenAI, DeepSeek and vLLM, and then in Anthropic's.
fn stated_window(words: &str) -> Option<u64> {
    static STATED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:maximum (?:context|model) length (?:is|of)|(?:tokens|[0-9]) >) ([0-9]+)").expect("valid")
    });
    STATED.captures(words)?[1].parse().ok()
}

/// Must come before any cut, which could leave half a key unmatched.
fn without_key(text: String, key: Option<&str>) -> String {
    match key.map(str::trim) {
        // A shorter one is a stand-in for a server that wants none, and would match inside ordinary words.
        Some(key) if key.len() >= 4 => text.replace(key, "[key]"),
        _ => text,
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

pub(super) fn retry_after(headers: &HeaderMap, now: DateTime<Utc>) -> Option<Duration> {
    let number = |name| header(headers, name)?.parse::<f64>().ok().filter(|number| *number >= 0.0);
    let date = |name| Some(DateTime::parse_from_rfc2822(header(headers, name)?).ok()?.to_utc());
    // The server's own date, so that the two clocks need not agree.
    let until_date = || Some((date("retry-after")? - date("date").unwrap_or(now)).as_seconds_f64());
    let seconds = number("retry-after-ms").map(|ms| ms / 1000.0).or(number("retry-after")).or_else(until_date)?;
    Some(Duration::from_secs_f64(seconds.clamp(0.0, LONGEST_WAIT.as_secs_f64())))
}
