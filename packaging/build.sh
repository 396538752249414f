#!/bin/sh
# build.sh BINARY DIRECTORY
# Makes the .deb and the image of a fence that was built on this system, as DIRECTORY/fence_VERSION_ARCH.{deb,oci.tar}.
set -eu
umask 022
packaging=$(dirname "$0")
out=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if ! dpkg-query --show libc6 >/dev/null 2>&1; then
    echo "a .deb is built on Debian or Ubuntu; \`fence image\` makes the image anywhere" >&2
    exit 1
fi

fence=$work/stage/bin/fence
install -D --strip -m 755 "$1" "$fence"
"$packaging/stage.sh" "$fence" "$work/stage"
version=$("$fence" --version | cut -d ' ' -f 2)
architecture=$(dpkg --print-architecture)
# dpkg-shlibdeps expects this layout.
install -D "$fence" "$work/debian/fence/usr/bin/fence"
mkdir "$work/debian/fence/DEBIAN"
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O debian/fence/usr/bin/fence)

mkdir -p "$out"
rm -f "$out"/fence_*.deb "$out"/fence_*.oci.tar
"$packaging/deb.sh" "$work/stage" "$version" "$architecture" "${libraries#shlibs:Depends=}" "$out"
cat "$work/stage/share/doc/fence/copyright" "$work/stage/share/doc/fence/crates" >"$work/notices"
"$fence" image --copyright "$work/notices" --output "$out/fence_${version}_$architecture.oci.tar"
