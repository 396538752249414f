#!/bin/sh
# Prints the directory that holds the source of the C libraries in packaging/libraries. These are netfilter's
# own releases, from apt's mirror if that is Debian's.
set -eu
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

list=$scripts/../packaging/libraries
directory=${XDG_CACHE_HOME:-$HOME/.cache}/fence/libraries-$(sha256sum <"$list" | cut -c 1-12)
mkdir -p "$directory"
cd "$directory"
while read -r sum file; do
    [ ! -f "$file" ] || continue
    name=${file%%_*}
    upstream=https://www.netfilter.org/pub/$name/$(echo "$file" | sed 's/_/-/; s/\.orig//')
    # The first is in fence's source archive. Debian drops a version with its release.
    cp "$scripts/../third-party/$file" partial 2>/dev/null ||
        curl -fsSL --output partial "$(debian_mirror 2>/dev/null)/pool/main/$(printf %.4s "$name")/$name/$file" 2>/dev/null ||
        curl -fsSL --output partial "$upstream"
    if [ "$(sha256sum <partial)" != "$sum  -" ]; then
        echo "the $file that was fetched does not have the checksum in $list" >&2
        exit 1
    fi
    mv partial "$file"
done <"$list"
echo "$directory"
