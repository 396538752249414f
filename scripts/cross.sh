#!/bin/sh
# cross.sh x86_64|aarch64 COMMAND...
# Runs a command in which cargo builds for that processor and glibc 2.28, into target/cross, with libnftnl
# and libmnl linked statically. No path of this machine gets into the result.
set -eu
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"
arch=$1
shift
prefix=$("$scripts/toolchain.sh")
top=$(dirname "$scripts")
system=$arch-conda-linux-gnu
libraries=$prefix/static-$arch-$(sha256sum <"$top/packaging/libraries" | cut -c 1-12)

home=${CARGO_HOME:-$HOME/.cargo}
case $home$prefix in
*' '*) echo "the C libraries cannot be built below a path with a space: set CARGO_HOME and XDG_CACHE_HOME to others" >&2 && exit 1 ;;
esac

# The caller's own flags would change the bytes.
# shellcheck disable=SC2046 # the list is to be split
unset RUSTFLAGS CFLAGS TARGET_CFLAGS HOST_CFLAGS CPPFLAGS LDFLAGS CC RUSTC RUSTC_WRAPPER CARGO_INCREMENTAL \
    $(env | sed -n 's/^\(CARGO_PROFILE_[A-Z_]*\)=.*/\1/p')
PATH=$prefix/bin:$PATH

if [ ! -f "$libraries/lib/libnftnl.so" ]; then
    sources=$("$scripts/library-sources.sh")
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    for name in libmnl libnftnl; do
        mkdir "$work/$name"
        tar -x --strip-components 1 -C "$work/$name" -f "$sources/$name"_*
        (
            cd "$work/$name"
            PKG_CONFIG_LIBDIR=$libraries/lib/pkgconfig ./configure --quiet --host "$system" --prefix "$libraries" \
                --enable-static --disable-shared --with-pic CFLAGS=-O2
            make --silent --jobs "$(nproc)" -C include install
            make --silent --jobs "$(nproc)" -C src install
            make --silent install-pkgconfigDATA
        ) >&2
    done
    # Cargo names libmnl first, which is too early for an archive. This linker script names it again.
    echo 'GROUP(libnftnl.a libmnl.a)' >"$libraries/lib/libnftnl.so"
    rm -rf "$work"
fi

# The last that fits a path wins. A registry's directory is named after its URL.
flags=--remap-path-prefix=$top=/fence
cargo fetch --quiet --locked --manifest-path "$top/Cargo.toml"
for directory in "$home"/registry/src/*; do
    flags=$(printf '%s\037--remap-path-prefix=%s=/crates' "$flags" "$directory")
    c_flags="${c_flags:-} -ffile-prefix-map=$directory=/crates"
done
# A date that changed with each commit would have cargo compile ring, and all above it, again.
exec env \
    SOURCE_DATE_EPOCH=315532800 \
    CARGO_BUILD_TARGET="$arch-unknown-linux-gnu" \
    CARGO_TARGET_DIR="$top/target/cross" \
    CARGO_ENCODED_RUSTFLAGS="$flags" \
    CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=x86_64-conda-linux-gnu-gcc \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-conda-linux-gnu-gcc \
    "CC_${arch}_unknown_linux_gnu=$system-gcc" \
    "AR_${arch}_unknown_linux_gnu=$system-ar" \
    "CFLAGS_${arch}_unknown_linux_gnu=$c_flags" \
    LIBNFTNL_LIB_DIR="$libraries/lib" \
    LIBMNL_LIB_DIR="$libraries/lib" \
    "$@"
