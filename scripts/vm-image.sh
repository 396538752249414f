#!/bin/sh
# Prints the directory that holds a stock Debian 13 for qemu: disk, kernel and initrd. It is built
# once for each version of this script, and kept in the user's cache.
set -eu
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"
PATH="$PATH:/usr/sbin:/sbin"

system=linux-image-amd64,initramfs-tools,systemd,systemd-sysv,udev,kmod,login,dbus,dbus-user-session
system=$system,libpam-systemd,systemd-resolved,libnss-resolve,polkitd,apparmor,sudo,procps,iproute2
engine=podman,passt,crun,netavark,aardvark-dns,uidmap,catatonit
clients=libnftnl11,libmnl0,busybox-static,ca-certificates,curl,python3,bind9-dnsutils,nftables,git,openssh-client

# The guest has no network. It runs whatever the host has put in the shared directory.
configure() {
    echo stock >"$1/etc/hostname"
    printf '127.0.0.1 localhost\n127.0.1.1 stock\n::1 localhost\n' >"$1/etc/hosts"
    ln -sf ../run/systemd/resolve/stub-resolv.conf "$1/etc/resolv.conf"
    mkdir "$1/mnt/host"
    printf '/dev/vda / ext4 defaults 0 0\nhost /mnt/host 9p trans=virtio,msize=512000 0 0\n' >"$1/etc/fstab"
    chroot "$1" useradd --create-home --shell /bin/bash user
    echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >"$1/etc/sudoers.d/user"
    mkdir "$1/etc/systemd/system/serial-getty@ttyS1.service.d"
    printf '[Service]\nExecStart=\nExecStart=-/sbin/agetty --autologin user --noclear %%I dumb\n' \
        >"$1/etc/systemd/system/serial-getty@ttyS1.service.d/autologin.conf"
    chroot "$1" systemctl enable serial-getty@ttyS1.service
    # shellcheck disable=SC2016 # the guest expands it
    echo '[ "$(tty)" != /dev/ttyS1 ] || exec sh /mnt/host/login' >>"$1/home/user/.profile"
}

build() {
    mirror=$(debian_mirror)
    root=$1/root
    debootstrap --arch=amd64 --variant=minbase trixie "$root" "$mirror"
    cat /etc/resolv.conf >"$root/etc/resolv.conf"
    printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d"
    chmod +x "$root/usr/sbin/policy-rc.d"
    mount -t proc proc "$root/proc"
    # Everything is fetched before systemd-resolved takes over /etc/resolv.conf.
    echo "$system,$engine,$clients" | tr , ' ' | DEBIAN_FRONTEND=noninteractive \
        xargs chroot "$root" apt-get install -qy --no-install-recommends -o Dpkg::Options::=--force-unsafe-io
    chroot "$root" apt-get clean
    configure "$root"
    umount "$root/proc"
    rm "$root/usr/sbin/policy-rc.d"
    cp "$root"/boot/vmlinuz-* "$1/kernel"
    cp "$root"/boot/initrd.img-* "$1/initrd"
    mke2fs -q -t ext4 -d "$root" "$1/disk" 8G
    rm -rf "$root"
    chmod a+r "$1"/*
}

if [ "${1:-}" = build ]; then
    build "$2"
    exit
fi
image=${XDG_CACHE_HOME:-$HOME/.cache}/fence/vm-$(sha256sum <"$0" | cut -c 1-12)
if [ ! -d "$image" ]; then
    as_root rm -rf "$image.partial"
    mkdir -p "$image.partial"
    # The build's mounts end with its namespace, however it ends.
    as_root env "FENCE_DEBIAN_MIRROR=${FENCE_DEBIAN_MIRROR:-}" unshare --mount "$0" build "$image.partial" >&2
    mv "$image.partial" "$image"
fi
echo "$image"
