//! nftables sets, over a bare netlink socket.

use std::io::{self, Read};
use std::net::SocketAddrV4;
use std::os::fd::AsFd;
use std::time::Duration;

use fence_init::nfnetlink::{HEADERS, NETLINK_HEADER, Rejected, attributes, transact};
use fence_init::nftables::{self, ELEMENTS, Key};
use fence_protocol::handover::{SetEdit, SetElement};
use nix::unistd::Pid;
use socket2::Socket;

use crate::lab::inside_process;

const MAX_DUMP_PART: usize = 64 * 1024;

/// The sets of one network namespace, in the `inet` family.
pub struct Sets(Socket);

impl Sets {
    pub fn here() -> io::Result<Self> {
        fence_init::sockets::netfilter().map(Self)
    }

    pub fn of(process: Pid) -> io::Result<Self> {
        inside_process(process, Self::here)
    }

    /// Makes a hash set whose elements last for `timeout`, and its table.
    pub fn create(&self, table: &str, set: &str, key: Key, timeout: Duration) -> io::Result<()> {
        let (flags, timeout) = (libc::NFT_SET_TIMEOUT, timeout.as_millis() as u64);
        let messages = [
            nftables::table(libc::NFT_MSG_NEWTABLE, table, None),
            nftables::new_set(table, set, key, flags, Some(timeout)),
        ];
        self.commit(&nftables::batch(0, &messages))
    }

    /// Returns once the kernel has acknowledged it.
    pub fn commit(&self, batch: &[u8]) -> io::Result<()> {
        transact(self.0.as_fd(), batch).map_err(Rejected::error)
    }

    /// How many elements the kernel lists.
    pub fn count(&self, table: &str, set: &str) -> io::Result<u64> {
        self.0.send(&nftables::list_elements(table, set))?;
        let (mut count, mut buffer) = (0, vec![0; MAX_DUMP_PART]);
        loop {
            let length = (&self.0).read(&mut buffer)?;
            let mut rest = &buffer[..length];
            while let Some(header) = rest.first_chunk::<NETLINK_HEADER>() {
                let length = u32::from_ne_bytes([header[0], header[1], header[2], header[3]]);
                let body = rest.get(NETLINK_HEADER..length as usize);
                let body = body.ok_or(io::ErrorKind::InvalidData)?;
                if let libc::NLMSG_DONE | libc::NLMSG_ERROR =
                    u16::from_ne_bytes([header[4], header[5]]).into()
                {
                    return match body.first_chunk().map_or(0, |it| i32::from_ne_bytes(*it)) {
                        0 => Ok(count),
                        status => Err(io::Error::from_raw_os_error(-status)),
                    };
                }
                count += attributes(rest.get(HEADERS..length as usize).unwrap_or_default())
                    .filter(|(kind, _)| *kind == ELEMENTS)
                    .flat_map(|(_, elements)| attributes(elements))
                    .count() as u64;
                rest = &rest[length as usize..];
            }
        }
    }
}

/// The batch that adds one element.
pub fn addition(table: &str, set: &str, element: SocketAddrV4) -> io::Result<Vec<u8>> {
    let port = (u32::from(element.port()) << 16).to_be_bytes();
    let element = SetElement {
        key: [element.ip().octets(), port].concat(),
        timeout_ms: None,
    };
    let edit = SetEdit {
        set: 0,
        delete: false,
        elements: vec![element],
    };
    nftables::edit_sets(table, &[set.to_owned()], &[edit]).map_err(Rejected::error)
}
