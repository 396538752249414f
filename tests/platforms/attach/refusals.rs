//! Targets that fence will not take, and namespaces named by their file.

use super::{attach, fence};
use crate::harness::linked::UNPRIVILEGED;
use crate::harness::*;

variants!([docker_root, podman_user]: a_container_that_could_get_out_is_refused);
variants!([docker_root]: a_wrong_target_is_refused_by_name);
variants!([native_root, native_user]: attach_accepts_the_path_of_a_network_namespace);

#[track_caller]
fn refused(world: &World, words: &str, code: i32) -> String {
    let outcome = fence(world, &format!("attach {words} --allow a.test"));
    outcome.exits(code).stderr
}

fn a_container_that_could_get_out_is_refused(world: &World) {
    // As another user it holds none, but a set-uid program would.
    for capability in ["NET_ADMIN", "NET_RAW"] {
        let agent = world.idle_container(&format!("{UNPRIVILEGED} --cap-add {capability}"));
        let said = refused(world, &agent.name, 77);
        assert_has(&said, &format!("can gain {capability}, which"));
        assert_has(&said, "--allow-privileged");
        assert_eq!(agent.administer("nft list tables"), "");
    }

    let agent = world.linked_container(UNPRIVILEGED);
    let beside = world.idle_container(&format!(
        "--network container:{} --cap-add NET_ADMIN",
        agent.name
    ));
    assert_has(&refused(world, &agent.name, 77), &beside.name);
    let mut run = attach(world, &beside.name, "--allow a.test --allow-privileged");
    run.wait_for_stderr("warning: the policy may not hold");
    let mut shell = agent.shell();
    shell.fetches("https://a.test");
    shell.is_reset(STRANGER, ECHO);
    assert!(world.echo.visits().is_empty());
}

fn a_wrong_target_is_refused_by_name(world: &World) {
    let usual = world.idle_container("--network none");
    assert_has(&refused(world, &usual.name, 77), "NET_RAW");
    for flag in ["--inspect b.test", "--secret KEY@b.test"] {
        let said = refused(
            world,
            &format!("{} --allow-privileged {flag}", usual.name),
            78,
        );
        assert_has(&said, "cannot give a running container its CA certificate");
    }
    let planted = world.workspace.join("planted");
    std::os::unix::fs::symlink(world.outside("target"), &planted).unwrap();
    for (flag, said) in [
        ("--log planted", "is a link"),
        ("--proxy http://127.0.0.1:3128", "on a loopback"),
    ] {
        let words = format!("{} --allow-privileged {flag}", usual.name);
        assert_has(&refused(world, &words, 78), said);
    }
    let raised = world.idle_container("--network none --cap-drop ALL");
    // As `docker exec --privileged` leaves one. It ends with the container.
    let first = raised.process().0.to_string();
    let words = [
        "--pid",
        "--net",
        "-t",
        &first,
        "sh",
        "-c",
        "echo in; read -r _",
    ];
    let entered = world.spawn(world.command("nsenter").args(words));
    entered.stdout.take_until("in\n");
    assert_has(&refused(world, &raised.name, 77), "(sh) holds or can gain");
    docker(&["kill", &usual.name]);
    assert_has(&refused(world, &usual.name, 2), "is not running");
    let missing = format!("--backend docker {}", world.unique("missing"));
    for (words, code, said) in [
        (missing.as_str(), 2, "no container has"),
        ("../info", 2, "not a container's name"),
        ("--netns /no/such", 2, "No such file"),
        ("--netns /proc/self/ns/pid", 2, "not a network namespace"),
        // The lab's host.
        (
            "--netns /proc/self/ns/net --allow-privileged",
            77,
            "host's own",
        ),
    ] {
        assert_has(&refused(world, words, code), said);
    }
}

fn attach_accepts_the_path_of_a_network_namespace(world: &World) {
    need_root();
    ["setpriv", "unshare"].into_iter().for_each(need_program);
    let mut command = world.command("unshare");
    command.args(["--user", "--map-root-user", "--net", "sh"]);
    let mut shell = Shell::start(world, &mut command);
    let process = shell.fence.process();
    world.plug(process, 1);
    let target = format!("--netns /proc/{}/ns/net", process.0);
    assert_has(
        &refused(world, &target, 77),
        "(sh) holds or can gain NET_ADMIN",
    );

    shell
        .fence
        .send("exec setpriv --bounding-set -all --inh-caps -all sh\n");
    wait_until("the capabilities to go", || {
        process.read("status").contains("CapPrm:\t0000000000000000")
    });
    let run = attach(world, &target, "--allow a.test --allow udp://a.test:123");
    let datagrams = world.lab.udp(123).unwrap();
    assert_eq!(shell.ok("curl -sS a.test"), "hello from a.test");
    assert_eq!(shell.ok("clients/probe udp a.test 123"), "sent");
    assert_eq!(
        shell.ok(format!("clients/probe udp {STRANGER} 123")),
        "EPERM"
    );
    wait_until("the datagram", || datagrams.received().len() == 1);
    shell.fails(format!("curl -fsS {STRANGER}"));
    assert_eq!(world.addresses_dialled(), [SHARED]);

    shell.finish();
    assert_has(&run.wait().exits(0).stderr, "has gone");
}
