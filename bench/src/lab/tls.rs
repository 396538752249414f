//! The lab's CA, and TLS for its web servers.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
    PKCS_ECDSA_P256_SHA256,
};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{HandshakeKind, ServerConfig, ServerConnection, Stream};

use super::http::{self, Request, Response};
use super::lock;
use super::tcp::Peer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handshake {
    Direct,
    /// Takes only P-384, so a client whose first key share is for another group gets a
    /// HelloRetryRequest.
    Retry,
}

/// Certifies any name, as a CDN's address serves any of its sites.
#[derive(Debug)]
pub struct Ca {
    issuer: CertifiedIssuer<'static, KeyPair>,
    issued: Mutex<HashMap<String, Arc<CertifiedKey>>>,
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum groups, which guard nothing here"
)]
pub(crate) fn provider() -> CryptoProvider {
    ring::default_provider()
}

impl Ca {
    pub(super) fn new() -> io::Result<Self> {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, "fence lab");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
            .and_then(|key| CertifiedIssuer::self_signed(params, key))
            .map_err(io::Error::other)?;
        let issued = Mutex::default();
        Ok(Self { issuer, issued })
    }

    /// The certificate that clients should trust.
    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// A certificate and its key, as PEM, for a server that is not the lab's own.
    pub fn issue(&self, name: &str) -> Option<(String, String)> {
        let (certificate, key) = self.sign(name)?;
        Some((certificate.pem(), key.serialize_pem()))
    }

    pub(crate) fn server_config(
        self: &Arc<Self>,
        handshake: Handshake,
    ) -> io::Result<Arc<ServerConfig>> {
        let mut provider = provider();
        if handshake == Handshake::Retry {
            provider.kx_groups = vec![ring::kx_group::SECP384R1];
        }
        let config = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        Ok(Arc::new(config))
    }

    fn sign(&self, name: &str) -> Option<(rcgen::Certificate, KeyPair)> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).ok()?;
        let mut params = CertificateParams::new([name.to_owned()]).ok()?;
        params.use_authority_key_identifier_extension = true;
        Some((params.signed_by(&key, &self.issuer).ok()?, key))
    }

    fn certify(&self, name: &str) -> Option<Arc<CertifiedKey>> {
        let (certificate, key) = self.sign(name)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let key = ring::sign::any_supported_type(&key.into()).ok()?;
        Some(Arc::new(CertifiedKey::new(vec![certificate.into()], key)))
    }
}

impl ResolvesServerCert for Ca {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or("nameless.test");
        let mut issued = lock(&self.issued);
        if !issued.contains_key(name) {
            issued.insert(name.to_owned(), self.certify(name)?);
        }
        issued.get(name).cloned()
    }
}

pub(super) fn serve(
    config: Arc<ServerConfig>,
    peer: &mut Peer,
    site: &impl Fn(&Request) -> Response,
) -> io::Result<()> {
    let notes = peer.notes();
    let mut tls = ServerConnection::new(config).map_err(io::Error::other)?;
    let handshake = tls.complete_io(peer);
    {
        let mut visit = lock(&notes);
        visit.name = tls.server_name().map(str::to_owned);
        visit.retried = tls.handshake_kind() == Some(HandshakeKind::FullWithHelloRetryRequest);
    }
    handshake?;
    http::serve(notes, Stream::new(&mut tls, peer), site)?;
    tls.send_close_notify();
    Stream::new(&mut tls, peer).flush()
}
