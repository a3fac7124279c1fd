//! Accepts connections, with TLS if there is a certificate.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use axum::Router;
use hyper::{
    body::Incoming,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use manyhands_protocol::address::BrainUrl;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use crate::limits::Crowd;

/// For the TLS handshake, and for each request's headers.
const PATIENCE: Duration = Duration::from_secs(30);
const HEADER_BYTES: usize = 32 << 10;

pub struct Listener {
    tcp: TcpListener,
    bound: SocketAddr,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub async fn bind(address: &str, tls: Option<&(PathBuf, PathBuf)>) -> anyhow::Result<Self> {
        let tls = tls.map(|(chain, key)| acceptor(chain, key)).transpose()?;
        let tcp = TcpListener::bind(address).await;
        let tcp =
            tcp.with_context(|| format!("cannot listen on {address}; `--listen HOST:PORT` picks another address"))?;
        Ok(Self { bound: tcp.local_addr()?, tcp, tls })
    }

    fn at(&self, address: SocketAddr) -> String {
        format!("{}://{address}", if self.tls.is_some() { "https" } else { "http" })
    }

    pub fn address(&self) -> String {
        self.at(self.bound)
    }

    /// Where this machine itself reaches it.
    pub fn url(&self) -> anyhow::Result<BrainUrl> {
        let ip = if self.bound.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { self.bound.ip() };
        Ok(self.at(SocketAddr::new(ip, self.bound.port())).parse()?)
    }

    pub async fn serve(self, routes: Router, crowd: Arc<Crowd>) -> Infallible {
        loop {
            let (stream, peer) = match self.tcp.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            stream.set_nodelay(true).ok();
            let (routes, tls, crowd) = (routes.clone(), self.tls.clone(), crowd.clone());
            let connection = async move {
                let Some(tls) = tls else { return converse(stream, peer, routes).await };
                if let Ok(Ok(stream)) = timeout(PATIENCE, tls.accept(stream)).await {
                    converse(stream, peer, routes).await;
                }
            };
            tokio::spawn(async move { crowd.among(connection).await });
        }
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, peer: SocketAddr, routes: Router) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(HEADER_BYTES);
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(peer);
        routes.call(request)
    });
    http.serve_connection(TokioIo::new(stream), service).with_upgrades().await.ok();
}

fn acceptor(chain: &PathBuf, key: &PathBuf) -> anyhow::Result<TlsAcceptor> {
    let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = certificates.with_context(|| format!("cannot read the certificate {}", chain.display()))?;
    let secret = PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read the key {}", key.display()))?;
    let config = ServerConfig::builder_with_provider(crate::net::crypto().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates, secret)
        .with_context(|| format!("{} and {} do not make a usable pair", chain.display(), key.display()))?;
    Ok(Arc::new(config).into())
}
