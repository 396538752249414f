//! Inspection: the gate ends a host's TLS, and judges each request.
//!
//! One connection of the client's is one of ours to the server, in the same version of
//! HTTP. So nothing is pooled or translated, and each end sees the other's close.

mod adapter;
mod body;
mod buffers;
mod ca;
mod exchange;
mod keys;
mod refuse;
mod reply;
mod session;
mod slots;
mod tasks;
mod tunnel;

use std::collections::HashMap;
use std::sync::Arc;

use fence_core::inspected::Inspected;
use fence_core::secret::Secret;
use fence_protocol::Inspection;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::SingleCertAndKey;
use rustls::{CipherSuite, ClientConfig, RootCertStore, ServerConfig};

use self::buffers::Buffers;
use self::ca::CertificateAuthority;
use self::keys::Keys;
use self::slots::Slots;
use crate::runtime::BoxError;

pub struct Inspector {
    sites: HashMap<Inspected, Arc<Site>>,
    upstream: ClientConfig,
}

struct Site {
    host: Inspected,
    tls: ServerConfig,
    slots: Slots,
    /// All hosts share them.
    buffers: Buffers,
    keys: Keys,
}

impl Inspector {
    /// Also returns the CA certificate, as PEM.
    pub fn new(run: &str, inspection: &Inspection) -> Result<(Self, String), BoxError> {
        let ca = CertificateAuthority::new(run, inspection.hosts.iter().map(|host| &host.name))?;
        let (mut sites, slots, buffers) = (HashMap::new(), Slots::sharing(), Buffers::new());
        for host in &inspection.hosts {
            let certificate = SingleCertAndKey::from(ca.certify(&host.name)?);
            let mut tls = ServerConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_cert_resolver(Arc::new(certificate));
            // This side never leaves the machine, so the fastest cipher serves.
            tls.ignore_client_order = true;
            let site = Site {
                host: host.clone(),
                tls,
                slots: slots(),
                buffers: buffers.clone(),
                keys: Keys::new(host, inspection),
            };
            sites.insert(host.clone(), Arc::new(site));
        }
        let mut roots = RootCertStore::empty();
        roots
            .add_parsable_certificates(CertificateDer::pem_slice_iter(&inspection.roots).flatten());
        let inspector = Self {
            sites,
            upstream: ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_no_client_auth(),
        };
        Ok((inspector, ca.pem()))
    }

    pub fn renewed(&self, host: &Inspected, secrets: &[Secret]) {
        (self.sites.get(host)).inspect(|site| site.keys.renewed(secrets));
    }
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum groups, as docs/guides/inspect.md says"
)]
fn provider() -> Arc<CryptoProvider> {
    use ring::kx_group::{SECP256R1, SECP384R1, X25519};
    let mut provider = ring::default_provider();
    // The first is the one offered, and every server takes it at once.
    provider.kx_groups = vec![X25519, SECP256R1, SECP384R1];
    // As browsers have it.
    let fastest = CipherSuite::TLS13_AES_128_GCM_SHA256;
    (provider.cipher_suites).sort_by_key(|it| it.suite() != fastest);
    Arc::new(provider)
}
