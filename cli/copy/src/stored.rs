//! The files that fence keeps about a copy: a version byte, and then a value in postcard's
//! encoding, which holds any file name and is quick for a long list.

use std::io::{ErrorKind, Write};
use std::path::Path;

use fence_config::failure::Failure;
use fence_config::paths::shown;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::tree::cannot;

/// The encoding names no fields, so any change to a stored type needs a new version.
const VERSION: u8 = 1;

/// By a rename, so that no reader sees a part.
pub fn save(path: &Path, value: &impl Serialize) -> Result<(), Failure> {
    let bytes = postcard::to_extend(value, vec![VERSION]).map_err(Failure::other)?;
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        draft.as_file_mut().write_all(&bytes)?;
        draft.persist(path).map(drop).map_err(|it| it.error)
    };
    write().map_err(cannot("write", path))
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Failure> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(cannot("read", path))?,
    };
    let damaged = || Failure::config(format_args!("{} is damaged", shown(path)));
    match bytes.split_first() {
        Some((&VERSION, rest)) => postcard::from_bytes(rest).map(Some).map_err(|_| damaged()),
        Some((&version, _)) if version > VERSION => Err(Failure::config(format_args!(
            "{} has version {version}, and this fence reads up to {VERSION}\nupgrade fence",
            shown(path)
        ))),
        _ => Err(damaged()),
    }
}
