#!/bin/sh
# stage.sh BINARY DIRECTORY
# Writes what goes with fence into DIRECTORY/share: man pages, completions, the manual and the licence notices.
set -eu
umask 022
fence=$1
share=$2/share
doc=$share/doc/fence
top=$(dirname "$0")/..

"$fence" manual "$share/man/man1"
mkdir -p "$doc" "$share/bash-completion/completions" "$share/zsh/site-functions" "$share/fish/vendor_completions.d"
"$fence" completions bash >"$share/bash-completion/completions/fence"
"$fence" completions zsh >"$share/zsh/site-functions/_fence"
"$fence" completions fish >"$share/fish/vendor_completions.d/fence.fish"

(cd "$top" && cp -R --no-preserve=mode README.md SECURITY.md docs "$doc")
cat "$top/LICENSE" "$top/packaging/copyright" >"$doc/copyright"
"$top/packaging/licences.py" notices >"$doc/crates"
for licence in Apache-2.0 GPL-3 LGPL-2.1 MPL-2.0; do
    install -D -m 644 "/usr/share/common-licenses/$licence" "$doc/licenses/$licence"
done
