//! The certificate authority that only this hand's sandboxes trust. Its key is never written down.

use std::{cell::RefCell, collections::HashMap, fs, path::PathBuf, sync::Arc};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer},
};
use tokio_rustls::TlsAcceptor;

use crate::{
    home::{Home, Scratch},
    link::transport,
    policy::{Host, LOCALHOST},
};

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// There is one for each host that a secret is bound to, at most.
    acceptors: RefCell<HashMap<Host, TlsAcceptor>>,
    folder: Scratch,
}

impl Authority {
    pub fn new(home: &Home, other_roots: &[CertificateDer]) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Manyhands sandbox proxy");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        let authority = Self { issuer, acceptors: RefCell::default(), folder: home.scratch()? };

        let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        let roots = other_roots.iter().chain([authority.issuer.der()]);
        let bundle: String = roots.map(|it| pem::encode_config(&pem::Pem::new("CERTIFICATE", &it[..]), unix)).collect();
        fs::write(authority.bundle(), bundle)?;
        Ok(authority)
    }

    /// A file with every root that the daemon trusts, and this one.
    pub fn bundle(&self) -> PathBuf {
        self.folder.path().join("roots.pem")
    }

    pub fn acceptor(&self, host: &Host) -> Result<TlsAcceptor> {
        if let Some(acceptor) = self.acceptors.borrow().get(host) {
            return Ok(acceptor.clone());
        }
        let mut names = vec![host.without_brackets()];
        if host.is_loopback() {
            names.extend(LOCALHOST.map(|address| address.to_string()).into_iter().chain(["localhost".into()]));
        }
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, "A host behind the Manyhands sandbox proxy");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 and later insist on it.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];
        let mut config = ServerConfig::builder_with_provider(transport::cryptography())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        let acceptor = TlsAcceptor::from(Arc::new(config));
        self.acceptors.borrow_mut().insert(host.clone(), acceptor.clone());
        Ok(acceptor)
    }
}
