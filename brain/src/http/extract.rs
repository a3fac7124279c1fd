//! What a handler takes from a request: who calls, a body, a query and an id. Each refuses in the API's one shape.

use std::{str::FromStr, sync::Arc, time::Duration};

use axum::{
    extract::{FromRequest, FromRequestParts, Path, Request},
    http::{StatusCode, header, request::Parts},
};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};

use super::Failure;
use crate::{
    brain::Brain,
    error::Error,
    ids::SpaceId,
    memory::Editor,
    recall::Viewer,
    space::Tx,
    states::TokenRole,
    text::{self, Text},
    tokens,
};

const MAX_BODY_BYTES: usize = 2 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(30);

/// The holder of any token, in the token's space or, for an operator, the one that `?space=` names.
pub struct Caller {
    pub name: String,
    pub role: TokenRole,
    pub space: SpaceId,
}

/// An operator or a member.
pub struct Person(pub Caller);

pub struct Operator(pub Caller);

impl Caller {
    pub fn viewer(&self) -> Viewer<'static> {
        if self.role == TokenRole::Operator { Viewer::Operator } else { Viewer::Member(self.space) }
    }

    pub fn person(&self, tx: &Tx) -> String {
        tx.policy.token_holder(&self.name).into()
    }

    pub fn editor<'a>(&self, person: &'a str) -> Editor<'a> {
        Editor { person, is_operator: self.role == TokenRole::Operator }
    }
}

impl FromRequestParts<Arc<Brain>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, brain: &Arc<Brain>) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct InSpace {
            space: Option<Text>,
        }
        let Query(InSpace { space }) = Query::from_request_parts(parts, brain).await?;
        let unknown = |why: &str| Failure(StatusCode::UNAUTHORIZED, format!("{why}; `brain token create` makes one"));
        let header = parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, token) = header
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| unknown("send a token as `Authorization: Bearer TOKEN`"))?;
        let mut conn = brain.db.conn().await?;
        let holder =
            tokens::holder(&mut conn, token).await?.ok_or_else(|| unknown("this token is unknown or revoked"))?;
        let space = match space {
            None => holder.space,
            Some(name) => match tokens::space_named(&mut conn, &name).await {
                named if holder.role == TokenRole::Operator => named?,
                Ok(named) if named == holder.space => named,
                _ => return Err(Error::Forbidden("this token is for another space".into()).into()),
            },
        };
        Ok(Self { name: holder.name, role: holder.role, space })
    }
}

impl FromRequestParts<Arc<Brain>> for Person {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, brain: &Arc<Brain>) -> Result<Self, Failure> {
        match Caller::from_request_parts(parts, brain).await? {
            Caller { role: TokenRole::Source, .. } => {
                Err(Error::Forbidden("a source token can only post triggers".into()).into())
            }
            caller => Ok(Self(caller)),
        }
    }
}

impl FromRequestParts<Arc<Brain>> for Operator {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, brain: &Arc<Brain>) -> Result<Self, Failure> {
        match Caller::from_request_parts(parts, brain).await? {
            caller @ Caller { role: TokenRole::Operator, .. } => Ok(Self(caller)),
            _ => Err(Error::Forbidden("this needs an operator's token".into()).into()),
        }
    }
}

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

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        axum::extract::Query::try_from_uri(&parts.uri).map(|query| Self(query.0)).map_err(bad_request)
    }
}

/// The route's one parameter.
pub struct Id<T>(pub T);

impl<S: Send + Sync, T: FromStr<Err = String>> FromRequestParts<S> for Id<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let Path(text) = Path::<String>::from_request_parts(parts, state).await.map_err(bad_request)?;
        text.parse().map(Self).map_err(bad_request)
    }
}

pub fn bad_request(why: impl ToString) -> Failure {
    Failure(StatusCode::BAD_REQUEST, text::clip(&why.to_string(), 500).into())
}

/// Lists go newest first. `before` comes from the page before.
#[derive(Deserialize, JsonSchema)]
pub struct Paging {
    pub before: Option<i64>,
    limit: Option<i64>,
}

impl Paging {
    pub fn limit(&self) -> i64 {
        self.limit.unwrap_or(100).clamp(1, 1000)
    }

    /// The `before` of the next page, given the numbers on this one.
    pub fn next(&self, numbers: impl ExactSizeIterator<Item = i64>) -> Option<i64> {
        (numbers.len() as i64 == self.limit()).then(|| numbers.min())?
    }
}
