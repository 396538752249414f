//! The host's resolver configuration and hosts file.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::time::Duration;

use fence_core::name::Name;
use fence_core::policy::LOCALHOST;
use fence_protocol::ResolverFiles;

const DNS_PORT: u16 = 53;

pub struct Server {
    pub address: SocketAddr,
    /// For a link-local address. It stays a name, since a link that is made again has a new number.
    pub interface: Option<String>,
}

impl From<SocketAddr> for Server {
    fn from(address: SocketAddr) -> Self {
        let interface = None;
        Self { address, interface }
    }
}

impl Server {
    /// resolv-conf would skip a line whose interface has a `-`, a `.` or a `_`.
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split(['#', ';']).next()?.split_whitespace();
        words.next().filter(|word| *word == "nameserver")?;
        let word = words.next()?;
        let (addr, scope) = word.split_once('%').unwrap_or((word, ""));
        let addr: IpAddr = addr.parse().ok()?;
        let mut server = Self::from(SocketAddr::new(addr, DNS_PORT));
        match (addr, scope.parse()) {
            (IpAddr::V6(v6), Ok(index)) => {
                server.address = SocketAddrV6::new(v6, DNS_PORT, 0, index).into();
            }
            (IpAddr::V6(v6), _) if v6.is_unicast_link_local() => {
                server.interface = Some(scope.to_owned());
            }
            // As in libc, no other address has a scope.
            _ => {}
        }
        Some(server)
    }
}

pub struct Config {
    pub servers: Vec<Server>,
    pub search: Vec<Name>,
    pub hosts: HashMap<Name, Vec<IpAddr>>,
}

impl Config {
    pub fn new(files: &ResolverFiles) -> Self {
        let lines = files.resolv_conf.lines();
        let mut servers: Vec<_> = lines.filter_map(Server::parse).collect();
        if servers.is_empty() {
            // libc then asks the host's loopback, and so do we: never a public server.
            servers.extend(LOCALHOST.map(|addr| Server::from(SocketAddr::new(addr, DNS_PORT))));
        }
        Self {
            servers,
            search: search_list(files),
            hosts: hosts(&files.hosts),
        }
    }
}

/// libc skips the lines that it does not understand.
fn parse(files: &ResolverFiles) -> resolv_conf::Config {
    resolv_conf::Config::parse_with_errors(files.resolv_conf.as_bytes()).0
}

pub fn search_list(files: &ResolverFiles) -> Vec<Name> {
    parse(files)
        .get_last_search_or_domain()
        .filter_map(|suffix| Name::parse(suffix).ok())
        .collect()
}

/// The sandbox's /etc/resolv.conf: netd, with the host's way of completing short names.
/// With `ask_timeout`, resolvers wait that long for an answer, or as long as they can.
pub fn sandbox_resolv_conf(files: &ResolverFiles, ask_timeout: Option<Duration>) -> String {
    let mut text = format!(
        "nameserver 127.0.0.1\noptions edns0 ndots:{}\n",
        parse(files).ndots
    );
    if let Some(ask_timeout) = ask_timeout {
        // glibc waits at most 30 s a try, and musl 60 s in all.
        text += &format!(
            "options timeout:60 attempts:{}\n",
            (ask_timeout.as_secs() / 30 + 1).clamp(2, 5)
        );
    }
    let search: Vec<String> = search_list(files).into_iter().map(String::from).collect();
    if !search.is_empty() {
        text += &format!("search {}\n", search.join(" "));
    }
    text
}

fn hosts(file: &str) -> HashMap<Name, Vec<IpAddr>> {
    let mut hosts = HashMap::<_, Vec<_>>::new();
    for line in file.lines() {
        let mut words = line
            .split('#')
            .next()
            .unwrap_or_default()
            .split_whitespace();
        let Some(Ok(addr)) = words.next().map(str::parse::<IpAddr>) else {
            continue;
        };
        for name in words.filter_map(|word| Name::parse(word).ok()) {
            hosts.entry(name).or_default().push(addr);
        }
    }
    hosts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(resolv_conf: &str, hosts: &str) -> ResolverFiles {
        ResolverFiles {
            resolv_conf: resolv_conf.to_owned(),
            hosts: hosts.to_owned(),
        }
    }

    #[test]
    fn an_empty_configuration_asks_only_the_loopback() {
        let servers = Config::new(&files("", "")).servers;
        assert!(!servers.is_empty() && servers.iter().all(|it| it.address.ip().is_loopback()));
    }

    #[test]
    fn the_sandbox_completes_names_as_the_host_does() {
        let host = files(
            "nameserver 192.0.2.53\nbogus\nsearch Corp.test. .\noptions ndots:5 novel\n",
            "",
        );
        assert_eq!(
            sandbox_resolv_conf(&host, None),
            "nameserver 127.0.0.1\noptions edns0 ndots:5\nsearch corp.test\n"
        );
    }

    #[test]
    fn the_hosts_file_gives_every_alias_its_addresses() {
        let config = Config::new(&files(
            "",
            "192.0.2.1 a.test B.test # c.test\n#192.0.2.2 a.test\n2001:db8::1\ta.test",
        ));
        assert_eq!(config.hosts["a.test"].len(), 2);
        assert_eq!(config.hosts["b.test"].len(), 1);
        assert!(!config.hosts.contains_key("c.test"));
    }
}
