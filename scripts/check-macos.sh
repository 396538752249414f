#!/bin/sh
# Type-checks the cli for macOS, with the release toolchain. Nothing is linked or run.
set -eu
cd "$(dirname "$0")/.."

target=aarch64-apple-darwin
[ "$(uname -s)" = Darwin ] || PATH=$(scripts/toolchain.sh)/bin:$PATH

# ring's build script compiles C against Apple's SDK, which a check can do without.
ring=$(sed -n '/^name = "ring"$/{n;s/version = "\(.*\)"/\1/p;}' Cargo.lock | tr . _)
exec cargo check --locked --package fence --target $target --target-dir target/macos \
    --config "target.$target.ring_core_${ring}_.rustc-cfg=[]" \
    --config "target.$target.rustflags=['--deny=warnings']" "$@"
