//! Who calls: the holder of a token, or a browser that has signed in. Where a request comes from counts for nothing.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, StatusCode, header, request::Parts},
};
use manyhands_protocol::address::BrainUrl;
use serde::Deserialize;

use super::{Failure, extract::Query};
use crate::{
    brain::Brain,
    error::{Error, not_found},
    ids::{ObjectId, SpaceId},
    memory::Editor,
    people::{Scope, sign_in},
    policy::{Access, Policy},
    recall::Viewer,
    source::http::header,
    space::Tx,
    states::TokenRole,
    store::{Conn, audit::Actor, overview, spaces},
    text::Text,
    ticket::orders::Speaker,
    tokens,
};

pub const SESSION_COOKIE: &str = "manyhands";

#[derive(Clone)]
pub enum Credential {
    Token(String),
    Browser(String),
}

/// Anybody known, in their own space or the one that `?space=` names.
#[derive(Clone)]
pub struct Caller {
    pub name: String,
    /// In `space`.
    pub role: TokenRole,
    pub space: SpaceId,
    pub scope: Scope,
    pub credential: Credential,
}

/// An operator or a member.
pub struct Person(pub Caller);

/// An operator of the space that the request acts in.
pub struct Operator(pub Caller);

/// An operator of the whole brain, for what no one space owns.
pub struct Unscoped(pub Caller);

fn forbidden(why: &str) -> Failure {
    Error::Forbidden(why.into()).into()
}

impl Caller {
    async fn holding(conn: &mut Conn, credential: Credential) -> Result<Self, Failure> {
        let (found, why) = match &credential {
            Credential::Token(token) => (
                tokens::holder(conn, token).await?.map(|holder| (holder.name.clone(), Scope::from(&holder))),
                "this token is unknown or revoked; `brain token create` makes one",
            ),
            Credential::Browser(secret) => {
                (sign_in::holder(conn, secret).await?, "this browser is no longer signed in; sign in again")
            }
        };
        let at_home = found.and_then(|(name, scope)| {
            let space = scope.home()?;
            Some(Self { name, role: scope.role_in(space)?, space, scope, credential })
        });
        at_home.ok_or_else(|| Failure(StatusCode::UNAUTHORIZED, why.into()))
    }

    /// The same caller in another space, in the role that they have there.
    fn enter(self, space: SpaceId) -> Option<Self> {
        Some(Self { role: self.scope.role_in(space)?, space, ..self })
    }

    /// For an answer that goes on long after its request.
    pub async fn is_still_welcome(&self, conn: &mut Conn) -> bool {
        Self::holding(conn, self.credential.clone()).await.is_ok_and(|now| now.may_enter(self.space))
    }

    pub fn is_operator(&self) -> bool {
        self.role == TokenRole::Operator
    }

    pub fn may_enter(&self, space: SpaceId) -> bool {
        self.scope.role_in(space).is_some()
    }

    /// The same caller in the space of an object. What lies out of their reach is not found.
    pub async fn at(self, brain: &Brain, id: ObjectId) -> Result<Self, Failure> {
        let space = match id {
            ObjectId::Machine(_) => Some(self.space),
            _ => overview::space_of(&mut *brain.db.conn().await?, id).await?,
        };
        Ok(space.and_then(|space| self.enter(space)).ok_or_else(|| not_found(id))?)
    }

    pub fn viewer(&self) -> Viewer<'static> {
        if self.scope.is_unscoped { Viewer::Operator } else { Viewer::Member(self.space) }
    }

    pub fn actor(&self) -> Actor<'_> {
        Actor { name: &self.name, space: Some(self.space) }
    }

    pub fn speaker(&self) -> Speaker<'_> {
        Speaker { account: &self.name, sender: self.role.into() }
    }

    pub fn editor<'a>(&self, person: &'a str) -> Editor<'a> {
        Editor { person, is_operator: self.is_operator() }
    }

    pub async fn policy(&self, brain: &Brain, conn: &mut Conn) -> Result<Arc<Policy>, Failure> {
        let version = spaces::policy_version(conn, self.space).await?;
        Ok(brain.policy(conn, self.space, version).await?)
    }

    /// A transaction for a change that a person makes, and who that person is.
    pub async fn begin(&self, brain: &Brain) -> Result<(Tx, String), Failure> {
        let tx = brain.begin(self.space).await?;
        let person = tx.policy.token_holder(&self.name).to_owned();
        if tx.policy.access_of(&person) == Access::None {
            return Err(forbidden(&format!("the Policy gives {person} no access")));
        }
        Ok((tx, person))
    }

    /// What a browser must send as `X-CSRF-Token` with every change. Only the panel's own pages hold it.
    pub fn csrf_token(&self) -> Option<String> {
        match &self.credential {
            Credential::Browser(secret) => Some(sign_in::derived("csrf", secret)),
            Credential::Token(_) => None,
        }
    }

    pub fn operator(self) -> Result<Operator, Failure> {
        if self.is_operator() {
            Ok(Operator(self))
        } else {
            Err(forbidden("this needs an operator's token or sign-in"))
        }
    }

    pub fn unscoped(self) -> Result<Unscoped, Failure> {
        if self.scope.is_unscoped {
            Ok(Unscoped(self))
        } else {
            Err(forbidden("this concerns every space, so it needs an operator of the whole brain"))
        }
    }
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header(headers, "authorization")?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// Cookies ignore ports, so the name keeps two brains on one host apart. The prefix keeps other hosts from setting it.
fn cookie_name(url: &BrainUrl, name: &str) -> String {
    let port = url.url().port().map(|port| format!("-{port}")).unwrap_or_default();
    format!("{}{name}{port}", if url.is_tls() { "__Host-" } else { "" })
}

pub fn cookie<'a>(headers: &'a HeaderMap, url: &BrainUrl, name: &str) -> Option<&'a str> {
    let name = cookie_name(url, name);
    let all = headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    all.filter_map(|pair| std::str::from_utf8(pair).ok()?.trim().split_once('=')).find(|it| it.0 == name).map(|it| it.1)
}

/// `Lax`, so that a link in a chat opens signed in. With no life it is deleted.
pub fn set_cookie(url: &BrainUrl, name: &str, value: &str, life: Duration) -> HeaderMap {
    let (name, secure) = (cookie_name(url, name), if url.is_tls() { "; Secure" } else { "" });
    let line = format!("{name}={value}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{secure}", life.as_secs());
    HeaderMap::from_iter([(header::SET_COOKIE, line.try_into().expect("cookies hold only ASCII of our own making"))])
}

/// Browsers say where a request was made, and a page cannot make them say otherwise.
pub fn refuse_other_sites(headers: &HeaderMap) -> Result<(), Failure> {
    match header(headers, "sec-fetch-site") {
        None | Some("same-origin") => Ok(()),
        Some(_) => Err(forbidden("this request was made by another site's page")),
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
        let token = bearer(&parts.headers).map(|it| Credential::Token(it.into()));
        let browser = || cookie(&parts.headers, &brain.url, SESSION_COOKIE).map(|it| Credential::Browser(it.into()));
        let credential = token.or_else(browser).ok_or_else(|| {
            let how = "send a token as `Authorization: Bearer TOKEN`; `brain token create` makes one";
            Failure(StatusCode::UNAUTHORIZED, how.into())
        })?;
        let mut conn = brain.db.conn().await?;
        let caller = Self::holding(&mut conn, credential).await?;
        if let Some(expected) = caller.csrf_token().filter(|_| !parts.method.is_safe()) {
            refuse_other_sites(&parts.headers)?;
            // Hashed again, so that the time taken to compare them says nothing.
            let sent = header(&parts.headers, "x-csrf-token").unwrap_or_default();
            if sign_in::derived("", sent) != sign_in::derived("", &expected) {
                return Err(forbidden("the X-CSRF-Token header is missing or old; reload the page"));
            }
        }
        let Some(name) = space else { return Ok(caller) };
        let named = match tokens::space_named(&mut conn, &name).await {
            // Others do not learn which spaces there are.
            Err(Error::NotFound(_) | Error::Refused(_)) if !caller.scope.is_unscoped => None,
            named => Some(named?),
        };
        named
            .and_then(|space| caller.enter(space))
            .ok_or_else(|| forbidden("this token or sign-in is for another space"))
    }
}

impl FromRequestParts<Arc<Brain>> for Person {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, brain: &Arc<Brain>) -> Result<Self, Failure> {
        match Caller::from_request_parts(parts, brain).await? {
            Caller { role: TokenRole::Source, .. } => Err(forbidden("a source token can only post triggers")),
            caller => Ok(Self(caller)),
        }
    }
}

impl FromRequestParts<Arc<Brain>> for Operator {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, brain: &Arc<Brain>) -> Result<Self, Failure> {
        Caller::from_request_parts(parts, brain).await?.operator()
    }
}

impl FromRequestParts<Arc<Brain>> for Unscoped {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, brain: &Arc<Brain>) -> Result<Self, Failure> {
        Person::from_request_parts(parts, brain).await?.0.unscoped()
    }
}
