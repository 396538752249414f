//! A small internet with no route out.
//!
//! ```text
//!  host (network and mount namespaces)     internet (network namespace)
//!  HOST4, HOST6  ------------- veth ------ every address of the RANGES
//!  commands, own resolv.conf and hosts     servers, the resolver
//! ```
//!
//! The namespaces are held as descriptors, so a lab has no process of its own and vanishes with
//! its owner. Servers are threads of the calling process, whose sockets were made inside.

mod dns;
mod http;
mod namespaces;
mod packets;
mod pump;
mod tcp;
mod tls;
mod wiring;

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr as UnixAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use nix::sched::{CloneFlags, unshare};
use nix::unistd::Pid;
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

pub use dns::{Answer, Data, Query, Record, Resolver};
pub use http::{Request, Response, greet};
pub use namespaces::{Side, User};
pub use packets::{Datagrams, Packet, Protocol, Tap};
pub use tcp::{Peer, Server, Visit};
pub use tls::{Ca, Handshake};

use namespaces::Namespaces;
pub(crate) use namespaces::inside_process;
pub(crate) use tls::provider;

pub const HOST4: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
pub const HOST6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2);
pub const RESOLVER: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 53);

/// The internet answers at every address of these. The last is private; the rest are reserved for
/// documentation, which fence counts as public.
pub const RANGES: [(IpAddr, u8); 4] = [
    (IpAddr::V4(Ipv4Addr::new(198, 51, 100, 0)), 24),
    (IpAddr::V4(Ipv4Addr::new(203, 0, 113, 0)), 24),
    (
        IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 1, 0, 0, 0, 0, 0)),
        48,
    ),
    (IpAddr::V4(Ipv4Addr::new(10, 20, 0, 0)), 16),
];

const BACKLOG: i32 = 4096;

/// Whether the host has an IPv6 address and route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stack {
    Dual,
    Ipv4Only,
}

impl Stack {
    /// `Dual`, unless the kernel has no IPv6, as under `ipv6.disable=1`.
    pub fn of_kernel() -> Self {
        match Socket::new(Domain::IPV6, Type::DGRAM, None) {
            Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => Self::Ipv4Only,
            _ => Self::Dual,
        }
    }
}

pub struct Lab {
    namespaces: Arc<Namespaces>,
    resolver: Resolver,
    ca: Arc<Ca>,
    /// The files that are bound over the host's /etc.
    etc: TempDir,
}

impl Lab {
    pub fn new(stack: Stack) -> io::Result<Self> {
        Self::build(stack, Namespaces::new)
    }

    /// A lab whose host is the caller's own network and mounts, for root on a machine that has no
    /// other link. Its /etc stays as it is, so `set_resolv_conf` and `set_hosts` do not reach it.
    pub fn on_this_machine(stack: Stack) -> io::Result<Self> {
        Self::build(stack, |_| Namespaces::on_this_machine())
    }

    fn build(stack: Stack, make: fn(&Path) -> io::Result<Namespaces>) -> io::Result<Self> {
        let etc = tempfile::Builder::new().prefix("fence-lab-").tempdir()?;
        write_etc(etc.path())?;
        let namespaces = Arc::new(make(etc.path())?);
        wiring::connect(&namespaces, stack)?;

        let address = SocketAddr::from((RESOLVER, 53));
        let (udp, tcp) = namespaces.inside(Side::Internet, || {
            Ok((UdpSocket::bind(address)?, TcpListener::bind(address)?))
        })?;
        Ok(Self {
            namespaces,
            resolver: Resolver::start(udp, tcp)?,
            ca: Arc::new(Ca::new()?),
            etc,
        })
    }

    pub fn resolver(&self) -> &Resolver {
        &self.resolver
    }

    pub fn ca(&self) -> &Arc<Ca> {
        &self.ca
    }

    /// Rewrites the host's /etc/resolv.conf in place.
    pub fn set_resolv_conf(&self, text: &str) -> io::Result<()> {
        fs::write(self.etc.path().join("resolv.conf"), text)
    }

    /// Rewrites the host's /etc/hosts in place.
    pub fn set_hosts(&self, text: &str) -> io::Result<()> {
        fs::write(self.etc.path().join("hosts"), text)
    }

    /// Shows the directory `source` at `target`, on the lab's host alone.
    pub fn bind_mount(&self, source: &Path, target: &Path) -> io::Result<()> {
        self.namespaces.bind_mount(source, target)
    }

    /// A command that runs on the lab's host as the calling user.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.namespaces.command(program.as_ref(), None)
    }

    /// A command that runs on the lab's host as someone else. Only root can spawn it.
    pub fn command_as(&self, user: &User, program: impl AsRef<OsStr>) -> Command {
        self.namespaces
            .command(program.as_ref(), Some(user.clone()))
    }

    /// Like `command`, but able to change the host's network without being root.
    pub(crate) fn admin_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command(program);
        // SAFETY: the function only makes system calls.
        unsafe { command.pre_exec(namespaces::keep_net_admin) };
        command
    }

    /// Like `command`, but in an empty network of its own, for `route`.
    pub(crate) fn guest_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command(program);
        // SAFETY: the closure only makes a system call.
        unsafe { command.pre_exec(|| Ok(unshare(CloneFlags::CLONE_NEWNET)?)) };
        command
    }

    /// Links the lab's one guest to the host, whose kernel then forwards for it.
    pub(crate) fn route(&self, guest: Pid) -> io::Result<()> {
        wiring::route(&self.namespaces, guest)
    }

    /// Runs `work` in one side's network. It must be brief, and start no thread or process.
    pub fn within<T>(&self, side: Side, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.namespaces.inside(side, work)
    }

    /// Listens on every address of one side, in both families.
    pub fn listen(&self, side: Side, port: u16) -> io::Result<TcpListener> {
        let socket = self.bind(side, Type::STREAM, port)?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    }

    /// Listens on a path or an abstract name of the host.
    pub fn listen_unix(&self, address: &UnixAddr) -> io::Result<UnixListener> {
        self.namespaces
            .inside(Side::Host, || UnixListener::bind_addr(address))
    }

    /// Serves each connection to a port of the internet with `script`.
    pub fn tcp<F>(&self, port: u16, script: F) -> io::Result<Server>
    where
        F: Fn(&mut Peer) -> io::Result<()> + Send + Sync + 'static,
    {
        Server::start(self.listen(Side::Internet, port)?, script)
    }

    pub fn http<F>(&self, port: u16, site: F) -> io::Result<Server>
    where
        F: Fn(&Request) -> Response + Send + Sync + 'static,
    {
        self.tcp(port, move |peer| http::serve(peer.notes(), peer, &site))
    }

    /// Serves HTTP over TLS, with a certificate for whichever name is asked for.
    pub fn https<F>(&self, port: u16, handshake: Handshake, site: F) -> io::Result<Server>
    where
        F: Fn(&Request) -> Response + Send + Sync + 'static,
    {
        let config = self.ca.server_config(handshake)?;
        self.tcp(port, move |peer| tls::serve(config.clone(), peer, &site))
    }

    /// Records the datagrams sent to a port of the internet.
    pub fn udp(&self, port: u16) -> io::Result<Datagrams> {
        Datagrams::start(self.bind(Side::Internet, Type::DGRAM, port)?.into())
    }

    /// Records, from now on, where the host sends packets, whether or not a server listens there.
    pub fn tap(&self) -> io::Result<Tap> {
        Tap::start(self.namespaces.inside(Side::Internet, Tap::socket)?)
    }

    fn bind(&self, side: Side, kind: Type, port: u16) -> io::Result<Socket> {
        let any = match Stack::of_kernel() {
            Stack::Dual => SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)),
            Stack::Ipv4Only => SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)),
        };
        self.namespaces.inside(side, || {
            let socket = Socket::new(Domain::for_address(any), kind, None)?;
            if any.is_ipv6() {
                socket.set_only_v6(false)?;
            }
            socket.set_reuse_address(true)?;
            socket.bind(&any.into())?;
            Ok(socket)
        })
    }
}

fn write_etc(directory: &Path) -> io::Result<()> {
    // Other name services, such as systemd-resolved's, would carry look-ups out of the lab.
    let nsswitch = "passwd: files\ngroup: files\nhosts: files dns\n";
    for (name, text) in [
        ("resolv.conf", format!("nameserver {RESOLVER}\n").as_str()),
        ("hosts", "127.0.0.1 localhost\n::1 localhost\n"),
        ("nsswitch.conf", nsswitch),
    ] {
        let path = directory.join(name);
        fs::write(&path, text)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644))?;
    }
    Ok(())
}

/// Locks a record. A script that panicked must not hide what the others saw.
fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
