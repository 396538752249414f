#!/bin/sh
# Every check that reads the source and runs none of it. `make check` and CI both use it.
set -eu
cd "$(dirname "$0")/.."

cargo fmt --all --check
cargo clippy --workspace --all-targets --locked -- -D warnings
# The fuzz targets are a package apart, and would otherwise rot unseen.
cargo fmt --manifest-path fuzz/Cargo.toml --check
cargo clippy --manifest-path fuzz/Cargo.toml --target-dir target --locked -- -D warnings
git grep -lIE '^(#!.*[/ ](ba)?sh$|# shellcheck shell=)' | xargs shellcheck -x
python3 -B -m doctest packaging/licences.py
packaging/licences.py check
if ! toolchain=$(scripts/toolchain.sh); then
    echo "SKIPPED: actionlint and the type check for macOS, which need that toolchain" >&2
    [ -z "${CI:-}" ]
    exit
fi
"$toolchain/bin/actionlint" .github/workflows/*.yml examples/ci/*.yml
scripts/check-macos.sh
