//! The licences of what the image carries.

use std::fs;
use std::path::{Path, PathBuf};

use super::COPYRIGHT;

const NOTICE: &str = "\
This image holds fence, and copies of these parts of the system that it was made on:

  glibc, with its loader    LGPL-2.1-or-later
  libgcc_s                  GPL-3.0-or-later WITH GCC-exception-3.1
  libnftnl                  GPL-2.0-or-later, unless it is inside fence, as in a portable build
  libmnl                    LGPL-2.1-or-later, likewise
  certificate authorities   MPL-2.0, for Mozilla's list

That system is named in /etc/os-release. Its notices for them, where it had any, are under
/usr/share/doc, /usr/share/licenses and /usr/share/common-licenses. Whoever distributes this image
must meet those licences, which includes offering the source of the libraries and of fence.
";

/// As Debian, Fedora and Arch name them.
const PACKAGES: [&str; 9] = [
    "ca-certificates",
    "glibc",
    "libc6",
    "libgcc",
    "libgcc-s1",
    "libmnl",
    "libmnl0",
    "libnftnl",
    "libnftnl11",
];

/// Debian's notices point to these in place of the full texts.
const COMMON: [&str; 5] = ["Apache-2.0", "GPL-2", "GPL-3", "LGPL-2.1", "MPL-2.0"];

pub fn all() -> Vec<(PathBuf, Vec<u8>)> {
    let share = Path::new("/usr/share");
    let mut paths = vec![PathBuf::from("/etc/os-release")];
    paths.extend(COMMON.map(|name| share.join("common-licenses").join(name)));
    for package in PACKAGES {
        paths.push(share.join("doc").join(package).join("copyright"));
        let entries = fs::read_dir(share.join("licenses").join(package));
        paths.extend(entries.into_iter().flatten().flatten().map(|it| it.path()));
    }
    let copied = (paths.into_iter()).filter_map(|path| Some((path.clone(), fs::read(path).ok()?)));
    let own = [
        (COPYRIGHT, include_str!("../../../../LICENSE")),
        ("/usr/share/doc/fence/NOTICE", NOTICE),
    ];
    (copied.chain(own.map(|(path, text)| (path.into(), text.into())))).collect()
}
