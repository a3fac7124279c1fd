//! One request and its response. Everything is decided by where the request really goes, and anew for each request,
//! so neither a redirect nor a false `Host` header can take a secret elsewhere.

use std::{cell::RefCell, io, pin::Pin};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, Request, Response, StatusCode, Version, header, request::Parts};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;

use super::{
    Caller,
    caller::Failure,
    dial::{self, Origin, Upstream},
    scrub, swap,
};
use crate::policy::Destination;

pub type Body = Pin<Box<dyn hyper::body::Body<Data = Bytes, Error = io::Error>>>;

/// These are about one connection, and go no further.
const HOP_BY_HOP: &[&str] = &[
    "connection",
    "expect",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// `kept` is the connection that the last request from the same client used.
pub async fn exchange(
    caller: &Caller,
    origin: &Origin,
    kept: &RefCell<Option<Upstream>>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Failure> {
    let (wanted, repo) = (&origin.destination, &caller.actor.repo);
    caller.admit(wanted)?;
    let (mut head, body) = request.into_parts();
    if !names_only(origin, &head) {
        return Err(caller.refuse(format!("a request to {wanted} must name that host in its Host header")));
    }
    strip_hop_by_hop(&mut head.headers);

    let mut reusable = kept.take().filter(|upstream| upstream.origin == *origin);
    if let Some(upstream) = &mut reusable
        && upstream.sender.ready().await.is_err()
    {
        reusable = None;
    }
    let used = swap::swap(caller, origin, &mut head).await?;
    let is_scrubbed = !used.is_empty() || caller.proxy.policy().has_secret_for(repo, wanted);
    if is_scrubbed {
        scrub::prepare(&mut head.headers, !used.is_empty());
    }
    let (upstream, response) = send(caller, origin, reusable, Request::from_parts(head, body)).await?;
    kept.replace(Some(upstream));

    let (mut head, body) = response.into_parts();
    if head.status == StatusCode::UNAUTHORIZED {
        used.iter().for_each(|name| caller.proxy.vault.doubt(repo, name));
    }
    let body = if is_scrubbed {
        scrub::response(&caller.proxy.vault, &mut head.headers, body).with_context(|| wanted.to_string())?
    } else {
        Box::pin(body.map_err(io::Error::other))
    };
    strip_hop_by_hop(&mut head.headers);
    // A new response, so that the server's own reason phrase is left behind.
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
    Ok(response)
}

async fn send(
    caller: &Caller,
    origin: &Origin,
    mut reusable: Option<Upstream>,
    mut request: Request<Incoming>,
) -> Result<(Upstream, Response<Incoming>), Failure> {
    let wanted = &origin.destination;
    let path = request.uri().path_and_query().map_or("/", |it| it.as_str()).to_owned();
    *request.version_mut() = Version::HTTP_11;
    loop {
        let is_reused = reusable.is_some();
        let mut upstream = match reusable.take() {
            Some(upstream) => upstream,
            None => dial::http(caller, origin).await?,
        };
        let mut target = path.clone();
        if let Some(credentials) = &upstream.through_proxy {
            target.insert_str(0, &format!("http://{wanted}"));
            request.headers_mut().extend(credentials.clone().map(|it| (header::PROXY_AUTHORIZATION, it)));
        }
        *request.uri_mut() = target.parse().context("the request's path is malformed")?;
        match upstream.sender.try_send_request(request).await {
            Ok(response) => return Ok((upstream, response)),
            // The server may have closed an idle connection before any of this was sent.
            Err(mut error) => match error.take_message().filter(|_| is_reused) {
                Some(unsent) => request = unsent,
                None => return Err(anyhow::Error::new(error.into_error()).context(format!("{wanted} failed")).into()),
            },
        }
    }
}

/// Many sites share an address, and the `Host` header chooses among them.
fn names_only(origin: &Origin, request: &Parts) -> bool {
    let usual_port = if origin.is_tls { 443 } else { 80 };
    let is_origin = |name: &str| Destination::parse(name, usual_port).is_ok_and(|it| it.is(&origin.destination));
    let hosts: Vec<_> = request.headers.get_all(header::HOST).iter().collect();
    matches!(hosts[..], [host] if host.to_str().is_ok_and(is_origin))
        && request.uri.authority().is_none_or(|authority| is_origin(authority.as_str()))
}

fn strip_hop_by_hop(headers: &mut HeaderMap) {
    // With both, the two ends could disagree on where the message stops.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let named = listed(headers, header::CONNECTION);
    for name in named.iter().map(String::as_str).filter(|name| *name != "host").chain(HOP_BY_HOP.iter().copied()) {
        headers.remove(name);
    }
}

/// The items of a header that is a list, in lower case.
pub fn listed(headers: &HeaderMap, name: HeaderName) -> Vec<String> {
    let lines: Vec<_> = headers.get_all(name).iter().map(|line| String::from_utf8_lossy(line.as_bytes())).collect();
    lines.join(",").split(',').map(|item| item.trim().to_lowercase()).filter(|item| !item.is_empty()).collect()
}

pub fn plain_response(status: StatusCode, text: String) -> Response<Body> {
    let mut response = Response::new(Box::pin(Full::from(text).map_err(io::Error::other)) as Body);
    *response.status_mut() = status;
    response
}
