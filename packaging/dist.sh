#!/bin/sh
# dist.sh x86_64|aarch64|source...
# Writes a release's files to target/dist. The same commit gives the same bytes. It removes what was there.
set -eu
umask 022
cd "$(dirname "$0")/.."
top=$PWD
out=$top/target/dist
# pyproject.toml names this place.
stage=$top/target/stage/wheel/data
# The source archive has no repository, but its files have the commit's date.
SOURCE_DATE_EPOCH=$(git log -1 --format=%ct 2>/dev/null || stat -c %Y Cargo.toml)
export SOURCE_DATE_EPOCH
unset TAR_OPTIONS GZIP XZ_OPT XZ_DEFAULTS

build() {
    scripts/cross.sh "$1" cargo build --release --locked --package fence
    binary=$top/target/cross/$1-unknown-linux-gnu/release/fence
}

# pack DIRECTORY NAME
pack() {
    tar --create --directory "$1" --transform "s|^\.|$2|S" --sort=name --mtime="@$SOURCE_DATE_EPOCH" \
        --owner=0 --group=0 --numeric-owner --mode=u+w,go=u-w,a-s --format=gnu . >"$out/$2.tar"
    gzip --no-name "$out/$2.tar"
}

# for_processor ARCH DEBIAN-ARCH
for_processor() {
    build "$1"
    # It finds the binary built, and checks that it needs nothing newer than glibc 2.28.
    (cd packaging && ../scripts/cross.sh "$1" maturin build --release --locked --out "$out")
    install -D -m 755 "$binary" "$stage/bin/fence"
    pack "$stage" "fence-$version-$1-linux"
    packaging/deb.sh "$stage" "$version" "$2" 'libc6 (>= 2.28), libgcc-s1 | libgcc1' "$out"
    rm -r "${stage:?}/bin"
}

# What the GPL has a distributor offer.
for_source() {
    tree=$top/target/stage/source
    mkdir -p "$tree/third-party" "$tree/.cargo"
    git archive HEAD | tar -x -C "$tree"
    (cd "$tree" && "$top/scripts/cross.sh" x86_64 cargo vendor --locked third-party/crates) >"$tree.toml"
    mv "$tree.toml" "$tree/.cargo/config.toml"
    libraries=$(scripts/library-sources.sh)
    cp "$libraries"/lib* "$tree/third-party"
    pack "$tree" "fence-$version-source"
}

refuse() {
    echo "$1" >&2
    exit 2
}

[ $# != 0 ] || set -- ''
for part; do
    case $part in
    x86_64 | aarch64) ;;
    source) [ -z "$(git status --porcelain)" ] || refuse "commit your changes first, or the source archive would lack them" ;;
    *) refuse "a release has no part called '$part': the parts are x86_64, aarch64 and source" ;;
    esac
done
rm -rf "$out" "$top/target/stage"
mkdir -p "$out" "$stage"
# This one runs here, so it writes the pages for both.
build x86_64
version=$("$binary" --version | cut -d ' ' -f 2)
scripts/cross.sh x86_64 packaging/stage.sh "$binary" "$stage"
for part; do
    case $part in
    x86_64) for_processor x86_64 amd64 ;;
    aarch64) for_processor aarch64 arm64 ;;
    source) for_source ;;
    esac
done
cd "$out"
sha256sum fence* | LC_ALL=C sort -k 2 >SHA256SUMS
cat SHA256SUMS
