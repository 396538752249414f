//! CA certificates for the sandbox to trust.

use std::path::PathBuf;

use data_encoding::BASE64;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::problem::Problem;

/// Each names a bundle to some client. Most replace its roots, so the bundle has those too.
pub const TRUST_VARIABLES: [&str; 9] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
];

const PEM_WIDTH: usize = 64;
/// The first byte of DER.
const SEQUENCE: u8 = 0x30;

#[derive(Clone)]
pub struct CaCert {
    pub path: PathBuf,
    /// The certificates alone, written afresh: a key in the same file stays outside.
    pub pem: String,
}

impl CaCert {
    pub fn parse(path: PathBuf, bytes: &[u8]) -> Result<Self, Problem> {
        let fix = "export the CA certificate as PEM or DER";
        let fail = |cause: &str| Problem::new(cause, fix).in_file(&path);
        if bytes.len() > fence_core::allowfile::MAX_BYTES {
            return Err(fail("it is larger than 16 MiB"));
        }
        let is_valid = |der: &CertificateDer| RootCertStore::empty().add(der.clone()).is_ok();
        if bytes.first() == Some(&SEQUENCE) && is_valid(&bytes.into()) {
            let pem = to_pem(bytes);
            return Ok(Self { path, pem });
        }
        // As it may be after Windows, or a paste from a wiki.
        let text = fence_core::encoding::decode(bytes).unwrap_or_default();
        let lines: Vec<_> = (text.split(['\r', '\n']).map(str::trim)).collect();
        let text = lines.join("\n").replace("----------", "-----\n-----");
        let mut all = Vec::new();
        for (der, number) in CertificateDer::pem_slice_iter(text.as_bytes()).zip(1..) {
            let damaged = || fail(&format!("its certificate {number} is damaged"));
            all.push(to_pem(&der.ok().filter(is_valid).ok_or_else(damaged)?));
        }
        let pem = all.concat();
        match text.matches("BEGIN CERTIFICATE-").count() {
            0 => Err(fail("it holds no certificate")),
            begun if begun != all.len() => Err(fail("a certificate in it is damaged")),
            _ => Ok(Self { path, pem }),
        }
    }
}

/// The certificates of a PEM file, and nothing else of it. One that cannot be read is left out.
pub fn certificates_in(text: &str) -> String {
    let all = CertificateDer::pem_slice_iter(text.as_bytes());
    all.flatten().map(|der| to_pem(&der)).collect()
}

fn to_pem(der: &[u8]) -> String {
    let lines = der.chunks(PEM_WIDTH / 4 * 3);
    let body: String = lines.map(|line| BASE64.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{body}-----END CERTIFICATE-----\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_usual_form_gives_the_certificate_and_never_the_key() {
        let made = rcgen::generate_simple_self_signed(["a.test".to_owned()]).unwrap();
        let (pem, key) = (made.cert.pem(), made.signing_key.serialize_pem());
        let read = |bytes: &[u8]| CaCert::parse("ca".into(), bytes).map(|cert| cert.pem);
        let utf16 = format!("\u{feff}{}", pem.replace('\n', "\r\n"));
        for bytes in [
            made.cert.der().to_vec(),
            format!("subject=x\n{key}{pem}").into_bytes(),
            pem.replace('\n', " \n  ").into_bytes(),
            utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ] {
            assert_eq!(read(&bytes).as_ref(), Ok(&pem));
        }
        let glued = format!("{}{pem}", pem.trim_end());
        assert_eq!(read(glued.as_bytes()), Ok(pem.repeat(2)));
        for bad in ["", &key, &pem[..200], &pem.replacen("MI", "AA", 1)] {
            assert!(read(bad.as_bytes()).is_err(), "{bad}");
        }
    }
}
