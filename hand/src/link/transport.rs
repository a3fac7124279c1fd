//! One way to reach a server: the system's roots and any extra ones, the proxy that the environment names, and no
//! waiting to fill packets.

use std::{env, fs, future::poll_fn, path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use http::Uri;
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::{Intercept, Matcher},
};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::CryptoProvider,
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
        return Ok(Box::new(directly(target).await?));
    }
    let tls = tls(extra_roots)?;
    let name = match host {
        Host::Domain(name) => ServerName::try_from(name.to_owned())?,
        Host::Ipv4(address) => address.into(),
        Host::Ipv6(address) => address.into(),
    };
    let stream = match proxy_for(&target)? {
        Some(proxy) => tunnel(&proxy, target).await?,
        None => directly(target).await?,
    };
    let stream = tls.connect(name, stream).await;
    Ok(Box::new(stream.context("TLS failed. If the certificate is from a private CA, run `hand join URL --ca FILE`")?))
}

pub fn proxy_for(target: &Uri) -> Result<Option<Intercept>> {
    let proxy = Matcher::from_env().intercept(target);
    if let Some(proxy) = proxy.as_ref().filter(|proxy| proxy.uri().scheme_str() != Some("http")) {
        bail!("the proxy {} is not an http:// proxy. Change HTTPS_PROXY, or name this host in NO_PROXY", proxy.uri());
    }
    Ok(proxy)
}

pub async fn directly(target: Uri) -> Result<TcpStream> {
    Ok(call(tcp(), target).await?.into_inner())
}

pub async fn tunnel(proxy: &Intercept, target: Uri) -> Result<TcpStream> {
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

/// The link builds one for each connection, so that an idle daemon does not hold the roots and a new root needs no
/// restart.
pub fn tls(extra_roots: Option<&str>) -> Result<TlsConnector> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots(extra_roots)?);
    let config = ClientConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(store)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

pub fn roots(extra: Option<&str>) -> Result<Vec<CertificateDer<'static>>> {
    let mut roots = rustls_native_certs::load_native_certs().certs;
    let named = env::var_os("HAND_CA_FILE").filter(|path| !path.is_empty());
    let named = named.map(|path| read_certificates(path.as_ref())).transpose()?;
    for pem in extra.into_iter().chain(named.as_deref()) {
        for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
            let certificate = certificate?;
            // A system's root that cannot be used is passed over. One that the owner named is an error.
            RootCertStore::empty().add(certificate.clone())?;
            roots.push(certificate);
        }
    }
    Ok(roots)
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with only a C compiler")]
pub fn cryptography() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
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
