//! Ports that are forwarded through the loopback. `make test-vm` has those of Podman 5.

use std::io::Write;

use fence_bench::lab::{Server, Side};

use super::{attach, fence};
use crate::harness::*;

variants!([native_user]: a_namespace_is_refused_while_pasta_forwards_its_ports);
variants!([docker_root, podman_user]: a_sidecar_warns_of_forwards_only_under_rootless_podman);

const HOSTS_OWN: u16 = 9099;

/// A shell with no capabilities in a new namespace, and the words that name that to fence.
fn behind_pasta<'a>(world: &'a World, options: &str) -> (Shell<'a>, String) {
    let mut command = world.command("pasta");
    command
        .args(["--quiet", "--config-net"])
        .args(options.split_whitespace());
    command.args("-- setpriv --bounding-set -all --inh-caps -all sh".split(' '));
    let mut shell = Shell::start(world, &mut command);
    shell.ok("true");
    let inside = shell.fence.process().children()[0];
    (shell, format!("--netns /proc/{}/ns/net", inside.0))
}

fn a_namespace_is_refused_while_pasta_forwards_its_ports(world: &World) {
    need_program("pasta");
    // Some machines keep the device for root. This one is in the lab's mounts alone.
    world.as_root("mount -t tmpfs none /dev/net && mknod -m 666 /dev/net/tun c 10 200");
    let listener = world.lab.listen(Side::Host, HOSTS_OWN).unwrap();
    let hosts_own = Server::start(listener, |peer| writeln!(peer, "{BANNER}")).unwrap();
    for (options, said) in [
        ("", "to the host's (-T auto)"),
        ("-t none -u none -T 9099 -U none", "to the host's (-T 9099)"),
        (
            "-t 8081:80 -u none -T none -U none",
            "to its loopback (-t 8081:80)",
        ),
    ] {
        let (shell, target) = behind_pasta(world, options);
        let refused = fence(world, &format!("attach {target} --allow a.test"));
        assert_has(&refused.exits(77).stderr, said);
        shell.finish();
    }

    let (mut shell, target) = behind_pasta(world, "-t 8081:80 -u none -T none -U none");
    let _run = attach(world, &target, "--allow a.test --publish 80");
    assert_eq!(shell.ok("curl -sS a.test"), "hello from a.test");
    shell.fails(format!("curl -fsS {STRANGER}"));
    // pasta leads the gateway's address to the host's loopback, over the link.
    for host in ["127.0.0.1", "192.0.2.1"] {
        assert_ne!(
            shell.ok(format!("clients/probe tcp {host} {HOSTS_OWN}")),
            BANNER
        );
    }
    assert_eq!(world.addresses_dialled(), [SHARED]);
    assert!(hosts_own.visits().is_empty());
    shell.finish();

    let (mut shell, target) = behind_pasta(world, "-t none -u none -T 9099 -U none");
    let mut run = attach(world, &target, "--allow a.test --allow-privileged");
    run.wait_for_stderr("warning: the policy may not hold");
    assert_eq!(
        shell.ok(format!("clients/probe tcp 127.0.0.1 {HOSTS_OWN}")),
        BANNER
    );
    assert_eq!(hosts_own.visits().len(), 1);
    shell.finish();
}

fn a_sidecar_warns_of_forwards_only_under_rootless_podman(world: &World) {
    let flags = format!(
        "--network none --stop-signal KILL --cap-add NET_ADMIN --cap-add NET_RAW -v {}:/fence:ro",
        world.binary().display()
    );
    let sidecar = world.container(&flags, &["/fence", "sidecar", "--allow", "a.test"]);
    let said = wait_for("the sidecar to be ready", || {
        assert_eq!(sidecar.inspect(".State.Running"), "true");
        Some(sidecar.logs().1).filter(|said| said.contains("is ready"))
    });
    let warns = said.contains("rootless Podman forwards ports");
    assert_eq!(warns, world.variant.backend == Backend::Podman, "{said}");
}
