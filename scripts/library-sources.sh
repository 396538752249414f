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
while read -r _ file; do
    [ ! -f "$file" ] || continue
    name=${file%%_*}
    if mirror=$(debian_mirror 2>/dev/null); then
        url=${mirror%/}/pool/main/$(printf %.4s "$name")/$name/$file
    else
        url=https://www.netfilter.org/pub/$name/$(echo "$file" | sed 's/_/-/; s/\.orig//')
    fi
    curl -fsSL --output partial "$url"
    mv partial "$file"
done <"$list"
sha256sum --quiet --check "$list" >&2
echo "$directory"
