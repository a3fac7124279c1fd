//! The one set-up for outgoing connections: system roots, an extra CA file, and the proxy variables.

use std::{future::poll_fn, net::IpAddr, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use axum::http::{HeaderValue, Uri};
use hyper_util::client::{legacy::connect::HttpConnector, proxy::matcher::Matcher};
use reqwest::{Certificate, Client, redirect};
use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use rustls_platform_verifier::Verifier;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tower_service::Service;
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// A client for one server. It follows no redirect, which could carry a key elsewhere.
pub fn client(server: &Url, ca_file: Option<&Path>) -> anyhow::Result<Client> {
    let mut builder = Client::builder()
        .user_agent(concat!("manyhands/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(redirect::Policy::none());
    if is_loopback(server) {
        builder = builder.no_proxy();
        if server.scheme() == "http" {
            // Loading the system's roots would be most of a client command's time.
            return Ok(builder.tls_certs_only([]).build()?);
        }
    }
    let roots: Result<Vec<_>, _> = extra_roots(ca_file)?.iter().map(|root| Certificate::from_der(root)).collect();
    builder.tls_certs_merge(roots?).build().context("cannot set up TLS")
}

fn extra_roots(ca_file: Option<&Path>) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let Some(path) = ca_file else { return Ok(Vec::new()) };
    let pem = std::fs::read(path).with_context(|| format!("cannot read the CA file {}", path.display()))?;
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
    let roots = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!roots.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(roots)
}

fn host(server: &Url) -> &str {
    server.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

pub fn is_loopback(server: &Url) -> bool {
    host(server) == "localhost" || host(server).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}
pub type Stream = Box<dyn Io>;

/// For what is not an HTTP request: websockets and mail. It trusts what [`client`] trusts.
pub struct Dialer {
    extra_roots: Vec<CertificateDer<'static>>,
}

impl Dialer {
    pub fn new(ca_file: Option<&Path>) -> anyhow::Result<Self> {
        Ok(Self { extra_roots: extra_roots(ca_file)? })
    }

    /// Through the proxy for HTTPS, if there is one.
    pub async fn connect(&self, server: &Url, default_port: u16) -> anyhow::Result<Stream> {
        let address = format!("{}:{}", server.host_str().unwrap_or_default(), server.port().unwrap_or(default_port));
        let target: Uri = format!("https://{address}").parse()?;
        let Some(proxy) = Matcher::from_env().intercept(&target).filter(|_| !is_loopback(server)) else {
            return dial(target).await.with_context(|| format!("cannot reach {address}"));
        };
        let through = async {
            let at = Url::parse(&proxy.uri().to_string())?;
            ensure!(matches!(at.scheme(), "http" | "https"), "it is neither an http:// nor an https:// proxy");
            let mut stream = dial(proxy.uri().clone()).await?;
            if at.scheme() == "https" {
                stream = self.secure(&at, stream).await?;
            }
            let opened = timeout(2 * CONNECT_TIMEOUT, tunnel(&mut stream, &address, proxy.basic_auth())).await;
            opened.context("it does not answer")?.map(|()| stream)
        };
        let advice = || format!("the proxy gave no way to {address}; allow it there, or name it in NO_PROXY");
        through.await.with_context(advice)
    }

    pub async fn secure(&self, server: &Url, stream: Stream) -> anyhow::Result<Stream> {
        let verifier = Verifier::new_with_extra_roots(self.extra_roots.clone(), crypto().into())?;
        // rustls calls any verifier but its own dangerous. This is the one that reqwest uses.
        let config = ClientConfig::builder_with_provider(crypto().into()).with_safe_default_protocol_versions()?;
        let config = config.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let tls = TlsConnector::from(Arc::new(config.with_no_client_auth()));
        let handshake = tls.connect(ServerName::try_from(host(server).to_owned())?, stream);
        let silence = || format!("{} does not answer in TLS", host(server));
        let stream = timeout(CONNECT_TIMEOUT, handshake).await.with_context(silence)?;
        let advice = || format!("TLS with {} failed. If it has a private CA, set BRAIN_CA_FILE", host(server));
        Ok(Box::new(stream.with_context(advice)?))
    }
}

async fn dial(target: Uri) -> anyhow::Result<Stream> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    poll_fn(|context| tcp.poll_ready(context)).await?;
    Ok(Box::new(tcp.call(target).await?.into_inner()))
}

/// Reads no byte past the proxy's answer. hyper's tunnel does, and loses a mail server's greeting that comes with it.
async fn tunnel(proxy: &mut impl Io, address: &str, credentials: Option<&HeaderValue>) -> anyhow::Result<()> {
    const MAX_HEAD_BYTES: usize = 16 << 10;
    let credentials = credentials.map(HeaderValue::to_str).transpose()?;
    let credentials = credentials.map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
    proxy.write_all(format!("CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n{credentials}\r\n").as_bytes()).await?;
    proxy.flush().await?;
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        ensure!(head.len() < MAX_HEAD_BYTES, "its answer is not HTTP");
        head.push(proxy.read_u8().await.context("it hung up")?);
    }
    let head = String::from_utf8_lossy(&head);
    let status = head.lines().next().and_then(|line| line.split_once(' ')).unwrap_or_default().1;
    ensure!(status.starts_with('2'), "it answered {status:?}");
    Ok(())
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere with a C compiler alone")]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

#[tokio::test]
async fn a_tunnel_keeps_a_greeting_that_comes_with_the_proxys_answer_and_names_a_refusal() {
    let through = async |answer: &str| {
        let (mut near, mut far) = tokio::io::duplex(1024);
        far.write_all(answer.as_bytes()).await?;
        far.shutdown().await?;
        tunnel(&mut near, "mail.test:143", None).await?;
        let mut rest = String::new();
        near.read_to_string(&mut rest).await?;
        anyhow::Ok(rest)
    };
    assert_eq!(through("HTTP/1.1 200 OK\r\nVia: a\r\n\r\n* OK ready\r\n").await.unwrap(), "* OK ready\r\n");
    let refusal = through("HTTP/1.1 407 Who are you\r\n\r\n").await.unwrap_err();
    assert_eq!(refusal.to_string(), "it answered \"407 Who are you\"");
}
