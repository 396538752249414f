#!/bin/sh
# Installs the packages named, with whichever package manager the image has.
set -eu

if command -v apt-get >/dev/null; then
    export DEBIAN_FRONTEND=noninteractive
    apt-get update
    apt-get install -y --no-install-recommends "$@"
    # The lists stay, so that a build script can install more.
    apt-get clean
elif command -v apk >/dev/null; then
    apk add --no-cache "$@"
elif manager=$(command -v dnf || command -v microdnf); then
    "$manager" install -y "$@"
    "$manager" clean all
else
    echo 'this image has none of apt-get, apk and dnf: install packages in a build script' >&2
    exit 1
fi
