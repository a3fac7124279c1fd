//! Fetches the feed, if it has changed.

use std::{sync::Arc, time::Duration};

use reqwest::{Client, StatusCode};
use url::Url;

use super::syntax::{self, Component};
use crate::source::{Fault, http};

const MAX_BYTES: usize = 20 << 20;
const MAX_REDIRECTS: usize = 3;
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Feed {
    pub client: Client,
    pub url: Url,
}

#[derive(Clone)]
pub struct Copy {
    pub calendar: Arc<Component>,
    /// The headers that ask for it only if it has changed.
    conditions: Vec<(&'static str, String)>,
}

pub fn address(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    match url.scheme() {
        "http" | "https" => Some(url),
        "webcal" | "webcals" => format!("https:{}", url.as_str().split_once(':')?.1).parse().ok(),
        _ => None,
    }
}

impl Feed {
    pub async fn fetch(&self, held: Option<&Copy>) -> Result<Copy, Fault> {
        let mut url = self.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let (request, conditions) = (self.client.get(url.clone()), held.iter().flat_map(|held| &held.conditions));
            let request = conditions.fold(request, |request, (name, value)| request.header(*name, value));
            let response = request.timeout(TIMEOUT).send().await?;
            let header = |name| http::header(response.headers(), name).map(String::from);
            let moved = header("location").and_then(|location| url.join(&location).ok());
            let moved = moved.filter(|moved| moved.scheme() == "https" || moved.origin() == url.origin());
            match (response.status(), held, moved) {
                (StatusCode::NOT_MODIFIED, Some(held), _) => return Ok(held.clone()),
                (status, _, Some(moved)) if status.is_redirection() => url = moved,
                (StatusCode::OK, ..) => {
                    let conditions =
                        [("if-none-match", header("etag")), ("if-modified-since", header("last-modified"))];
                    let conditions = conditions.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
                    let too_large = || Fault::Passing(format!("the feed is over {MAX_BYTES} bytes"));
                    let bytes = http::body(response, MAX_BYTES).await?.ok_or_else(too_large)?;
                    return Ok(Copy { calendar: syntax::parse(&bytes).map_err(Fault::Passing)?.into(), conditions });
                }
                (status, ..) => {
                    return Err(Fault::Passing(format!("the feed answered {status}; check BRAIN_CALENDAR_URL")));
                }
            }
        }
        Err(Fault::Passing(format!("the feed redirects more than {MAX_REDIRECTS} times")))
    }
}
