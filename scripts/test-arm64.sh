#!/bin/sh
# Runs the aarch64 release binary on Debian's arm64 kernel in qemu, under the tests that depend on the processor.
# Arguments replace that list of tests.
set -eu
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"
cd "$scripts/.."
PATH="$PATH:/usr/sbin:/sbin"

[ $# != 0 ] || set -- \
    deep_doctor_shows_that_each_leak_probe_is_blocked::native \
    a_secret_reaches_its_host_and_is_nowhere_else::native_user \
    the_command_has_no_privileges_and_gains_none::native_user \
    the_command_has_no_privileges_and_gains_none::native_root \
    the_command_has_no_privileges_and_gains_none::native_exec \
    the_hosts_sockets_are_out_of_reach::native_user \
    the_first_refused_namespace_names_the_flag::native_user \
    every_thread_of_netd_is_confined::native_user
packages=linux-image-arm64,base-files,dash,bash,coreutils,grep,sed,findutils,util-linux,mount,procps,kmod,libc-bin,libgcc-s1
packages=$packages,busybox-static,curl,python3,nftables,iproute2,bind9-dnsutils,git,openssh-client,ca-certificates
guest=$PWD/target/arm64
# Only guards against hangs.
seconds=3600

# The packages are only unpacked, since their scripts cannot run here. The guest has them all in memory.
image=${XDG_CACHE_HOME:-$HOME/.cache}/fence/arm64-$(echo "$packages" | sha256sum | cut -c 1-12)
if [ ! -f "$image/system.cpio" ]; then
    mirror=$(debian_mirror)
    as_root rm -rf "$image"
    mkdir -p "$image"
    as_root mmdebstrap --variant=extract --architectures=arm64 --skip=check/qemu --include="$packages" \
        trixie "$image/root" "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main"
    as_root depmod --basedir "$image/root" "$(ls "$image/root/usr/lib/modules")"
    cat "$image/root"/boot/vmlinuz-* >"$image/kernel"
    as_root rm -rf "$image/root/boot" "$image/root/usr/share/doc" "$image/root"/usr/lib/modules/*/kernel/drivers/gpu
    (cd "$image/root" && as_root find . | as_root busybox cpio -o -H newc) >"$image/partial"
    as_root rm -rf "$image/root"
    mv "$image/partial" "$image/system.cpio"
fi

scripts/cross.sh aarch64 cargo build --release --locked --package fence
built=$(scripts/cross.sh aarch64 cargo test --locked --package fence --test lab --no-run --message-format json-render-diagnostics)
lab=$(printf '%s\n' "$built" | sed -n '/tests.main\.rs"/s|.*"executable":"\([^"]*\)".*|\1|p')
# The tests look for fence where their own build put it.
place=$(printf '%s\n' "$built" | sed -n 's|.*"executable":"\([^"]*/fence\)".*|\1|p')

rm -rf "$guest"
mkdir -p "$guest/files"
install -m 755 tests/platforms/arm64/init "$guest/files/init"
install -m 755 target/cross/aarch64-unknown-linux-gnu/release/fence "$guest/files/fence"
scripts/cross.sh aarch64 aarch64-conda-linux-gnu-strip -o "$guest/files/lab" "$lab"
printf '%s\n' "$place" "$*" >"$guest/files/job"
(cd "$guest/files" && find . -type f | busybox cpio -o -H newc -R 0:0) | cat "$image/system.cpio" - >"$guest/initrd"

timeout $seconds qemu-system-aarch64 -machine virt -accel tcg -cpu cortex-a72 -smp 1 -m 3G \
    -nodefaults -nic none -display none -no-reboot -serial stdio -kernel "$image/kernel" -initrd "$guest/initrd" \
    -append 'quiet panic=-1 mitigations=off' </dev/null | tee "$guest/console"
grep -q '^test result: ok' "$guest/console"
for filter; do
    grep -q "^test .*$filter" "$guest/console" || { echo "no test is called $filter" >&2 && exit 1; }
done
