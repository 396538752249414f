#!/bin/sh
# test-install.sh ROOT
# Installs fence under ROOT with `cargo install --git`, from a repository of the files as they are now.
set -eu
cd "$(dirname "$0")/.."
source=$PWD/target/install-source
build=$PWD/target/install-build

rm -rf "$source"
mkdir -p "$source" "$build"
git ls-files -z --cached --others --exclude-standard |
    tar -c --null --ignore-failed-read -T - | tar -x -C "$source"
(
    export GIT_CONFIG_GLOBAL=/dev/null
    cd "$source"
    git init --quiet
    git add --all
    git -c user.name=test -c user.email=test@localhost commit --quiet --message snapshot
)

# Others' crates are taken from any earlier build, and kept from one time to the next.
if [ ! -d "$build/debug" ] && [ -d target/debug ]; then
    tar -c -C target --format=posix --exclude=debug/incremental --exclude='debug/*fence*' --exclude='debug/*.rcgu.o' --exclude='debug/deps/lab-*' \
        .rustc_info.json debug static | tar -x -C "$build"
fi
# Cargo would keep fence's own too, without a look at their source.
cargo clean --quiet --workspace --target-dir "$build"
cargo install --debug --force --locked --git "file://$source" --target-dir "$build" --root "$1" fence
