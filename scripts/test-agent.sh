#!/bin/sh
# Fetches the real agents that the tests run: the Claude Code and the Codex that come inside their
# makers' Python SDKs, and with the argument `aider` that too. They are kept in the user's cache.
set -eu

cache=${XDG_CACHE_HOME:-$HOME/.cache}/fence/test-agent
mkdir -p "$cache"
work=$(mktemp -d "$cache/download.XXXXXX")
trap 'rm -rf "$work"' EXIT

# fetch REQUIREMENT PATH-IN-THE-WHEEL
fetch() {
    name=${2##*/}
    [ ! -x "$cache/$name" ] || [ "$(cat "$cache/$name.version" 2>/dev/null)" != "$1" ] || return 0
    python=python3
    if ! python3 -m pip --version >/dev/null 2>&1; then
        "$(dirname "$0")/setup.sh" test
        python=/usr/bin/python3
    fi
    "$python" -m pip download --quiet --no-deps --only-binary :all: --dest "$work/$name" "$1"
    "$python" -m zipfile -e "$work/$name"/*.whl "$work/$name"
    chmod 755 "$work/$name/$2"
    mv "$work/$name/$2" "$cache/$name"
    echo "$1" >"$cache/$name.version"
}

fetch claude-agent-sdk==0.2.205 claude_agent_sdk/_bundled/claude
fetch openai-codex-cli-bin==0.173.0 codex_cli_bin/bin/codex

# aider has a hundred dependencies to unpack and compile, so it comes only on request.
aider='aider-chat==0.86.2'
if [ "${1:-}" = aider ] && [ "$(cat "$cache/aider.version" 2>/dev/null)" != "$aider" ]; then
    fetch uv==0.13.15 uv-0.13.15.data/scripts/uv
    "$cache/uv" pip install --quiet --python /usr/bin/python3 --compile-bytecode --target "$work/aider" "$aider"
    rm -rf "$cache/aider"
    mv "$work/aider" "$cache/aider"
    echo "$aider" >"$cache/aider.version"
fi
