//! The loader and the shared libraries that this binary needs.

use std::path::{Path, PathBuf};
use std::process::Command;

use fence_protocol::{Context, StepError};

use super::SELF;

const SEARCH_PATH: &str = "LD_LIBRARY_PATH";

/// For each, its place in the image and its file here.
pub fn needed() -> Result<Vec<(PathBuf, PathBuf)>, StepError> {
    if cfg!(target_feature = "crt-static") {
        return Ok(Vec::new());
    }
    // This is what ldd does. The process's own map would also hold what was preloaded or
    // opened since. A loader that ignores the variable runs fence, which prints its version.
    let mut trace = Command::new(SELF);
    trace.arg("--version").env_clear();
    trace.envs(std::env::var_os(SEARCH_PATH).map(|value| (SEARCH_PATH, value)));
    let listed = (trace.env("LD_TRACE_LOADED_OBJECTS", "1").output())
        .context("asking the loader for fence's libraries")?;
    place(&String::from_utf8_lossy(&listed.stdout))
}

fn place(listing: &str) -> Result<Vec<(PathBuf, PathBuf)>, StepError> {
    let mut found = Vec::new();
    for line in listing.lines().map(str::trim) {
        let line = line.rsplit_once(" (0x").map_or(line, |(it, _)| it);
        match line.split_once(" => ") {
            Some((name, "not found")) => {
                return Err(format!("the loader cannot find {name}").into());
            }
            Some(pair) => found.push(pair),
            None if line.starts_with('/') => found.push((line, line)),
            // The kernel's vDSO.
            None => {}
        }
    }
    // The image has no ld.so.cache, but a loader always searches where its own libc is.
    let libc = found.iter().find(|(name, _)| name.starts_with("libc.so"));
    let directory = (libc.and_then(|(_, file)| Path::new(file).parent()))
        .ok_or("the loader does not list fence's libraries; only glibc's does")?;
    // The loader's name is an absolute path, which `join` keeps.
    let placed = found.iter();
    Ok((placed.map(|(name, file)| (directory.join(name), file.into()))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_go_beside_libc_and_the_loader_where_the_binary_names_it() {
        let listing = "\tlinux-vdso.so.1 (0x01)\n\
            \tlibmnl.so.0 => /opt/my libs/libmnl.so.0 (0x02)\n\
            \tlibc.so.6 => /usr/lib/libc.so.6 (0x03)\n\
            \t/lib64/ld.so.2 => /usr/lib64/ld.so.2 (0x04)\n";
        let expected = [
            ("/usr/lib/libmnl.so.0", "/opt/my libs/libmnl.so.0"),
            ("/usr/lib/libc.so.6", "/usr/lib/libc.so.6"),
            ("/lib64/ld.so.2", "/usr/lib64/ld.so.2"),
        ];
        assert_eq!(
            place(listing).unwrap(),
            expected.map(|(place, file)| (PathBuf::from(place), PathBuf::from(file)))
        );
        let missing = place("\tlibmnl.so.0 => not found\n").unwrap_err();
        assert!(missing.to_string().contains("libmnl.so.0"), "{missing}");
        assert!(place("fence 0.1.0\n").is_err());
    }
}
