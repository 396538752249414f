//! Reads the host's resolver files for netd, and notices when they change.

use std::net::IpAddr;

use fence_protocol::ResolverFiles;

use crate::sys::files;
use crate::sys::stamp::Stamp;

const FILES: [&str; 2] = ["/etc/resolv.conf", "/etc/hosts"];

pub struct ResolverWatch {
    stamps: [Stamp; 2],
    /// From `--dns`.
    servers: Vec<IpAddr>,
    /// Lines that come before those of /etc/hosts.
    extra_hosts: String,
}

impl ResolverWatch {
    pub fn start(servers: &[IpAddr], extra_hosts: String) -> (Self, ResolverFiles) {
        // Stamps first: a change between the two is then seen next time.
        let watch = Self {
            stamps: stamps(),
            servers: servers.to_vec(),
            extra_hosts,
        };
        let files = read(servers, &watch.extra_hosts);
        (watch, files)
    }

    pub fn changed(&mut self) -> Option<ResolverFiles> {
        let now = stamps();
        (std::mem::replace(&mut self.stamps, now) != now)
            .then(|| read(&self.servers, &self.extra_hosts))
    }
}

fn stamps() -> [Stamp; 2] {
    FILES.map(|path| Stamp::of(path.as_ref()))
}

/// A missing file is an empty one, as it is to libc.
fn read(servers: &[IpAddr], extra_hosts: &str) -> ResolverFiles {
    let [mut resolv_conf, hosts] = FILES.map(files::text);
    if !servers.is_empty() {
        let others =
            (resolv_conf.lines()).filter(|line| !line.trim_start().starts_with("nameserver"));
        let named = servers.iter().map(|addr| format!("nameserver {addr}\n"));
        resolv_conf = named
            .chain(others.map(|line| format!("{line}\n")))
            .collect();
    }
    let hosts = format!("{extra_hosts}{hosts}");
    ResolverFiles { resolv_conf, hosts }
}
