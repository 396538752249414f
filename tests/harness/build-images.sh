#!/bin/sh
# Usage: build.sh clients|busybox|bare [ENGINE]
# Makes a test image out of this machine's own files, so that no registry is needed, and prints
# its tag. The tag is a hash of the content: an image that is already there is not imported again.
set -eu
umask 022

kind=$1 engine=${2:-docker}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root

# Copies files and directories to the same paths in the image, following links.
take() {
    cp -RLf --parents "$@" "$root"
}

take_libraries_of() {
    ldd "$@" 2>/dev/null | grep -v ':$' | grep -o '/[^ ]*' | sort -u | while read -r library; do
        take "$library"
    done
}

add_busybox() {
    cp "$(command -v busybox)" "$root/bin/busybox"
    for applet in $(busybox --list); do
        [ -e "$root/bin/$applet" ] || [ -e "$root/usr/bin/$applet" ] ||
            ln -s busybox "$root/bin/$applet"
    done
}

add_clients() {
    # busybox's shell would prefer its own applets to these programs.
    cp -L /bin/sh "$root/bin/sh"
    ln -s ../../bin/busybox "$root/usr/bin/env"
    for program in curl dig git nft python3 ssh; do
        cp -L "$(command -v "$program")" "$root/usr/bin/$program"
    done
    helpers=$(git --exec-path)
    take "$helpers/git-remote-http" "$helpers/git-remote-https"
    library=$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
    tar -ch -C / --exclude test --exclude 'config-*' --exclude '*-packages' \
        --exclude sitecustomize.py "${library#/}" | tar -x -C "$root"
    take_libraries_of "$root/bin/sh" "$root"/usr/bin/* "$root$helpers"/* \
        "$root$library"/lib-dynload/*.so
    echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
}

mkdir -p "$root/bin" "$root/etc" "$root/usr/bin"
mkdir -m 1777 "$root/tmp"
echo 'root:x:0:0:root:/root:/bin/sh' >"$root/etc/passwd"
echo 'root:x:0:' >"$root/etc/group"

set -- --change 'ENV PATH=/usr/bin:/bin'
case $kind in
clients) add_clients ;;
bare) set -- ;;
busybox)
    set -- "$@" --change 'ENV FROM_IMAGE=yes'
    # Podman's import takes no health check.
    [ "$engine" = podman ] || set -- "$@" --change 'HEALTHCHECK --interval=100ms CMD touch /tmp/health-checked'
    ;;
*)
    echo "unknown image: $kind" >&2
    exit 2
    ;;
esac
add_busybox
if [ "$kind" = bare ]; then
    mv "$root/bin/busybox" "$root/echo"
    rm -r "${root:?}/bin" "${root:?}/etc" "${root:?}/usr" "${root:?}/tmp"
fi

# Python checks its compiled files against their sources' times, so those are left as they are.
find "$root" ! -name '*.py' -exec touch -h -d @0 {} +
tar -cf "$work/image.tar" -C "$root" --sort=name --owner=0 --group=0 --numeric-owner .
tag=fence-test-$kind:$({ echo "$@" && cat "$work/image.tar"; } | sha256sum | cut -c1-16)
[ "$engine" = docker ] || tag=localhost/$tag
"$engine" image inspect "$tag" >/dev/null 2>&1 || "$engine" import "$@" "$work/image.tar" "$tag" >&2
echo "$tag"
