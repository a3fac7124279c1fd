//! The one set-up for outgoing HTTP: system roots, an extra CA file, and the proxy variables.

use std::{net::IpAddr, path::Path, time::Duration};

use anyhow::{Context, ensure};
use reqwest::{Certificate, Client, redirect};
use url::Url;

/// A client for one server. It follows no redirect, which could carry a key elsewhere.
pub fn client(server: &Url, ca_file: Option<&Path>) -> anyhow::Result<Client> {
    let mut builder = Client::builder()
        .user_agent(concat!("manyhands/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(15))
        .redirect(redirect::Policy::none());
    let host = server.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) {
        builder = builder.no_proxy();
        if server.scheme() == "http" {
            // Loading the system's roots would be most of a client command's time.
            return Ok(builder.tls_certs_only([]).build()?);
        }
    }
    if let Some(path) = ca_file {
        let pem = std::fs::read(path).with_context(|| format!("cannot read the CA file {}", path.display()))?;
        let roots = Certificate::from_pem_bundle(&pem).unwrap_or_default();
        ensure!(!roots.is_empty(), "{} holds no PEM certificate", path.display());
        builder = builder.tls_certs_merge(roots);
    }
    builder.build().context("cannot set up TLS")
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere with a C compiler alone")]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
