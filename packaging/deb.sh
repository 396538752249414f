#!/bin/sh
# deb.sh STAGE VERSION ARCHITECTURE DEPENDS DIRECTORY
# Makes a .deb in DIRECTORY of STAGE, which holds bin/fence and what stage.sh writes.
set -eu
umask 022
stage=$1 version=$2 architecture=$3 depends=$4 out=$5
top=$(dirname "$0")/..
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The commit decides these unless you do, so that its package is the same whoever builds it.
commit() { git -C "$top" log -1 --format="$1" 2>/dev/null; }
maintainer="${DEBFULLNAME:-$(commit %cn || id -un)} <${DEBEMAIL:-$(commit %ce || echo "$(id -un)@localhost")}>"
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(commit %ct || date +%s)}
export SOURCE_DATE_EPOCH

root=$work/root
share=$root/usr/share
doc=$share/doc/fence
mkdir -p "$root/DEBIAN"
cp -R "$stage" "$root/usr"
# Debian has these already, and its own place for zsh's completions.
rm -r "$doc/licenses"
mv "$share/zsh/site-functions" "$share/zsh/vendor-completions"
mkdir "$share/fence"
sed 's|@NAME@|fence|; s|@PATH@|/usr/bin/fence|' "$top/scripts/apparmor-profile" >"$share/fence/apparmor-profile"
cat >"$doc/changelog" <<END
fence ($version) unstable; urgency=medium

  * Built from fence's repository, whose log lists the changes.

 -- $maintainer  $(date -uR -d "@$SOURCE_DATE_EPOCH")
END
gzip -9n "$doc/changelog" "$doc/crates" "$share"/man/man1/*

# du would count directories, whose size depends on the file system.
size=$(find "$root/usr" -type f -exec cat {} + | wc -c)
install -m 755 "$top/packaging/deb/postinst" "$top/packaging/deb/postrm" "$root/DEBIAN"
install -m 644 "$top/packaging/deb/triggers" "$root/DEBIAN"
(cd "$root" && find usr -type f | LC_ALL=C sort | xargs md5sum >DEBIAN/md5sums)
cat - "$top/packaging/deb/control" >"$root/DEBIAN/control" <<END
Package: fence
Version: $version
Architecture: $architecture
Maintainer: $maintainer
Installed-Size: $((size / 1024))
Depends: $depends
END
# Debian before 12 cannot read zstd, which is Ubuntu's default.
dpkg-deb --root-owner-group -Zxz --build "$root" "$out/fence_${version}_$architecture.deb"
