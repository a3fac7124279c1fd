//! The sign-in page, and the round trip to an identity provider.

use std::time::Duration;

use askama::Template;
use axum::{
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect},
};
use serde::Deserialize;

use super::page::{Shown, render, with_query};
use crate::{
    brain::Brain,
    error::{Error, not_found},
    http::{
        App, Failure,
        caller::{cookie, set_cookie},
        extract::{Person, Query, bad_request},
        people::welcome,
    },
    people::provider::Provider,
    store::{people, sign_ins::SignIn},
    text::{Text, headline},
};

const FLOW_COOKIE: &str = "manyhands-flow";
const FLOW_LIFE: Duration = Duration::from_secs(600);

#[derive(Deserialize)]
pub struct Next {
    #[serde(default)]
    next: String,
}

/// Only a path on this site is followed.
fn local(path: &str) -> &str {
    let is_plain = path.len() < 1000 && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && path.starts_with('/') && !path.starts_with("//") { path } else { "/" }
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct Choice<'a> {
    /// Each one's label and link.
    providers: Vec<(&'a str, String)>,
    next: &'a str,
    signed_in_as: Option<String>,
}

pub async fn choose(State(brain): App, person: Result<Person, Failure>, Query(Next { next }): Query<Next>) -> Shown {
    let next = local(&next);
    let link = |provider: &Provider| with_query(&format!("/sign-in/{}", provider.name), [("next", next)]);
    let providers = brain.providers.iter().map(|provider| (&*provider.label, link(provider))).collect();
    render(Choice { providers, next, signed_in_as: person.ok().map(|person| person.0.name) })
}

fn named<'a>(brain: &'a Brain, name: &str) -> Result<&'a Provider, Error> {
    brain.providers.iter().find(|provider| provider.name == name).ok_or_else(|| not_found("that way to sign in"))
}

fn failed(provider: &Provider, error: anyhow::Error) -> Failure {
    let why = format!("signing in with {} failed: {}", provider.label, headline(&format!("{error:#}"), 400));
    tracing::warn!("{why}");
    Failure(StatusCode::BAD_GATEWAY, why)
}

pub async fn start(State(brain): App, Path(name): Path<String>, Query(Next { next }): Query<Next>) -> Shown {
    let (provider, verifier) = (named(&brain, &name)?, crate::tokens::secret());
    let url = provider.start(&brain.url, &verifier).await.map_err(|error| failed(provider, error))?;
    let cookie = set_cookie(&brain.url, FLOW_COOKIE, &format!("{verifier}.{}", hex::encode(local(&next))), FLOW_LIFE);
    Ok((cookie, Redirect::to(url.as_str())).into_response())
}

#[derive(Deserialize)]
pub struct Callback {
    code: Option<String>,
    state: Option<String>,
    error: Option<String>,
}

pub async fn finish(
    State(brain): App,
    Path(name): Path<String>,
    headers: HeaderMap,
    Query(back): Query<Callback>,
) -> Shown {
    let provider = named(&brain, &name)?;
    let flow = cookie(&headers, &brain.url, FLOW_COOKIE).and_then(|flow| flow.split_once('.'));
    let (verifier, next) = flow
        .filter(|(verifier, _)| back.state == Some(provider.state(verifier)))
        .ok_or_else(|| bad_request("this sign-in was not begun in this browser, or took too long; start again"))?;
    let Some(code) = back.code else {
        let why = headline(&back.error.unwrap_or_default(), 60);
        return Err(Error::Forbidden(format!("{} did not sign you in ({why})", provider.label)).into());
    };
    let vouched = provider.finish(&brain.url, verifier, &code).await.map_err(|error| failed(provider, error))?;

    let mut db = brain.db.begin().await?;
    let accounts = Vec::from_iter(vouched.accounts.into_iter().map(|account| Text::from(account).into()));
    let Some(name) = people::recognize(&mut db, provider.name, &Text::from(vouched.subject), &accounts).await? else {
        let account =
            format!("{}:{}", provider.name, headline(accounts.first().map_or("ACCOUNT", String::as_str), 256));
        let why =
            format!("your account is linked to nobody here. An operator can run `brain people link NAME {account}`");
        return Err(Error::Forbidden(why).into());
    };
    let cookie = welcome(&brain, &mut db, &SignIn::of(name), &format!("with {}", provider.label)).await?;
    db.commit().await?;
    let next = String::from_utf8(hex::decode(next).unwrap_or_default()).unwrap_or_default();
    Ok((cookie, Redirect::to(local(&next))).into_response())
}

#[test]
fn only_a_path_of_this_site_is_followed() {
    assert_eq!(local("/tickets/tkt_1?tab=changes"), "/tickets/tkt_1?tab=changes");
    for elsewhere in ["", "//example.com", "/\\example.com", "/\t/example.com", "https://example.com", "javascript:1"] {
        assert_eq!(local(elsewhere), "/");
    }
}
