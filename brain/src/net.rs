//! The one set-up for outgoing connections: system roots, an extra CA file, and the proxy variables.

use std::{future::poll_fn, net::IpAddr, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use axum::http::Uri;
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::Matcher,
};
use reqwest::{Certificate, Client, redirect};
use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use rustls_platform_verifier::Verifier;
use tokio::io::{AsyncRead, AsyncWrite};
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
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let stream = match Matcher::from_env().intercept(&target).filter(|_| !is_loopback(server)) {
            None => call(tcp, target).await.with_context(|| format!("cannot reach {address}"))?,
            Some(proxy) => {
                let at = proxy.uri();
                ensure!(at.scheme_str() == Some("http"), "{address} needs an http:// proxy, or a place in NO_PROXY");
                let tunnel =
                    proxy.basic_auth().cloned().into_iter().fold(Tunnel::new(at.clone(), tcp), Tunnel::with_auth);
                let advice = || format!("the proxy gave no way to {address}; allow it there, or name it in NO_PROXY");
                call(tunnel, target).await.with_context(advice)?
            }
        };
        Ok(Box::new(stream.into_inner()))
    }

    pub async fn secure(&self, server: &Url, stream: Stream) -> anyhow::Result<Stream> {
        let verifier = Verifier::new_with_extra_roots(self.extra_roots.clone(), crypto().into())?;
        // rustls calls any verifier but its own dangerous. This is the one that reqwest uses.
        let config = ClientConfig::builder_with_provider(crypto().into()).with_safe_default_protocol_versions()?;
        let config = config.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let tls = TlsConnector::from(Arc::new(config.with_no_client_auth()));
        let stream = tls.connect(ServerName::try_from(host(server).to_owned())?, stream).await;
        let advice = || format!("TLS with {} failed. If it has a private CA, set BRAIN_CA_FILE", host(server));
        Ok(Box::new(stream.with_context(advice)?))
    }
}

async fn call<S: Service<Uri>>(mut connector: S, target: Uri) -> Result<S::Response, S::Error> {
    poll_fn(|context| connector.poll_ready(context)).await?;
    connector.call(target).await
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere with a C compiler alone")]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
