//! A certificate authority that nothing trusts until it is told to.

use std::{fs, path::PathBuf, sync::Arc};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tempfile::TempDir;

/// PEM files of an authority and of one server certificate that it signed.
pub struct TestCa {
    pub ca_file: PathBuf,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    _folder: TempDir,
}

impl TestCa {
    /// The certificate is for `localhost` and `127.0.0.1`.
    pub fn create() -> Self {
        Self::for_names(&["localhost", "127.0.0.1"])
    }

    pub fn for_names(names: &[&str]) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "Manyhands test CA");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().expect("a key")).expect("a CA");

        let key = KeyPair::generate().expect("a key");
        let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
        let server = CertificateParams::new(names).expect("host names");
        let certificate = server.signed_by(&key, &authority).expect("a certificate");

        let folder = TempDir::new().expect("a temporary folder");
        let save = |name: &str, pem: String| {
            let path = folder.path().join(name);
            fs::write(&path, pem).expect("a writable folder");
            path
        };
        Self {
            ca_file: save("ca.pem", authority.pem()),
            cert_file: save("cert.pem", certificate.pem()),
            key_file: save("key.pem", key.serialize_pem()),
            _folder: folder,
        }
    }

    pub fn server_config(&self) -> Arc<ServerConfig> {
        let chain = vec![CertificateDer::from_pem_file(&self.cert_file).expect("a certificate")];
        let key = PrivateKeyDer::from_pem_file(&self.key_file).expect("a key");
        let builder = ServerConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().expect("ring speaks TLS");
        Arc::new(builder.with_no_client_auth().with_single_cert(chain, key).expect("a matching key"))
    }

    /// Trusts this authority alone.
    pub fn client_config(&self) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&self.ca_file).expect("a certificate")).expect("a root");
        trusting(roots)
    }
}

/// An HTTP client that uses no proxy and trusts no authority but `ca`.
pub fn http_client(ca: Option<&TestCa>) -> reqwest::Client {
    http_builder(ca).build().expect("an HTTP client")
}

pub fn http_builder(ca: Option<&TestCa>) -> reqwest::ClientBuilder {
    let tls = ca.map_or_else(|| trusting(RootCertStore::empty()), TestCa::client_config);
    reqwest::Client::builder().no_proxy().tls_backend_preconfigured(tls)
}

fn trusting(roots: RootCertStore) -> ClientConfig {
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().expect("ring speaks TLS");
    builder.with_root_certificates(roots).with_no_client_auth()
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which tests on loopback do not need")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
