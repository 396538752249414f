//! The run's certificate authority. It signs for each inspected host once, at the
//! start, and then its key is dropped.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fence_core::name::Name;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::CertifiedKey;

use crate::runtime::BoxError;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// The longest that every client takes.
const LIFETIME_DAYS: u32 = 824;

pub struct CertificateAuthority(CertifiedIssuer<'static, KeyPair>);

impl CertificateAuthority {
    pub fn new<'a>(run: &str, names: impl Iterator<Item = &'a Name>) -> Result<Self, BoxError> {
        let mut params = params(&format!("fence run {run}"))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        // A kind of name that is not mentioned would be unconstrained.
        let addresses = [
            CidrSubnet::V4([0; 4], [0; 4]),
            CidrSubnet::V6([0; 16], [0; 16]),
        ];
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: (names.map(|it| GeneralSubtree::DnsName(it.to_string()))).collect(),
            excluded_subtrees: addresses.map(GeneralSubtree::IpAddress).into(),
        });
        Ok(Self(CertifiedIssuer::self_signed(params, new_key()?)?))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn certify(&self, name: &Name) -> Result<Arc<CertifiedKey>, BoxError> {
        let mut params = params("inspected by fence")?;
        params.subject_alt_names = vec![rcgen::SanType::DnsName(name.as_str().try_into()?)];
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python's strict checks want it.
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.0)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let key = rustls::crypto::ring::sign::any_supported_type(&key.into())?;
        Ok(Arc::new(CertifiedKey::new(vec![certificate.into()], key)))
    }
}

/// rcgen's default, P-384, costs each handshake milliseconds.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn params(common_name: &str) -> Result<CertificateParams, BoxError> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    (params.distinguished_name).push(DnType::CommonName, common_name);
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed()?;
    params.not_before = now - DAY;
    params.not_after = now + DAY * LIFETIME_DAYS;
    Ok(params)
}

#[cfg(test)]
mod tests {
    use rustls::client::verify_server_cert_signed_by_trust_anchor as verify;
    use rustls::pki_types::UnixTime;
    use rustls::server::ParsedCertificate;

    use super::*;

    #[test]
    fn the_ca_cannot_vouch_for_another_name() {
        let [own, other] = ["a.test", "b.test"].map(|name| Name::parse(name).unwrap());
        let ca = CertificateAuthority::new("1", [&own].into_iter()).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(ca.0.der().clone()).unwrap();
        let algorithms = super::super::provider().signature_verification_algorithms;
        let verdict = |name| {
            let leaf = ca.certify(name).unwrap();
            let leaf = ParsedCertificate::try_from(&leaf.cert[0]).unwrap();
            verify(&leaf, &roots, &[], UnixTime::now(), algorithms.all).map_err(|it| it.to_string())
        };
        assert_eq!(verdict(&own), Ok(()));
        assert!(verdict(&other).unwrap_err().contains("NameConstraint"));
    }
}
