#!/bin/sh
# Prints the directory that holds nono and sandlock, the sandboxes that fence is compared with. They
# are built from source, which takes some twenty minutes of processor time, and kept in the user's cache.
set -eu

cache=${XDG_CACHE_HOME:-$HOME/.cache}/fence/peers
cargo install --quiet --root "$cache" nono-cli@0.81.0 sandlock-cli@0.9.0 >&2
echo "$cache/bin"
