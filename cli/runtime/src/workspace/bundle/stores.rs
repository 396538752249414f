//! The system's trust stores, with further certificates in them.

use std::path::{Path, PathBuf};

use super::{formats, nss};
use crate::sys::network::{ROOT_FILES, host_roots};

const HASHED_DIR: &str = "/etc/ssl/certs";
/// Each takes a mount.
const MAX_HASHED: usize = 16;
/// Certificates with one subject are numbered from 0.
const MAX_NAMESAKES: usize = 10;
const JAVA_STORES: [&str; 2] = [
    "/etc/ssl/certs/java/cacerts",
    "/etc/pki/ca-trust/extracted/java/cacerts",
];

/// Each store's path and new contents. `read` gives a file of the sandbox's system.
pub fn with(
    pem: &str,
    java_stores: Vec<PathBuf>,
    mut read: impl FnMut(&Path) -> Option<Vec<u8>>,
) -> Vec<(PathBuf, Vec<u8>)> {
    let added = formats::from_pem(pem);
    let extended = |roots: Vec<u8>| [&roots[..], b"\n", pem.as_bytes()].concat();
    let bundles = ROOT_FILES.map(PathBuf::from).into_iter();
    let bundles = bundles.filter_map(|path| read(&path).map(|roots| (path, extended(roots))));
    let mut stores = Vec::from_iter(bundles);
    if stores.is_empty() {
        stores.push((ROOT_FILES[0].into(), extended(host_roots())));
    }
    for der in added.iter().take(MAX_HASHED) {
        let Some(hash) = formats::subject_hash(der) else {
            continue;
        };
        let free = (0..MAX_NAMESAKES)
            .map(|number| Path::new(HASHED_DIR).join(format!("{hash}.{number}")))
            .find(|path| stores.iter().all(|it| it.0 != *path) && read(path).is_none());
        stores.extend(free.map(|path| (path, formats::to_pem(der).into_bytes())));
    }
    for path in JAVA_STORES
        .map(PathBuf::from)
        .into_iter()
        .chain(java_stores)
    {
        if stores.iter().all(|it| it.0 != path)
            && let Some(store) = read(&path).and_then(|old| formats::java_store(&old, &added))
        {
            stores.push((path, store));
        }
    }
    stores.push((nss::PLACE.into(), nss::database(&added)));
    stores
}
