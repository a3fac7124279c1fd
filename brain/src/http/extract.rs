//! What a handler takes from a request: who calls, a body, a query and an id. Each refuses in the API's one shape.

use std::{str::FromStr, time::Duration};

use axum::{
    extract::{FromRequest, FromRequestParts, Path, Request},
    http::{StatusCode, Uri, request::Parts},
};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};

use super::Failure;
pub use super::caller::{Caller, Operator, Person, Unscoped};
use crate::text;

const MAX_BODY_BYTES: usize = 2 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(30);

pub async fn read_body(body: axum::body::Body, limit: usize) -> Result<bytes::Bytes, Failure> {
    tokio::time::timeout(BODY_DEADLINE, axum::body::to_bytes(body, limit))
        .await
        .map_err(|_| Failure(StatusCode::REQUEST_TIMEOUT, "the body came too slowly".into()))?
        .map_err(|_| Failure(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is cut off, or over {limit} bytes")))
}

/// JSON, whatever the content type says.
pub struct Body<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let bytes = read_body(request.into_body(), MAX_BODY_BYTES).await?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        text::parse_json(json)
            .map(Self)
            .map_err(|error| bad_request(format!("the body is not the JSON expected: {error}")))
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> Query<T> {
    pub fn of(uri: &Uri) -> Result<Self, Failure> {
        axum::extract::Query::try_from_uri(uri).map(|query| Self(query.0)).map_err(bad_request)
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        Self::of(&parts.uri)
    }
}

/// The route's one parameter.
pub struct Id<T>(pub T);

impl<S: Send + Sync, T: FromStr<Err: ToString>> FromRequestParts<S> for Id<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let Path(text) = Path::<String>::from_request_parts(parts, state).await.map_err(bad_request)?;
        text.parse().map(Self).map_err(bad_request)
    }
}

pub fn bad_request(why: impl ToString) -> Failure {
    Failure(StatusCode::BAD_REQUEST, text::clip(&why.to_string(), 500).into())
}

#[derive(Deserialize, JsonSchema)]
pub struct Paging {
    /// The `before` that the last page gave.
    pub before: Option<i64>,
    /// Up to 1,000.
    pub limit: Option<i64>,
}

impl Paging {
    pub fn limit(&self) -> i64 {
        self.limit.unwrap_or(100).clamp(1, 1000)
    }

    /// History goes newest first, from below this number.
    pub fn below(&self) -> i64 {
        self.before.unwrap_or(i64::MAX)
    }

    /// The `before` of the next page, given the numbers on this one.
    pub fn next(&self, numbers: impl ExactSizeIterator<Item = i64>) -> Option<i64> {
        (numbers.len() as i64 >= self.limit()).then(|| numbers.min())?
    }

    /// For a list that does not grow with history, and so comes whole unless a limit is given. `before` counts what
    /// is left of it.
    pub fn cut<T>(&self, mut all: Vec<T>) -> (Vec<T>, Option<i64>) {
        all.drain(..all.len() - self.below().clamp(0, all.len() as i64) as usize);
        let left = if self.limit.is_some() { all.len() as i64 - self.limit() } else { 0 };
        all.truncate(all.len() - left.max(0) as usize);
        (all, (left > 0).then_some(left))
    }
}
