#!/bin/sh
# Prints the directory that holds nono and sandlock, the sandboxes that fence is compared with. They
# are built from source, which takes some twenty minutes of processor time, and kept in the user's cache.
set -eu

cache=${XDG_CACHE_HOME:-$HOME/.cache}/fence/peers
for package in nono-cli@0.81.0 sandlock-cli@0.9.0; do
    # A mirror of the registry may lack a version that the makers' lock file names.
    cargo install --quiet --root "$cache" --locked "$package" >&2 ||
        cargo install --quiet --root "$cache" "$package" >&2
done
echo "$cache/bin"
