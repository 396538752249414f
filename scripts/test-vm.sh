#!/bin/sh
# Runs the tests of tests/platforms/vm/ on a stock Debian in qemu. With no arguments it boots, runs them all
# and powers off. To keep a guest between runs:
#
#   test-vm.sh up [KERNEL-ARGUMENT]   boot it
#   test-vm.sh run FILTER...          build, copy in fence and the tests, and run those that match
#   test-vm.sh sh SCRIPT              run a shell script in the user's login
#   test-vm.sh down                   end it, and forget its changes
set -eu
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"
cd "$scripts/.."

guest=${FENCE_VM_DIR:-$PWD/target/vm}
# Only guards against hangs.
boot_seconds=900
job_seconds=3600

is_up() {
    # qemu removes the file when it ends, unless it is killed.
    [ -f "$guest/pid" ] && grep -qsaF "$guest/pid" "/proc/$(cat "$guest/pid")/cmdline"
}

fail() {
    echo "$1; the guest's console is in $guest/console" >&2
    exit 1
}

up() {
    ! is_up || fail "a guest is already up"
    image=$("$scripts/vm-image.sh")
    rm -rf "$guest/shared" "$guest/login.in"
    mkdir -p "$guest/shared"
    chmod 700 "$guest"
    chmod 777 "$guest/shared"
    mkfifo "$guest/login.in"
    : >"$guest/login.out"
    install -m 644 tests/platforms/vm/login tests/platforms/vm/run-tests "$guest/shared"
    # Emulation is forced: inside another virtual machine, /dev/kvm may exist and not work.
    # With two emulated cores, the kernel can crash as it patches its own code.
    TMPDIR=$guest nice -n 5 qemu-system-x86_64 -accel tcg -cpu max,la57=off -smp 1 -m 3G \
        -nodefaults -nic none -display none -no-reboot -daemonize -pidfile "$guest/pid" \
        -kernel "$image/kernel" -initrd "$image/initrd" \
        -append "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off $*" \
        -drive "file=$image/disk,format=raw,if=virtio,snapshot=on" -device virtio-rng-pci \
        -virtfs "local,path=$guest/shared,mount_tag=host,security_model=none" \
        -serial "file:$guest/console" -serial "pipe:$guest/login"
    deadline=$(($(date +%s) + boot_seconds))
    until [ -e "$guest/shared/ready" ]; do
        if ! is_up || [ "$(date +%s)" -gt $deadline ]; then fail "the guest did not reach a login"; fi
        sleep 1
    done
}

down() {
    ! is_up || kill "$(cat "$guest/pid")"
    while is_up; do sleep 0.2; done
}

new_job() {
    is_up || fail "no guest is up"
    job=$(mktemp -d "$guest/shared/job-XXXXXX")
    chmod 777 "$job"
}

# submit SCRIPT: shows its output as it comes, and returns its status.
submit() {
    printf '%s\n' "$1" >"$job/script"
    : >"$job/output"
    chmod a+rw "$job/script" "$job/output"
    echo "${job##*/} $job_seconds" >"$guest/login.in"
    while is_up && [ ! -s "$job/status" ]; do sleep 0.3; done &
    tail -n +1 -f --pid $! "$job/output"
    wait $!
    [ -s "$job/status" ] || fail "the guest ended during a job"
    cat "$job/output" >>"$guest/results"
    status=$(cat "$job/status")
    rm -rf "$job"
    return "$status"
}

run() {
    built=$(cargo test --workspace --locked --test lab --no-run --message-format json-render-diagnostics)
    fence=$(printf '%s\n' "$built" | sed -n 's|.*"executable":"\([^"]*/fence\)".*|\1|p')
    lab=$(printf '%s\n' "$built" | sed -n '/tests.main\.rs"/s|.*"executable":"\([^"]*\)".*|\1|p')
    new_job
    strip --preserve-dates -o "$job/fence" "$fence"
    strip --preserve-dates -o "$job/lab" "$lab"
    submit "sudo sh /mnt/host/run-tests '$fence' $*"
}

everything() {
    trap down EXIT
    trap 'exit 130' INT TERM HUP
    failed=0
    rm -f "$guest/results"
    up
    run vm:: --skip vm::no_ipv6:: || failed=1
    down
    up ipv6.disable=1
    run vm::no_ipv6:: || failed=1
    awk '/^test result:/ { passed += $4; failed += $6 } END { print passed + 0 " passed, " failed + 0 " failed" }' \
        "$guest/results"
    return $failed
}

verb=${1:-everything}
[ $# = 0 ] || shift
case $verb in
everything | up | run | down) "$verb" "$@" ;;
sh) new_job && submit "$*" ;;
*) sed -n '2,8s/^# \{0,1\}//p' "$scripts/test-vm.sh" >&2 && exit 2 ;;
esac
