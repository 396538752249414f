//! The addresses by which a container reaches its engine's host.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Podman writes these into a container's hosts file.
const NAMES: [&str; 2] = ["host.containers.internal", "host.docker.internal"];

pub fn addresses() -> Vec<IpAddr> {
    let files = ["/proc/net/route", "/proc/net/ipv6_route", "/etc/hosts"];
    let [routes, routes_v6, hosts] = files.map(crate::sys::files::text);
    found_in(&routes, &routes_v6, &hosts)
}

fn found_in(routes: &str, routes_v6: &str, hosts: &str) -> Vec<IpAddr> {
    let gateways = routes.lines().filter_map(|line| {
        let number = u32::from_str_radix(line.split_whitespace().nth(2)?, 16).ok()?;
        Some(IpAddr::from(Ipv4Addr::from(number.to_ne_bytes())))
    });
    let gateways_v6 = routes_v6.lines().filter_map(|line| {
        let number = u128::from_str_radix(line.split_whitespace().nth(4)?, 16).ok()?;
        Some(IpAddr::from(Ipv6Addr::from(number)))
    });
    let named = hosts.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        let address = words.next()?.parse().ok()?;
        words.any(|name| NAMES.contains(&name)).then_some(address)
    });
    let all = gateways.chain(gateways_v6).chain(named);
    all.filter(|it| !it.is_unspecified()).collect()
}

#[test]
fn gateways_and_the_engines_names_are_found() {
    let gateway = u32::from_ne_bytes([172, 17, 0, 1]);
    let routes = format!(
        "Iface\tDestination\tGateway\neth0\t00000000\t{gateway:08X}\neth0\t000011AC\t00000000\n"
    );
    let zero = "0".repeat(32);
    let routes_v6 = format!("{zero} 00 {zero} 00 fd000000000000000000000000000001 00000400\n");
    let hosts = "10.0.2.100 own\n192.168.1.7\thost.containers.internal\n";
    let found = found_in(&routes, &routes_v6, hosts);
    assert_eq!(format!("{found:?}"), "[172.17.0.1, fd00::1, 192.168.1.7]");
}
