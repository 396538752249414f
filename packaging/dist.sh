#!/bin/sh
# dist.sh x86_64|aarch64|source...
# Writes a release's files to target/dist. The same commit gives the same bytes.
set -eu
umask 022
cd "$(dirname "$0")/.."
top=$PWD
out=$top/target/dist
# pyproject.toml names this place.
stage=$top/target/stage/wheel/data
SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
export SOURCE_DATE_EPOCH
[ -z "$(git status --porcelain)" ] || echo "note: the checkout has changes, so these are not the files of its commit" >&2

build() {
    scripts/cross.sh "$1" cargo build --release --locked --package fence
    binary=$top/target/cross/$1-unknown-linux-gnu/release/fence
}

# pack DIRECTORY NAME
pack() {
    tar --create --directory "$1" --transform "s|^\.|$2|S" --sort=name --mtime="@$SOURCE_DATE_EPOCH" \
        --owner=0 --group=0 --numeric-owner --mode=u+w,go=u-w --format=gnu . >"$out/$2.tar"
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
    mkdir -p "$tree/third-party"
    git archive HEAD | tar -x -C "$tree"
    scripts/cross.sh x86_64 cargo vendor --quiet --locked "$tree/third-party/crates" >/dev/null
    libraries=$(scripts/library-sources.sh)
    cp "$libraries"/lib* "$tree/third-party"
    pack "$tree" "fence-$version-source"
}

for part; do
    case $part in
    x86_64 | aarch64 | source) ;;
    *) echo "a release has no part called $part: the parts are x86_64, aarch64 and source" >&2 && exit 2 ;;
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
