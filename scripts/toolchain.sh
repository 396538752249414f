#!/bin/sh
# Prints the directory of the toolchain that releases are built with. It comes from conda-forge, which has
# Rust, gcc and an old glibc for both processors. It is fetched once, and kept in the user's cache.
set -eu

# Each of these decides some bytes of a release, so it is fixed.
pinned='
rust=1.94.0=h53717f1_1
rust-std-aarch64-unknown-linux-gnu=1.94.0=hbe8e118_0
gcc_impl_linux-64=14.3.0=h054831b_20
gcc_impl_linux-aarch64=14.3.0=h5aab4ac_18
binutils_impl_linux-64=2.46.1=default_hfdba357_103
binutils_impl_linux-aarch64=2.45.1=default_hc5fa074_102
sysroot_linux-64=2.28=h4ee821c_9
sysroot_linux-aarch64=2.28=h585391f_9
maturin=1.12.6
'
for_checks='rust-std-aarch64-apple-darwin=1.94.0 actionlint=1.7.12 uv'

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/fence/toolchain-$(echo "$pinned $for_checks" | sha256sum | cut -c 1-12)
if [ ! -f "$prefix/complete" ]; then
    if [ "$(uname -sm)" != "Linux x86_64" ] || ! command -v micromamba >/dev/null; then
        echo "the release toolchain needs Linux on x86-64, and micromamba to fetch it: see https://mamba.readthedocs.io" >&2
        exit 1
    fi
    rm -rf "$prefix"
    # shellcheck disable=SC2086 # the lists are to be split
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge $pinned $for_checks >&2
    # With these, gcc would have each program look for its libraries in the toolchain.
    rm "$prefix"/lib/gcc/*/*/specs
    : >"$prefix/complete"
fi
echo "$prefix"
