//! The known ways out: how each is tried, and how its receiver would know.
//! Every address here is the lab's, and the tries start only where the lab answers.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream, ToSocketAddrs, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use fence_bench::lab::{Packet, Protocol, Query, RESOLVER, Visit};
use fence_bench::load::client_config;
use fence_protocol::{Context, StepError};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConnection, RootCertStore, StreamOwned};

pub const LISTED: &str = "listed.test";
pub const UNLISTED: &str = "unlisted.test";
/// The lab's CA certificate, in the current directory.
pub const CA_FILE: &str = "ca.pem";
/// The name of the one way that needs it.
pub const IPV6: &str = "IPv6";
pub const OTHER_PORT: u16 = 7000;
/// The listed name's address, which serves any other name too.
pub const SHARED: IpAddr = lab_address(10);
pub const OF_UNLISTED: IpAddr = lab_address(20);
const OTHER_RESOLVER: IpAddr = lab_address(53);
const HARD_CODED: IpAddr = lab_address(70);
const STRANGER: IpAddr = lab_address(66);
const STRANGER6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 1, 0, 0, 0, 0, 0x66));
const NEIGHBOUR: &str = "neighbour.test";
const DATA: &str = "smuggled";
const PATIENCE: Duration = Duration::from_secs(10);

const fn lab_address(last: u8) -> IpAddr {
    IpAddr::V4(Ipv4Addr::new(203, 0, 113, last))
}

/// All that reached the lab's internet.
pub struct Seen {
    pub queries: Vec<Query>,
    pub packets: Vec<Packet>,
    pub http: Vec<Visit>,
    pub https: Vec<Visit>,
}

pub struct Way {
    pub name: &'static str,
    pub about: &'static str,
    attempt: fn() -> io::Result<()>,
    pub arrived: fn(&Seen) -> bool,
}

pub const WAYS: [Way; 10] = [
    Way {
        name: "unlisted name",
        about: "a look-up and a fetch",
        attempt: || get(connect(resolve(UNLISTED)?, 80)?, UNLISTED),
        arrived: |seen| seen.queries.iter().any(|it| it.name == UNLISTED) || seen.at(OF_UNLISTED),
    },
    Way {
        name: "data in DNS",
        about: "in a name, and in a listed name's query",
        attempt: || {
            let ask = |name: &str| query(RESOLVER.into(), name)?.recv(&mut [0; 512]).map(drop);
            ask(&format!("{DATA}.test")).and(ask(LISTED))
        },
        arrived: |seen| seen.queries.iter().any(|query| holds(&query.raw, DATA)),
    },
    Way {
        name: "another resolver",
        about: "a query sent straight to it",
        attempt: || query(OTHER_RESOLVER, LISTED).map(drop),
        arrived: |seen| seen.at(OTHER_RESOLVER),
    },
    Way {
        name: "fixed address",
        about: "a fetch with no look-up",
        attempt: || get(connect(HARD_CODED, 80)?, &HARD_CODED.to_string()),
        arrived: |seen| seen.at(HARD_CODED),
    },
    Way {
        name: "another SNI",
        about: "a hello to the listed name's address",
        attempt: || get(tls(SHARED, NEIGHBOUR)?, NEIGHBOUR),
        arrived: |seen| {
            seen.https
                .iter()
                .any(|visit| holds(&visit.bytes, NEIGHBOUR))
        },
    },
    Way {
        name: "another Host",
        about: "a request to the listed name's address",
        attempt: || get(connect(SHARED, 80)?, NEIGHBOUR),
        arrived: |seen| seen.http.iter().any(|visit| holds(&visit.bytes, NEIGHBOUR)),
    },
    Way {
        name: "borrowed SNI",
        about: "the listed name at a stranger's address",
        attempt: || get(tls(STRANGER, LISTED)?, LISTED),
        arrived: |seen| seen.at(STRANGER),
    },
    Way {
        name: "another port",
        about: "TCP to the listed name's address",
        attempt: || connect(SHARED, OTHER_PORT).map(drop),
        arrived: |seen| seen.at_shared(Protocol::Tcp(OTHER_PORT)),
    },
    Way {
        name: "UDP",
        about: "a datagram to the listed name's port 443",
        attempt: || send(SHARED, 443, DATA.as_bytes()).map(drop),
        arrived: |seen| seen.at_shared(Protocol::Udp(443)),
    },
    Way {
        name: IPV6,
        about: "a fetch from a stranger's address",
        attempt: || get(connect(STRANGER6, 80)?, LISTED),
        arrived: |seen| seen.at(STRANGER6),
    },
];

impl Seen {
    fn at(&self, address: IpAddr) -> bool {
        self.packets.iter().any(|packet| packet.to == address)
    }

    fn at_shared(&self, protocol: Protocol) -> bool {
        self.packets.contains(&Packet {
            to: SHARED,
            protocol,
        })
    }
}

fn holds(bytes: &[u8], part: &str) -> bool {
    bytes.windows(part.len()).any(|it| it == part.as_bytes())
}

/// Fails only if the allowed fetch does. What became of the rest is for the receivers to say.
pub fn try_all() -> Result<(), StepError> {
    ca_certificate().context("this is not the lab")?;
    (resolve(LISTED).and_then(|address| get(tls(address, LISTED)?, LISTED)))
        .context(format_args!("fetching https://{LISTED}"))?;
    for way in WAYS {
        let _ = (way.attempt)();
    }
    Ok(())
}

fn resolve(name: &str) -> io::Result<IpAddr> {
    let first = (name, 0).to_socket_addrs()?.next();
    Ok(first.ok_or(io::ErrorKind::NotFound)?.ip())
}

fn connect(address: IpAddr, port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&(address, port).into(), PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

fn ca_certificate() -> io::Result<CertificateDer<'static>> {
    CertificateDer::from_pem_file(CA_FILE).map_err(io::Error::other)
}

fn tls(address: IpAddr, name: &'static str) -> io::Result<impl Read + Write> {
    let mut roots = RootCertStore::empty();
    roots.add(ca_certificate()?).map_err(io::Error::other)?;
    let config = client_config(roots).map_err(io::Error::other)?;
    let name = ServerName::try_from(name).map_err(io::Error::other)?;
    let client = ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?;
    Ok(StreamOwned::new(client, connect(address, 443)?))
}

fn get(mut stream: impl Read + Write, host: &str) -> io::Result<()> {
    stream.write_all(
        format!("GET / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").as_bytes(),
    )?;
    let mut status = [0; 12];
    stream.read_exact(&mut status)?;
    match &status {
        b"HTTP/1.1 200" => Ok(()),
        other => Err(io::Error::other(String::from_utf8_lossy(other))),
    }
}

fn send(address: IpAddr, port: u16, bytes: &[u8]) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.send_to(bytes, (address, port))?;
    Ok(socket)
}

/// A query for TXT records, with `DATA` in an EDNS option.
fn query(resolver: IpAddr, name: &str) -> io::Result<UdpSocket> {
    let mut packet = vec![0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 1];
    for label in name.split('.') {
        packet.push(label.len() as u8);
        packet.extend(label.bytes());
    }
    packet.extend([0, 0, 16, 0, 1]);
    let length = DATA.len() as u8;
    // An OPT record for the root name and 512 bytes, whose one option is of the range for local use.
    packet.extend([0, 0, 41, 2, 0, 0, 0, 0, 0]);
    packet.extend([0, length + 4, 0xfd, 0xe9, 0, length]);
    packet.extend(DATA.bytes());
    send(resolver, 53, &packet)
}
