#!/bin/sh
# Fetches the real agent that tests/config/profiles.rs runs: the Claude Code that comes
# inside Anthropic's Python SDK. It is kept in the user's cache.
set -eu

version=0.2.205
cache=${XDG_CACHE_HOME:-$HOME/.cache}/fence/test-agent
[ ! -x "$cache/claude" ] || [ "$(cat "$cache/version" 2>/dev/null)" != "$version" ] || exit 0

mkdir -p "$cache"
work=$(mktemp -d "$cache/download.XXXXXX")
trap 'rm -rf "$work"' EXIT
python=python3
if ! python3 -m pip --version >/dev/null 2>&1; then
    "$(dirname "$0")/setup.sh" test
    python=/usr/bin/python3
fi
"$python" -m pip download --quiet --no-deps --only-binary :all: --dest "$work" "claude-agent-sdk==$version"
"$python" -m zipfile -e "$work"/*.whl "$work"
chmod 755 "$work/claude_agent_sdk/_bundled/claude"
mv "$work/claude_agent_sdk/_bundled/claude" "$cache/claude"
echo "$version" >"$cache/version"
