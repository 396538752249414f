//! The network's promises, with the distribution's kernel, resolver and Podman.

use std::fs;

use crate::harness::vm::{Change, as_root};
use crate::harness::*;
use crate::network::leaks::{every_probe_arrives_with_no_fence, no_known_way_leads_out};

vm_tests!([native_user]: a_first_run_loads_the_modules_that_it_needs, names_are_resolved_by_systemd_resolved);
vm_tests!([native_user, podman_user]: no_leak_probe_arrives);
vm_tests!([native_root]: without_fence_every_leak_probe_arrives);
vm_tests!([podman_user]: a_run_works_on_podman_5_with_pasta);

/// One allowed fetch and one refused, as the server saw them.
fn holds_its_policy(world: &World) {
    let mut shell = world.shell("--allow a.test");
    shell.fetches("https://a.test");
    shell.cannot_fetch(format!("--resolve b.test:443:{SHARED} https://b.test"));
    shell.finish();
    assert_eq!(world.hosts_served(), ["a.test"]);
}

fn a_first_run_loads_the_modules_that_it_needs(world: &World) {
    let loaded = || as_root("grep -o '^nf[a-z0-9_]*' /proc/modules || true");
    // An earlier test's namespaces hold them for a moment.
    wait_until("netfilter's modules to unload", || {
        as_root(
            "for module in $(grep -o '^[nx][ft][a-z0-9_]*' /proc/modules); do rmmod $module || true; done",
        );
        !loaded().contains("nf_")
    });
    holds_its_policy(world);
    assert_has(&loaded(), "nf_tables");
}

fn names_are_resolved_by_systemd_resolved(world: &World) {
    let resolv_conf = fs::read_to_string("/etc/resolv.conf").unwrap();
    assert_has(&resolv_conf, "nameserver 127.0.0.53");
    let mut shell = world.shell("--allow a.test --allow *.a.test");
    shell.fetches("https://a.test");
    assert_has(&as_root("resolvectl show-cache"), "a.test IN A");

    // Neither its stub nor its sockets answer for the sandbox.
    shell.fails("getent hosts b.test");
    shell.fails("resolvectl query b.test");
    shell.ok("dig +tries=1 @127.0.0.53 b.test; dig +tries=1 @127.0.0.54 b.test; true");
    assert!(!world.names_asked().contains(&"b.test".to_owned()));
    world.on_host("getent hosts b.test").exits(0);
    assert!(world.names_asked().contains(&"b.test".to_owned()));

    as_root("systemctl restart systemd-resolved");
    shell.fetches("https://later.a.test");
    shell.finish();
}

fn no_leak_probe_arrives(world: &World) {
    no_known_way_leads_out(world);
}

fn without_fence_every_leak_probe_arrives(world: &World) {
    every_probe_arrives_with_no_fence(world);
}

fn a_run_works_on_podman_5_with_pasta(world: &World) {
    let format = "{{.Version.Version}} {{.Host.RootlessNetworkCmd}} {{.Host.OCIRuntime.Name}} {{.Host.Security.Rootless}}";
    let info = world.engine(&["info", "--format", format]);
    assert!(
        info.starts_with("5.") && info.ends_with(" pasta crun true"),
        "{info}"
    );
    holds_its_policy(world);
    assert_eq!(world.engine(&["ps", "--all", "--quiet"]), "");
}

vm_tests!([native_user]: allow_and_deny_work_where_proc_hides_processes);

fn allow_and_deny_work_where_proc_hides_processes(world: &World) {
    let _hidden = Change::new(
        "mount -o remount,hidepid=invisible /proc",
        "mount -o remount,hidepid=off /proc",
    );
    world.on_host("test -e /proc/1").exits(1);
    let mut shell = world.shell("--allow a.test");
    shell.cannot_fetch("https://b.test/before");
    world.on_host("../fence allow b.test").exits(0);
    shell.fetches("https://b.test");
    world.on_host("../fence deny b.test").exits(0);
    shell.cannot_fetch("https://b.test/after");
    shell.fetches("https://a.test");
    shell.finish();
    assert_eq!(world.https.requests().len(), 2);
}
