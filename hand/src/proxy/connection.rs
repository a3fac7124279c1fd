//! One connection from a sandbox.

use std::{cell::RefCell, convert::Infallible, rc::Rc};

use anyhow::{Context, Result};
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, copy_bidirectional_with_sizes},
    net::TcpStream,
};

use super::{
    Caller,
    caller::Failure,
    dial::{self, Origin},
    exchange::{Body, exchange, plain_response},
};
use crate::policy::Destination;

const UP_BUFFER_BYTES: usize = 32 << 10;
const DOWN_BUFFER_BYTES: usize = 256 << 10;
/// The first byte of a TLS handshake.
const TLS_HELLO: u8 = 0x16;

/// A client that knows that it talks to a proxy. `password` is the `Proxy-Authorization` that it must send.
pub async fn serve_proxy(caller: Rc<Caller>, client: TcpStream, password: Option<HeaderValue>) {
    let (kept, tunnel) = (RefCell::default(), RefCell::default());
    let answer = async |mut request: Request<Incoming>| {
        if password.is_some() && request.headers().get(header::PROXY_AUTHORIZATION) != password.as_ref() {
            let mut response = plain_response(StatusCode::PROXY_AUTHENTICATION_REQUIRED, String::new());
            response.headers_mut().insert(header::PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"hand\""));
            return Ok(response);
        }
        let origin =
            origin_of(&request).map_err(|error| Failure { status: StatusCode::BAD_REQUEST, ..error.into() })?;
        if request.method() != Method::CONNECT {
            return exchange(&caller, &origin, &kept, request).await;
        }
        let server = open(&caller, &origin.destination).await?;
        tunnel.replace(Some((hyper::upgrade::on(&mut request), origin.destination, server)));
        Ok(plain_response(StatusCode::OK, String::new()))
    };
    let service = service_fn(|request| async { explained(&caller, answer(request).await) });
    let _ = server().serve_connection(TokioIo::new(client), service).with_upgrades().await;
    if let Some((upgrade, destination, server)) = tunnel.take()
        && let Ok(client) = upgrade.await
    {
        let _ = carry(&caller, TokioIo::new(client), destination, server).await;
    }
}

/// A client that dialled a port of its own loopback, which stands for the same port of the machine's.
pub async fn serve_forwarded(caller: Rc<Caller>, client: TcpStream, destination: Destination) {
    match open(&caller, &destination).await {
        Ok(server) => _ = carry(&caller, client, destination, server).await,
        Err(failure) => _ = caller.note(&failure),
    }
}

fn origin_of(request: &Request<Incoming>) -> Result<Origin> {
    let is_tls = match request.uri().scheme_str() {
        Some("http") => false,
        Some("https") => true,
        None if request.method() == Method::CONNECT => true,
        _ => anyhow::bail!("this is the sandbox's proxy, which takes CONNECT and whole http or https URLs"),
    };
    let authority = request.uri().authority().context("the request names no host")?;
    let destination = Destination::parse(authority.as_str(), if is_tls { 443 } else { 80 });
    Ok(Origin { destination: destination.context("the request's host is malformed")?, is_tls })
}

/// Nothing is dialled yet for a host whose requests are read.
async fn open(caller: &Caller, wanted: &Destination) -> Result<Option<TcpStream>, Failure> {
    caller.admit(wanted)?;
    if caller.proxy.policy().has_secret_for(&caller.actor.repo, wanted) {
        return Ok(None);
    }
    dial::tunnel(caller, wanted).await.map(Some)
}

async fn carry(
    caller: &Caller,
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    destination: Destination,
    server: Option<TcpStream>,
) -> Result<()> {
    let (mut policy, repo, is_read) = (caller.proxy.policy.subscribe(), &caller.actor.repo, server.is_none());
    let outlawed =
        policy.wait_for(|it| !it.admits(repo, &destination) || (!is_read && it.has_secret_for(repo, &destination)));
    let carried = async {
        match server {
            Some(mut server) => {
                copy_bidirectional_with_sizes(&mut client, &mut server, UP_BUFFER_BYTES, DOWN_BUFFER_BYTES).await?;
                Ok(())
            }
            None => intercept(caller, client, destination.clone()).await,
        }
    };
    tokio::select! {
        biased;
        _ = outlawed => Ok(()),
        ended = carried => ended,
    }
}

async fn intercept(caller: &Caller, client: impl AsyncRead + AsyncWrite + Unpin, to: Destination) -> Result<()> {
    let mut client = BufReader::new(client);
    if client.fill_buf().await?.first() != Some(&TLS_HELLO) {
        return serve_origin(caller, client, Origin { destination: to, is_tls: false }).await;
    }
    let client = caller.proxy.authority()?.acceptor(&to.host)?.accept(client).await.inspect_err(|error| {
        let advice = "A program must trust the certificates in $SSL_CERT_FILE, and speak HTTP/1.1, to reach it";
        caller.note(&anyhow::anyhow!("TLS with the proxy for {to} failed: {error}. {advice}").into());
    })?;
    serve_origin(caller, client, Origin { destination: to, is_tls: true }).await
}

async fn serve_origin(caller: &Caller, client: impl AsyncRead + AsyncWrite + Unpin, origin: Origin) -> Result<()> {
    let kept = RefCell::default();
    let service = service_fn(|request| async { explained(caller, exchange(caller, &origin, &kept, request).await) });
    Ok(server().serve_connection(TokioIo::new(client), service).await?)
}

/// With a timer, a connection that sends no request for 30 seconds is closed.
fn server() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).auto_date_header(false);
    builder
}

fn explained(caller: &Caller, result: Result<Response<Body>, Failure>) -> Result<Response<Body>, Infallible> {
    Ok(result.unwrap_or_else(|failure| plain_response(failure.status, format!("hand: {}\n", caller.note(&failure)))))
}
