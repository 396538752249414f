//! The forms in which trust stores keep a certificate. Each is a few lines, where a crate would
//! bring a whole X.509 library.

use data_encoding::BASE64;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY as SHA1, digest};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// The tags of DER.
const SEQUENCE: u8 = 0x30;
const VERSION: u8 = 0xa0;
const UTF8: u8 = 12;
const BMP: u8 = 30;
/// PrintableString, T61String, IA5String and VisibleString.
const ONE_BYTE_STRINGS: [u8; 4] = [19, 20, 22, 26];

pub fn from_pem(pem: &str) -> Vec<CertificateDer<'static>> {
    Vec::from_iter(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten())
}

pub fn to_pem(der: &[u8]) -> String {
    let (begin, end) = ("-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----");
    fence_config::values::certificates_in(&format!("{begin}\n{}\n{end}\n", BASE64.encode(der)))
}

/// What OpenSSL calls the certificate in a directory: a hash of its subject, with each string in
/// UTF-8, in lower case, and with single spaces.
pub fn subject_hash(der: &[u8]) -> Option<String> {
    let mut canonical = Vec::new();
    for (tag, set) in elements(&subject(der)?) {
        let mut pairs = Vec::new();
        for (_, pair) in elements(set) {
            let mut parts = elements(pair);
            let (key, value) = (parts.next()?, parts.next()?);
            let pair = [encode(key.0, key.1), canonical_string(value.0, value.1)];
            pairs.push(encode(SEQUENCE, &pair.concat()));
        }
        pairs.sort();
        canonical.extend(encode(tag, &pairs.concat()));
    }
    let first = *digest(&SHA1, &canonical).as_ref().first_chunk()?;
    Some(format!("{:08x}", u32::from_le_bytes(first)))
}

/// A Java key store with the certificates of `old` and the `added` ones. Both of Java's formats
/// hold a `cacerts` file's certificates as they are. Where they are encrypted, there is no result.
pub fn java_store(old: &[u8], added: &[CertificateDer<'_>]) -> Option<Vec<u8>> {
    let (mut all, mut rest) = (Vec::new(), old);
    while !rest.is_empty() {
        let element = first_element(rest).filter(|(tag, ..)| *tag == SEQUENCE);
        let whole = element.map(|(_, _, after)| &rest[..rest.len() - after.len()]);
        let certificate = whole.filter(|der| subject(der).is_some());
        all.extend(certificate);
        rest = &rest[certificate.map_or(1, <[u8]>::len)..];
    }
    all.first()?;
    all.extend(added.iter().map(|der| &der[..]));

    let text = |text: &str| [&(text.len() as u16).to_be_bytes()[..], text.as_bytes()].concat();
    let (magic, version, trusted, no_date) = (0xfeed_feed, 2, 2_u32, [0; 8]);
    let mut store = [magic, version, all.len() as u32]
        .map(u32::to_be_bytes)
        .concat();
    for (index, der) in all.into_iter().enumerate() {
        store.extend(trusted.to_be_bytes());
        store.extend(text(&format!("ca-{index}")));
        store.extend(no_date);
        store.extend(text("X.509"));
        store.extend((der.len() as u32).to_be_bytes());
        store.extend(der);
    }
    // The format's checksum covers the usual password, and these fixed words.
    let password = Vec::from_iter("changeit".encode_utf16().flat_map(u16::to_be_bytes));
    let covered = [&password[..], b"Mighty Aphrodite", &store].concat();
    store.extend(digest(&SHA1, &covered).as_ref());
    Some(store)
}

/// The serial number, the issuer and the subject, each as DER.
pub fn identity(der: &[u8]) -> Option<[Vec<u8>; 3]> {
    let signed = first_element(first_element(der)?.1)?.1;
    let fields = elements(signed).skip_while(|(tag, _)| *tag == VERSION);
    let mut fields = fields.map(|(tag, contents)| encode(tag, contents));
    Some([fields.next()?, fields.nth(1)?, fields.nth(1)?])
}

/// None unless `der` is a certificate.
fn subject(der: &[u8]) -> Option<Vec<u8>> {
    let mut store = RootCertStore::empty();
    store.add(der.into()).ok()?;
    Some(store.roots.pop()?.subject.to_vec())
}

fn canonical_string(tag: u8, bytes: &[u8]) -> Vec<u8> {
    let text = match tag {
        UTF8 => String::from_utf8_lossy(bytes).into_owned(),
        BMP => {
            let pairs = bytes.chunks_exact(2);
            let units = pairs.map(|pair| u16::from_be_bytes([pair[0], pair[1]]));
            String::from_utf16_lossy(&Vec::from_iter(units))
        }
        _ if ONE_BYTE_STRINGS.contains(&tag) => bytes.iter().copied().map(char::from).collect(),
        _ => return encode(tag, bytes),
    };
    let words = Vec::from_iter(text.split_ascii_whitespace());
    encode(UTF8, words.join(" ").to_ascii_lowercase().as_bytes())
}

/// The tag and the contents of each.
fn elements(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (tag, contents, rest) = first_element(bytes)?;
        bytes = rest;
        Some((tag, contents))
    })
}

/// Its tag, its contents, and what follows it.
fn first_element(bytes: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let (tag, length, rest) = match bytes {
        [tag, length @ 0..=0x7f, rest @ ..] | [tag, 0x81, length, rest @ ..] => {
            (tag, u16::from(*length), rest)
        }
        [tag, 0x82, high, low, rest @ ..] => (tag, u16::from_be_bytes([*high, *low]), rest),
        _ => return None,
    };
    let (contents, rest) = rest.split_at_checked(length.into())?;
    Some((*tag, contents, rest))
}

fn encode(tag: u8, contents: &[u8]) -> Vec<u8> {
    let head = match (contents.len() as u16).to_be_bytes() {
        [0, short @ 0..=0x7f] => vec![tag, short],
        [0, low] => vec![tag, 0x81, low],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [&head, contents].concat()
}
