//! One way to reach a server: the system's roots and any extra ones, the proxy that the environment names, and no
//! waiting to fill packets.

use std::{env, fs, future::poll_fn, path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use http::Uri;
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::Matcher,
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;
use tower_service::Service;
use url::{Host, Url};

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

/// A plain `http` URL is always dialled directly.
pub async fn connect(url: &Url, extra_roots: Option<&str>) -> Result<Box<dyn Stream>> {
    let host = url.host().context("the URL has no host")?;
    let port = url.port_or_known_default().context("the URL has no port")?;
    let target: Uri = format!("{}://{host}:{port}", url.scheme()).parse()?;
    if url.scheme() != "https" {
        return Ok(Box::new(call(tcp(), target).await?.into_inner()));
    }
    let tls = tls(extra_roots)?;
    let name = match host {
        Host::Domain(name) => ServerName::try_from(name.to_owned())?,
        Host::Ipv4(address) => address.into(),
        Host::Ipv6(address) => address.into(),
    };
    let stream = tls.connect(name, through_any_proxy(target).await?).await;
    Ok(Box::new(stream.context("TLS failed. If the certificate is from a private CA, run `hand join URL --ca FILE`")?))
}

async fn through_any_proxy(target: Uri) -> Result<TcpStream> {
    let Some(proxy) = Matcher::from_env().intercept(&target) else {
        return Ok(call(tcp(), target).await?.into_inner());
    };
    if proxy.uri().scheme_str() != Some("http") {
        bail!("the proxy {} is not an http:// proxy. Change HTTPS_PROXY, or name this host in NO_PROXY", proxy.uri());
    }
    let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp());
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    let stream = call(tunnel, target).await;
    Ok(stream.with_context(|| format!("the proxy {} gave no connection", proxy.uri()))?.into_inner())
}

fn tcp() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector
}

async fn call<S: Service<Uri>>(mut connector: S, target: Uri) -> Result<S::Response, S::Error> {
    poll_fn(|context| connector.poll_ready(context)).await?;
    connector.call(target).await
}

/// Built for each connection, so that an idle daemon does not hold the roots and a new root needs no restart.
pub fn tls(extra_roots: Option<&str>) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let named = env::var_os("HAND_CA_FILE").filter(|path| !path.is_empty());
    let named = named.map(|path| read_certificates(path.as_ref())).transpose()?;
    for pem in extra_roots.into_iter().chain(named.as_deref()) {
        for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
            roots.add(certificate?)?;
        }
    }
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with only a C compiler")]
    let provider = rustls::crypto::ring::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

pub fn read_certificates(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read the CA file {}", path.display()))?;
    let pem = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned();
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    ensure!(
        certificates.is_ok_and(|found| !found.is_empty()),
        "{} holds no PEM certificate, which would begin with -----BEGIN CERTIFICATE-----",
        path.display()
    );
    Ok(pem)
}
