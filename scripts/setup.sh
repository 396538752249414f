#!/bin/sh
# Installs what is missing for each purpose named: build, demo, test, lint, package, dist, k8s, tools, vm, arm64.
set -eu
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"
PATH="$PATH:/usr/sbin:/sbin:$HOME/.cargo/bin"

# Purpose, the program or library that shows it is there, then the package for apt, dnf and pacman.
needs='
build cc         build-essential gcc             gcc
build pkg-config pkg-config      pkgconf         pkgconf
build libnftnl   libnftnl-dev    libnftnl-devel  libnftnl
build libmnl     libmnl-dev      libmnl-devel    libmnl
build libc.a     libc6-dev       glibc-static    glibc
build curl       curl            curl            curl
demo  curl       curl            curl            curl
test  git        git             git             git
test  python3    python3         python3         python
test  dig        bind9-dnsutils  bind-utils      bind
test  ssh        openssh-client  openssh-clients openssh
test  sshd       openssh-server  openssh-server  openssh
test  busybox    busybox-static  busybox         busybox
test  musl-gcc   musl-tools      musl-gcc        musl
test  chromium   chromium        chromium        chromium
test  psql       postgresql      postgresql-server postgresql
test  nft        nftables        nftables        nftables
test  nsenter    util-linux      util-linux      util-linux
test  dnsmasq    dnsmasq-base    dnsmasq         dnsmasq
test  node       nodejs          nodejs          nodejs
test  npm        npm             npm             npm
test  haproxy    haproxy         haproxy         haproxy
test  nginx      nginx-light,libnginx-mod-stream nginx,nginx-mod-stream nginx,nginx-mod-stream
test  squid      squid           squid           squid
test  ip         iproute2        iproute         iproute2
test  pip3       python3-pip     python3-pip     python-pip
test  podman     podman          podman          podman
test  runc       runc            runc            runc
test  newuidmap  uidmap          shadow-utils    shadow
test  slirp4netns slirp4netns    slirp4netns     slirp4netns
test  pasta      passt           passt           passt
test  mitmdump   mitmproxy       mitmproxy       mitmproxy
test  openssl    openssl         openssl         openssl
test  tmux       tmux            tmux            tmux
test  bwrap      bubblewrap      bubblewrap      bubblewrap
test  crun       crun            crun            crun
test  git-lfs    git-lfs         git-lfs         git-lfs
test  go         golang-go       golang          go
test  docker-compose docker-compose docker-compose docker-compose
test  pipx       pipx            pipx            python-pipx
package python3  python3         python3         python
package dpkg-shlibdeps dpkg-dev  dpkg-dev        dpkg
dist  python3    python3         python3         python
dist  git        git             git             git
dist  curl       curl,ca-certificates curl            curl
dist  pkg-config pkg-config      pkgconf         pkgconf
dist  bzip2      bzip2           bzip2           bzip2
dist  xz         xz-utils        xz              xz
k8s   etcd       etcd-server     etcd            etcd
k8s   containerd containerd      containerd      containerd
k8s   /usr/lib/cni/ptp containernetworking-plugins containernetworking-plugins cni-plugins
tools wget       wget            wget            wget
tools javac      default-jdk-headless java-latest-openjdk-devel jdk-openjdk
tools mvn        maven           maven           maven
tools chromium-headless-shell chromium-headless-shell chromium-headless chromium
tools certutil   libnss3-tools   nss-tools       nss
vm    qemu-system-x86_64 qemu-system-x86 qemu-system-x86-core qemu-system-x86
vm    debootstrap debootstrap    debootstrap     debootstrap
vm    /usr/share/keyrings/debian-archive-keyring.gpg debian-archive-keyring debian-keyring debian-archive-keyring
vm    mke2fs     e2fsprogs       e2fsprogs       e2fsprogs
arm64 qemu-system-aarch64 qemu-system-arm qemu-system-aarch64-core qemu-system-aarch64
arm64 mmdebstrap mmdebstrap      mmdebstrap      mmdebstrap
arm64 depmod     kmod            kmod            kmod
arm64 busybox    busybox-static  busybox         busybox
arm64 /usr/share/keyrings/debian-archive-keyring.gpg debian-archive-keyring debian-keyring debian-archive-keyring
lint  python3    python3         python3         python
lint  c++        g++             gcc-c++         gcc
lint  shellcheck shellcheck      ShellCheck      shellcheck
'

present() {
    case $1 in
    libc.a) [ -f "$(cc -print-file-name=libc.a 2>/dev/null)" ] ;;
    /*) [ -e "$1" ] ;;
    lib*) pkg-config --exists "$1" 2>/dev/null ;;
    # The tests run with the system's PATH, not the caller's.
    *) PATH=/usr/bin:/bin:/usr/sbin:/sbin:/usr/local/bin command -v "$1" >/dev/null ;;
    esac
}

apt='' dnf='' pacman=''
while read -r purpose sign for_apt for_dnf for_pacman; do
    case " $* " in
    *" $purpose "*) present "$sign" || apt="$apt $for_apt" dnf="$dnf $for_dnf" pacman="$pacman $for_pacman" ;;
    esac
done <<END
$needs
END

apt=$(echo "$apt" | tr , ' ') dnf=$(echo "$dnf" | tr , ' ') pacman=$(echo "$pacman" | tr , ' ')

# shellcheck disable=SC2086 # the lists are to be split
if [ -z "$apt" ]; then
    :
elif command -v apt-get >/dev/null; then
    as_root apt-get update -q
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends $apt
    # The tests start their own servers, so a newly installed one is not left listening.
    for pair in openssh-server:ssh.socket openssh-server:ssh postgresql:postgresql haproxy:haproxy nginx-light:nginx squid:squid etcd-server:etcd; do
        case "$apt " in *" ${pair%:*} "*) as_root systemctl disable --now "${pair#*:}" 2>/dev/null || true ;; esac
    done
elif command -v dnf >/dev/null; then
    as_root dnf install -y $dnf
elif command -v pacman >/dev/null; then
    as_root pacman -S --needed --noconfirm $pacman
else
    echo "install your system's equivalents of these Debian packages:$apt" >&2
    exit 1
fi

# These bring a toolchain of their own.
case $* in dist | "dist arm64") exit 0 ;; esac
wanted=$(sed -n 's/^rust-version = "1\.\([0-9]*\)"/\1/p' "$scripts/../Cargo.toml")
found=$(cargo --version 2>/dev/null | sed -n 's/^cargo 1\.\([0-9]*\).*/\1/p')
if [ -z "$found" ] && ! command -v rustup >/dev/null; then
    echo "installing Rust with rustup, into ~/.cargo and ~/.rustup" >&2
    curl --proto =https --tlsv1.2 -fsS https://sh.rustup.rs | sh -s -- -y --no-modify-path
elif [ "${found:-0}" -lt "$wanted" ]; then
    echo "fence needs Rust 1.$wanted or later: run \`rustup default stable && rustup update\`, or see https://rustup.rs" >&2
    exit 1
fi
