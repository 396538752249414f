#!/bin/sh
# Prints the directories that hold the programs of docs/reference/tools.md, as a PATH. Those that
# the system lacks come from conda-forge and PyPI, and are kept in the user's cache.
set -eu

cache=${XDG_CACHE_HOME:-$HOME/.cache}/fence/tools
if [ ! -x "$cache/conda/bin/gradle" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "install micromamba, which fetches uv, pnpm, mise, conda, gh and Gradle" >&2
        exit 1
    fi
    micromamba create --yes --quiet --prefix "$cache/conda" --channel conda-forge \
        uv pnpm mise conda gh gradle >&2
fi
if [ ! -x "$cache/playwright/bin/playwright" ]; then
    "$cache/conda/bin/python" -m venv "$cache/playwright"
    "$cache/playwright/bin/pip" install --quiet playwright >&2
fi
echo "$cache/conda/bin:$cache/playwright/bin:$(rustc --print sysroot)/bin"
