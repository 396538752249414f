#!/bin/sh
# Usage: scripts/fuzz.sh [SECONDS [TARGET...]]
# Fuzzes each target in fuzz/ in turn, for ten minutes unless told otherwise.
# It needs a C++ compiler, for libFuzzer. Failing inputs go to fuzz/artifacts/.
set -eu
cd "$(dirname "$0")/../fuzz"

seconds=${1:-600}
case $seconds in
*[!0-9]* | 0*)
    echo "usage: $0 [SECONDS [TARGET...]]" >&2
    exit 2
    ;;
esac
[ $# = 0 ] || shift
[ $# != 0 ] || set -- hello http rules control handover push provider
for target; do
    if [ ! -f "fuzz_targets/$target.rs" ]; then
        echo "there is no fuzz/fuzz_targets/$target.rs" >&2
        exit 2
    fi
done

# The coverage that libFuzzer steers by. With no sanitizer, stable Rust will do.
flags='--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4'
for feature in inline-8bit-counters pc-table trace-compares; do
    flags="$flags -Cllvm-args=-sanitizer-coverage-$feature"
done
# Naming the platform keeps those flags away from build scripts.
platform=$(rustc --print host-tuple)
RUSTFLAGS=$flags cargo build --release --target "$platform" --target-dir target

status=0
for target; do
    mkdir -p "corpus/$target" "artifacts/$target"
    "target/$platform/release/$target" -max_total_time="$seconds" -timeout=30 -dict=words.dict \
        -print_final_stats=1 -artifact_prefix="artifacts/$target/" "corpus/$target" "seeds/$target" || status=1
done
exit $status
