//! Where the sandbox's traffic meets the host: published ports, and the host's CA certificates.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;

use fence_config::failure::Failure;
use fence_config::spec::Publish;
use fence_core::policy::LOCALHOST;

const MAX_PUBLISHED: usize = 64;
const RETRIES: usize = 8;

/// Where systems keep their roots.
pub const ROOT_FILES: [&str; 6] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/var/lib/ca-certificates/ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

pub fn host_roots() -> Vec<u8> {
    let found = ROOT_FILES.iter().find_map(|path| std::fs::read(path).ok());
    found.unwrap_or_default()
}

/// `earlier` counts the ports that the run has published. The result has the host's port in place of 0.
pub fn listen(publish: Publish, earlier: usize) -> Result<(Publish, Vec<OwnedFd>), Failure> {
    if earlier >= MAX_PUBLISHED {
        return Err(Failure::config(format_args!(
            "a run publishes at most {MAX_PUBLISHED} ports"
        )));
    }
    // The port that the kernel chooses for IPv4 may be taken for IPv6.
    let retries = if publish.host_port == 0 { RETRIES } else { 0 };
    (0..retries).fold(bind(publish), |bound, _| bound.or_else(|_| bind(publish)))
}

fn bind(mut publish: Publish) -> Result<(Publish, Vec<OwnedFd>), Failure> {
    let mut listeners = Vec::new();
    for addr in publish.addr.map_or(LOCALHOST.into(), |addr| vec![addr]) {
        let at = SocketAddr::new(addr, publish.host_port);
        let bound = TcpListener::bind(at).and_then(|listener| {
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?.port(), listener))
        });
        match bound {
            Ok((port, listener)) => {
                publish.host_port = port;
                listeners.push(listener.into());
            }
            // The host has no IPv6. A clash there counts, since browsers try it first.
            Err(error)
                if publish.addr.is_none()
                    && addr.is_ipv6()
                    && error.kind() != ErrorKind::AddrInUse => {}
            Err(error) => return Err(cannot_listen(&publish, at, &error)),
        }
    }
    Ok((publish, listeners))
}

fn cannot_listen(publish: &Publish, at: SocketAddr, error: &io::Error) -> Failure {
    let fix = match error.kind() {
        ErrorKind::AddrNotAvailable => "name an address of this host".to_owned(),
        _ => format!(
            "choose another port of the host's, as in HOSTPORT:{0}, or write 0:{0} for any that is free",
            publish.port
        ),
    };
    Failure::other(format_args!(
        "--publish {publish}: cannot listen on {at}: {error}\n{fix}"
    ))
}
