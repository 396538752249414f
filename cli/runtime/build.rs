//! Builds init as a static binary, for `fence` to embed. A `fence` for another system than Linux
//! embeds the source instead, for an engine to build.
//!
//! init has to be a build of its own: static linking is a flag for a whole build,
//! and `cargo install --git` ignores the repository's cargo configuration.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// All that a build for Linux reads.
const SOURCE: [&str; 9] = [
    "Cargo.lock",
    "Cargo.toml",
    "LICENSE",
    "bench",
    "cli",
    "init",
    "netd",
    "presets",
    "scripts/apparmor-profile",
];

/// Between the flags that cargo passes in one variable.
const SEPARATOR: &str = "\x1f";

fn main() {
    let variable = |name: &str| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let root = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..");
    if variable("CARGO_CFG_TARGET_OS") != "linux" {
        let mut files = String::new();
        for path in SOURCE {
            list(&root, Path::new(path), &mut files).expect("listing the source");
            println!("cargo::rerun-if-changed={}", root.join(path).display());
        }
        let listing = Path::new(&variable("OUT_DIR")).join("source.rs");
        return fs::write(listing, format!("&[{files}]")).expect("writing the listing");
    }
    let target = variable("TARGET");
    let build_dir = build_dir(Path::new(&variable("OUT_DIR")), &target);

    // A release keeps the builder's paths out of init too.
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let remaps = (flags.split(SEPARATOR)).filter(|it| it.starts_with("--remap-path-prefix="));
    let flags = Vec::from_iter(remaps.chain(["-Ctarget-feature=+crt-static"]));

    let status = Command::new(variable("CARGO"))
        .current_dir(&root)
        .args([
            "build",
            "--locked",
            "--package",
            "fence-init",
            "--profile",
            "init",
            "--target",
            &target,
        ])
        .arg("--target-dir")
        .arg(&build_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join(SEPARATOR))
        .env("CARGO_BUILD_BUILD_DIR", &build_dir)
        // Under clippy this names its driver, which would build init afresh.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status();
    assert!(
        status.expect("running cargo").success(),
        "building init failed"
    );

    let init = build_dir.join(&target).join("init/fence-init");
    println!("cargo::rustc-env=FENCE_INIT={}", init.display());
    for input in ["init", "netd/protocol", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
}

/// Adds a line of Rust for each file at or below `path`, in a fixed order.
fn list(root: &Path, path: &Path, files: &mut String) -> io::Result<()> {
    let whole = root.join(path);
    if !whole.is_dir() {
        *files += &format!("({path:?}, include_bytes!({whole:?})),\n");
        return Ok(());
    }
    let names = fs::read_dir(whole)?.map(|entry| Ok(entry?.file_name()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| name != "target" && !name.as_encoded_bytes().starts_with(b"."));
    names.sort();
    (names.iter()).try_for_each(|name| list(root, &path.join(name), files))
}

/// Beside the profiles' directories, so that they share one build of init.
fn build_dir(out_dir: &Path, target: &str) -> PathBuf {
    // `out_dir` is DIR/[TARGET/]PROFILE/build/PACKAGE/out.
    let mut above = out_dir.ancestors().skip(4).take(2);
    let target_dir = above.find(|dir| !dir.ends_with(target));
    // Cargo writes the first if it makes the directory, and the second only once it has ended.
    let marks = ["CACHEDIR.TAG", ".rustc_info.json"];
    let target_dir = target_dir.filter(|dir| marks.iter().any(|it| dir.join(it).exists()));
    target_dir.unwrap_or(out_dir).join("static")
}
