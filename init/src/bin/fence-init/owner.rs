//! Finds the process that holds a socket.

use std::io::Read;
use std::net::IpAddr;
use std::str::FromStr;
use std::{fs, io};

use fence_init::nfnetlink;
use fence_protocol::process_lookup::{Flow, Process};
use socket2::Socket;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// In a reply: the netlink header, then `inet_diag_msg` up to `idiag_inode`.
const INODE_OFFSET: usize = 16 + 68;
/// Descriptors looked at for one socket. A process may open any number.
const MAX_DESCRIPTORS: usize = 100_000;

const NEARBY: u32 = 4;

pub struct Owners {
    diag: Socket,
    /// A process and a descriptor. One process tends to make many connections, with rising numbers.
    last: Option<(i32, u32)>,
}

impl Owners {
    pub fn new() -> io::Result<Self> {
        let diag = fence_init::sockets::netlink(libc::NETLINK_SOCK_DIAG)?;
        Ok(Self { diag, last: None })
    }

    pub fn find(&mut self, flow: Flow) -> Option<Process> {
        let link = format!("socket:[{}]", self.inode(flow)?);
        let is_it = |pid: i32, number: &u32| {
            let target = fs::read_link(format!("/proc/{pid}/fd/{number}"));
            target.is_ok_and(|target| target.as_os_str() == &*link)
        };
        let mut budget = MAX_DESCRIPTORS;
        let search = |pid: i32| {
            let all = numbered(&format!("/proc/{pid}/fd")).take(budget);
            let numbers: Vec<u32> = all.inspect(|_| budget -= 1).collect();
            Some((pid, numbers.into_iter().rfind(|number| is_it(pid, number))?))
        };
        let near_last = self.last.and_then(|(pid, last)| {
            Some((
                pid,
                (last..last + NEARBY).find(|number| is_it(pid, number))?,
            ))
        });
        let (pid, number) = near_last.or_else(|| {
            let last = self.last.map(|(pid, _)| pid);
            last.into_iter().chain(newest_first()).find_map(search)
        })?;
        self.last = Some((pid, number));
        process(pid)
    }

    /// An exact look-up. /proc/net/tcp would walk the whole host's table.
    fn inode(&mut self, flow: Flow) -> Option<u32> {
        // For UDP the kernel takes the two ends the other way round.
        let (protocol, ends) = match flow.udp {
            true => (libc::IPPROTO_UDP, [flow.remote, flow.local]),
            false => (libc::IPPROTO_TCP, [flow.local, flow.remote]),
        };
        let family = if flow.local.is_ipv4() {
            libc::AF_INET
        } else {
            libc::AF_INET6
        };
        let mut request = vec![family as u8, protocol as u8, 0, 0];
        request.extend(u32::MAX.to_ne_bytes());
        request.extend(ends.map(|end| end.port().to_be_bytes()).as_flattened());
        for end in ends {
            match end.ip() {
                IpAddr::V4(addr) => request.extend(addr.octets().into_iter().chain([0; 12])),
                IpAddr::V6(addr) => request.extend(addr.octets()),
            }
        }
        // Any interface, and no cookie.
        request.extend([0; 4].into_iter().chain([0xff; 8]));

        let request = nfnetlink::request(SOCK_DIAG_BY_FAMILY.into(), 0, &request);
        self.diag.send(&request).ok()?;
        let mut reply = [0; 1024];
        let length = self.diag.read(&mut reply).ok()?;
        let reply = Some(&reply[..length])
            .filter(|reply| reply.get(4..6) == Some(&SOCK_DIAG_BY_FAMILY.to_ne_bytes()))?;
        Some(u32::from_ne_bytes(
            *reply.get(INODE_OFFSET..)?.first_chunk()?,
        ))
    }
}

/// A child that inherited the socket is more likely to be using it than its parent.
fn newest_first() -> Vec<i32> {
    let mut pids: Vec<i32> = numbered("/proc").collect();
    pids.sort_unstable_by(|a, b| b.cmp(a));
    pids
}

/// The entries of a directory whose names are numbers.
fn numbered<T: FromStr>(directory: &str) -> impl Iterator<Item = T> + use<T> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn process(pid: i32) -> Option<Process> {
    let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(Process {
        pid,
        name: name.trim_ascii_end().to_vec(),
    })
}
