//! `--publish [ADDR:][HOSTPORT:]PORT`: a port of the host's that leads into the sandbox.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;

use fence_core::ruleset::GATE_PORT;

use crate::problem::Problem;

const DNS_PORT: u16 = 53;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish {
    /// Without one, the loopback in both families.
    pub addr: Option<IpAddr>,
    /// 0 stands for any that is free.
    pub host_port: u16,
    pub port: u16,
}

impl Publish {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        if text.ends_with("/udp") {
            return Err(Problem::new("only TCP can be published", "drop /udp"));
        }
        let Some(publish) = Self::split(text.strip_suffix("/tcp").unwrap_or(text)) else {
            let fix = "write it as in 3000, 8080:3000 or 0.0.0.0:8080:3000";
            return Err(Problem::new("it is not [ADDR:][HOSTPORT:]PORT", fix));
        };
        if [GATE_PORT, DNS_PORT].contains(&publish.port) {
            return Err(Problem::new(
                "in the sandbox that port is fence's",
                "use another",
            ));
        }
        Ok(publish)
    }

    fn split(text: &str) -> Option<Self> {
        let number = |text: &str| text.parse().ok().map(NonZeroU16::get);
        let (addr, ports) = match text.strip_prefix('[') {
            Some(rest) => {
                let (addr, ports) = rest.split_once("]:")?;
                (Some(addr.parse().ok()?), ports)
            }
            None => match text.split_once(':') {
                Some(("localhost", ports)) => (None, ports),
                Some((addr, ports)) if addr.contains('.') => {
                    (Some(addr.parse::<Ipv4Addr>().ok()?.into()), ports)
                }
                _ => (None, text),
            },
        };
        let (host_port, port) = ports.split_once(':').unwrap_or((ports, ports));
        Some(Self {
            addr,
            host_port: host_port.parse().ok()?,
            port: number(port)?,
        })
    }

    /// What it takes on the host. Of two that would take the same, the later one wins.
    pub fn claim(&self) -> (Option<IpAddr>, u16, Option<u16>) {
        let any_port = (self.host_port == 0).then_some(self.port);
        (self.addr, self.host_port, any_port)
    }

    /// fence cannot know the protocol. This is the usual one, and a terminal makes a link of it.
    pub fn url(&self) -> String {
        match self.addr.filter(|addr| !addr.is_unspecified()) {
            Some(addr) => format!("http://{}", SocketAddr::new(addr, self.host_port)),
            None => format!("http://localhost:{}", self.host_port),
        }
    }

    pub fn warning(&self) -> Option<String> {
        (self.addr.is_some_and(|addr| !addr.is_loopback()))
            .then(|| format!("--publish {self} lets other machines connect to the sandbox"))
    }
}

impl fmt::Display for Publish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.addr {
            Some(addr) => write!(f, "{}:{}", SocketAddr::new(addr, self.host_port), self.port),
            None => write!(f, "localhost:{}:{}", self.host_port, self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read_and_the_rest_are_errors() {
        for (text, read) in [
            ("3000", "localhost:3000:3000"),
            ("8080:80/tcp", "localhost:8080:80"),
            ("0:80", "localhost:0:80"),
            ("localhost:80", "localhost:80:80"),
            ("0.0.0.0:3000", "0.0.0.0:3000:3000"),
            ("[::1]:8080:80", "[::1]:8080:80"),
        ] {
            assert_eq!(Publish::parse(text).unwrap().to_string(), read);
        }
        for text in [
            "",
            "0",
            "80:0",
            "53",
            "80:",
            ":80",
            "65536",
            "2:3:4",
            "a.test:80",
            "80/udp",
            "80-90",
        ] {
            assert!(Publish::parse(text).is_err(), "{text}");
        }
    }
}
