//! A database of trusted CAs for NSS, which is where Chromium looks. It is a SQLite file of two
//! pages, written by hand so that fence need not link SQLite.

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY as SHA1, digest};
use rustls::pki_types::CertificateDer;

use super::formats;

/// Where the sandbox has it.
pub const PLACE: &str = "/.fence-run/nss/cert9.db";
/// For the `pkcs11.txt` of the home's own database. In a run without ours, NSS passes over it.
pub const MODULE: &str = "\nlibrary=libsoftokn3.so\nname=fence\n\
    parameters=configdir='sql:/.fence-run/nss' flags=readOnly,noKeyDB,noModDB\n\n";

/// A column is a PKCS #11 attribute, by its number.
const TABLE: &str = "CREATE TABLE nssPublic (id, a0, a1, a2, a3, a81, a82, a170, a11, a80, a101, \
    ace536358, ace536359, ace53635a, ace53635b, ace536360, ace5363b4)";
const CERTIFICATE: &[u8] = &[0, 0, 0, 1];
const X509: &[u8] = &[0, 0, 0, 0];
const TRUST: &[u8] = &[0xce, 0x53, 0x43, 0x53];
const TRUSTED_CA: &[u8] = &[0xce, 0x53, 0x43, 0x52];
const MUST_VERIFY: &[u8] = &[0xce, 0x53, 0x43, 0x53];
const YES: &[u8] = &[1];
const NO: &[u8] = &[0];

/// The largest that SQLite has. Certificates that do not fit on one page are left out.
const PAGE: usize = 1 << 16;
const FILE_HEADER: usize = 100;
const TABLE_LEAF: u8 = 13;
/// A page's header, and more than SQLite keeps free beside a row.
const PAGE_OVERHEAD: usize = 64;
const ROW_OVERHEAD: usize = 8;

#[derive(Clone, Copy)]
enum Value<'a> {
    Null,
    Number(u16),
    Text(&'a str),
    Blob(&'a [u8]),
}

pub fn database(certificates: &[CertificateDer<'_>]) -> Vec<u8> {
    use Value::{Blob, Null, Number, Text};
    let (mut rows, mut used) = (Vec::new(), PAGE_OVERHEAD);
    for der in certificates {
        let Some([serial, issuer, subject]) = formats::identity(der) else {
            continue;
        };
        let (id, hash) = (rows.len() as u16 + 1, digest(&SHA1, der));
        let label = format!("fence-{id}");
        let row = |id, class, rest: &[Value]| {
            let first = [class, YES, NO, label.as_bytes(), &issuer, &serial, NO].map(Blob);
            record(&[&[Number(id)][..], &first, rest].concat())
        };
        let purposes = [TRUSTED_CA, MUST_VERIFY, MUST_VERIFY, MUST_VERIFY];
        let trust = [
            &[Null; 3][..],
            &purposes.map(Blob),
            &[NO, hash.as_ref()].map(Blob),
        ];
        let pair = [
            row(id, CERTIFICATE, &[der, X509, &subject].map(Blob)),
            row(id + 1, TRUST, &trust.concat()),
        ];
        used += pair.iter().map(|it| it.len() + ROW_OVERHEAD).sum::<usize>();
        if used > PAGE {
            break;
        }
        rows.extend(pair);
    }
    let (name, root_page) = (Text("nssPublic"), Number(2));
    let schema = record(&[Text("table"), name, name, root_page, Text(TABLE)]);
    [page(&file_header(), &[schema]), page(&[], &rows)].concat()
}

fn file_header() -> [u8; FILE_HEADER] {
    let mut header = [0; FILE_HEADER];
    header[..16].copy_from_slice(b"SQLite format 3\0");
    // The page size, the format's versions, and its fixed fractions.
    header[16..24].copy_from_slice(&[0, 1, 1, 1, 0, 64, 32, 32]);
    let (pages, schema_format, encoding) = (31, 47, 59);
    (header[pages], header[schema_format], header[encoding]) = (2, 4, 1);
    header
}

/// The rows fill it from the end, and their offsets follow the headers.
fn page(before: &[u8], rows: &[Vec<u8>]) -> Vec<u8> {
    let (mut page, mut start, mut offsets) = (vec![0; PAGE], PAGE, Vec::new());
    for (row, key) in rows.iter().zip(1..) {
        let cell = [&varint(row.len())[..], &varint(key), row].concat();
        start -= cell.len();
        page[start..][..cell.len()].copy_from_slice(&cell);
        offsets.extend((start as u16).to_be_bytes());
    }
    let [count, start] = [rows.len(), start].map(|it| (it as u16).to_be_bytes());
    let head = [before, &[TABLE_LEAF, 0, 0], &count, &start, &[0], &offsets].concat();
    page[..head.len()].copy_from_slice(&head);
    page
}

/// Each value's type and length, then the values. Columns past the last are null.
fn record(values: &[Value<'_>]) -> Vec<u8> {
    let (mut types, mut body) = (Vec::new(), Vec::new());
    for value in values {
        let (code, bytes) = match *value {
            Value::Null => (0, Vec::new()),
            Value::Number(number) => (2, number.to_be_bytes().to_vec()),
            Value::Blob(bytes) => (12 + 2 * bytes.len(), bytes.to_vec()),
            Value::Text(text) => (13 + 2 * text.len(), text.into()),
        };
        types.extend(varint(code));
        body.extend(bytes);
    }
    [varint(types.len() + 1), types, body].concat()
}

fn varint(number: usize) -> Vec<u8> {
    let (mut bytes, mut rest) = (vec![number as u8 & 0x7f], number >> 7);
    while rest > 0 {
        bytes.insert(0, rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes
}
