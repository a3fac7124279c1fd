//! What every page has: a signed-in person, the frame around it, and a way to fail.

use std::{fmt::Display, sync::Arc};

use askama::Template;
use axum::{
    extract::{FromRequestParts, Path, State},
    http::{StatusCode, Uri, request::Parts},
    response::{Html, IntoResponse, Redirect, Response},
};
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use crate::{
    brain::Brain,
    http::{
        App, Failure,
        extract::{Caller, Operator, Paging, Person, Query, bad_request},
        people::{self, Me},
    },
    ids::ObjectId,
    states::TokenRole,
};

pub type Shown = Result<Response, Trouble>;

pub struct Page {
    pub brain: Arc<Brain>,
    pub caller: Caller,
    uri: Uri,
    parameter: String,
}

impl FromRequestParts<Arc<Brain>> for Page {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, brain: &Arc<Brain>) -> Result<Self, Response> {
        let caller = match Person::from_request_parts(parts, brain).await {
            Ok(Person(caller)) => caller,
            Err(Failure(StatusCode::UNAUTHORIZED, _)) if parts.method.is_safe() => {
                let here = parts.uri.path_and_query().map_or("/", |it| it.as_str());
                return Err(Redirect::to(&with_query("/sign-in", [("next", here)])).into_response());
            }
            Err(failure) => return Err(Trouble::from(failure).into_response()),
        };
        let parameter = Path::<String>::from_request_parts(parts, brain).await.map(|path| path.0).unwrap_or_default();
        Ok(Self { brain: brain.clone(), caller, uri: parts.uri.clone(), parameter })
    }
}

impl Page {
    pub fn app(&self) -> App {
        State(self.brain.clone())
    }

    pub fn person(&self) -> Person {
        Person(self.caller.clone())
    }

    pub fn operator(&self) -> Result<Operator, Failure> {
        self.caller.clone().operator()
    }

    pub fn parameter<T: std::str::FromStr<Err = String>>(&self) -> Result<T, Failure> {
        self.parameter.parse().map_err(bad_request)
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<Query<T>, Failure> {
        Query::of(&self.uri)
    }

    /// The page that the URL asks for, of `usual` items unless it says otherwise.
    pub fn paging(&self, usual: i64) -> Result<Query<Paging>, Failure> {
        let Query(Paging { before, limit }) = self.query()?;
        Ok(Query(Paging { before, limit: limit.or(Some(usual)) }))
    }

    /// An object's page is in the object's space, so that a link to it needs to name none.
    pub async fn at(self, id: ObjectId) -> Result<Self, Failure> {
        Ok(Self { caller: self.caller.at(&self.brain, id).await?, ..self })
    }

    /// `topics` are those of the event stream on which the page is fetched again.
    pub async fn frame(
        &self,
        section: &'static str,
        title: impl Display,
        topics: &'static str,
    ) -> Result<Frame, Failure> {
        Ok(Frame {
            me: people::me(self.app(), self.person()).await?.0,
            is_at_home: self.caller.scope.home() == Some(self.caller.space),
            csrf_token: self.caller.csrf_token().unwrap_or_default(),
            public_url: self.brain.url.to_string(),
            uri: self.uri.clone(),
            title: title.to_string(),
            section,
            topics,
        })
    }
}

pub struct Frame {
    pub me: Me,
    pub csrf_token: String,
    pub public_url: String,
    pub title: String,
    section: &'static str,
    pub topics: &'static str,
    is_at_home: bool,
    uri: Uri,
}

pub fn with_query<'a>(path: &str, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    let joint = if path.contains('?') { '&' } else { '?' };
    if query.is_empty() { path.into() } else { format!("{path}{joint}{query}") }
}

impl Frame {
    pub fn is_operator(&self) -> bool {
        self.me.role == TokenRole::Operator
    }

    pub fn is_in(&self, section: &str) -> bool {
        self.section == section
    }

    /// A link that stays in this space.
    pub fn to(&self, path: &str) -> String {
        with_query(path, (!self.is_at_home).then_some(("space", &*self.me.space)))
    }

    /// The same, to go after a link's own parameters.
    pub fn and_space(&self) -> String {
        self.to("?").split_off(1)
    }

    /// This page's first part, with one parameter set or, if the value is empty, left out.
    pub fn with(&self, name: &str, value: impl Display) -> String {
        let (value, query) = (value.to_string(), self.uri.query().unwrap_or_default());
        let others = Vec::from_iter(form_urlencoded::parse(query.as_bytes()));
        let kept = others.iter().map(|(key, value)| (&**key, &**value));
        let kept = kept.filter(|(key, _)| ![name, "before", "limit"].contains(key));
        with_query(self.uri.path(), kept.chain((!value.is_empty()).then_some((name, &*value))))
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.value(name) == value
    }

    pub fn has(&self, name: &str) -> bool {
        !self.value(name).is_empty()
    }

    pub fn value(&self, name: &str) -> String {
        let mut pairs = form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into()).unwrap_or_default()
    }
}

pub fn render(template: impl Template) -> Shown {
    let text = template.render().map_err(|error| crate::error::Error::Internal(error.into()));
    Ok(Html(text.map_err(Failure::from)?).into_response())
}

/// A failure, as a page.
#[derive(Template)]
#[template(path = "trouble.html")]
pub struct Trouble {
    status: StatusCode,
    why: String,
}

impl<E: Into<Failure>> From<E> for Trouble {
    fn from(error: E) -> Self {
        let Failure(status, why) = error.into();
        Self { status, why }
    }
}

impl IntoResponse for Trouble {
    fn into_response(self) -> Response {
        (self.status, Html(self.render().unwrap_or_default())).into_response()
    }
}

pub fn missing() -> Response {
    Trouble::from(Failure(StatusCode::NOT_FOUND, "there is no such page".into())).into_response()
}
