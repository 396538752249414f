//! The host's resolver and link, as a VPN leaves them.

use fence_bench::lab::{RESOLVER, Stack};

use crate::harness::*;

variants!([native_user]:
    resolver_changes_on_the_host_are_followed_with_no_public_fallback,
    the_dns_flag_replaces_the_hosts_resolver,
    fetches_survive_a_dead_address_or_a_missing_ip_family,
);
variants!([native_root]: a_stub_resolver_on_the_hosts_loopback_is_used, large_transfers_survive_a_small_mtu_without_icmp);

/// An address of the lab's at which no resolver listens.
const DEAD: &str = "nameserver 198.51.100.54\n";

fn resolver_changes_on_the_host_are_followed_with_no_public_fallback(world: &World) {
    world.lab.set_resolv_conf(DEAD).unwrap();
    let tap = world.lab.tap().unwrap();
    let mut shell = world.shell("--allow a.test --allow files.test");
    assert_has(&shell.dig("a.test"), "SERVFAIL");
    let asked = tap.destinations().unwrap();
    assert!(!asked.is_empty() && asked.iter().all(|it| it.to == ip("198.51.100.54")));

    world
        .lab
        .set_resolv_conf(&format!("nameserver {RESOLVER}\n"))
        .unwrap();
    world
        .lab
        .set_hosts(&format!("{STRANGER} files.test\n"))
        .unwrap();
    wait_until("the new files", || {
        shell.dig("+short files.test") == STRANGER.to_string()
    });
    shell.fetches("https://a.test");
    shell.fetches("https://files.test");
    shell.finish();
}

fn a_stub_resolver_on_the_hosts_loopback_is_used(world: &World) {
    let stub = format!(
        "from socket import *
near, far = socket(type=SOCK_DGRAM), socket(type=SOCK_DGRAM)
near.bind(('127.0.0.53', 53))
print('ready', flush=True)
while True:
    query, client = near.recvfrom(999)
    far.sendto(query, ('{RESOLVER}', 53))
    near.sendto(far.recv(999), client)"
    );
    let stub = world.spawn(world.command("python3").args(["-c", &stub]));
    stub.stdout.take_until("ready");
    world
        .lab
        .set_resolv_conf("nameserver 127.0.0.53\n")
        .unwrap();
    let mut shell = world.shell("--allow a.test");
    shell.fetches("https://a.test");
    shell.finish();
}

fn the_dns_flag_replaces_the_hosts_resolver(world: &World) {
    world
        .lab
        .set_resolv_conf(&format!("{DEAD}search a.test\n"))
        .unwrap();
    let tap = world.lab.tap().unwrap();
    let mut shell = world.shell(&format!("--allow a.test --dns {RESOLVER}"));
    shell.fetches("http://a.test");
    assert_has(&shell.ok("cat /etc/resolv.conf"), "search a.test");
    shell.finish();
    let reached = tap.destinations().unwrap();
    assert!(
        reached
            .iter()
            .all(|it| it.to == RESOLVER || it.to == SHARED)
    );
    let bad = world
        .run("--allow a.test --dns dns.test", &["true"])
        .exits(2);
    assert_has(&bad.stderr, "not a resolver's address");
}

fn fetches_survive_a_dead_address_or_a_missing_ip_family(world: &World) {
    let world = &World::new(world.variant, Stack::Ipv4Only);
    // On the host's link, where nothing answers for it.
    let silent = ip("192.0.2.77");
    world
        .lab
        .resolver()
        .point("dual.a.test", &[SHARED6, SHARED]);
    world.lab.resolver().point("dead.a.test", &[silent, SHARED]);
    let mut shell = world.shell("--allow a.test");
    assert_eq!(shell.dig("+short AAAA dual.a.test"), "");
    shell.fetches("https://dual.a.test");
    assert_has(&shell.dig("+short dead.a.test"), "192.0.2.77");
    shell.fetches(format!(
        "--resolve dead.a.test:443:{silent} https://dead.a.test"
    ));
    shell.finish();
    assert_eq!(world.addresses_dialled(), [SHARED]);
}

fn large_transfers_survive_a_small_mtu_without_icmp(world: &World) {
    need_program("ip");
    let narrow = "ip link set uplink mtu 1280 && nft 'add table ip t; \
                  add chain ip t c { type filter hook input priority 0; }; add rule ip t c ip protocol icmp drop'";
    world.on_host(narrow).exits(0);
    world.write("sent", noise(20_000_000));
    let mut shell = world.shell("--allow a.test");
    shell.ok("fetch --data-binary @sent --output back https://a.test && cmp sent back");
    shell.finish();
}
