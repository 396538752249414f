//! Finding an engine, what it may not add, and what is left in it afterwards.

use std::process::Command;

use nix::sys::signal::Signal;

use crate::harness::process::Process;
use crate::harness::project::Project;
use crate::harness::registry::digest;
use crate::harness::*;

variants!([docker_user]: docker_is_found_through_its_contexts, no_engine_exits_125_and_explains_docker_and_podman);
variants!([podman_user]:
    auto_finds_podman_and_its_service_ends_with_fence,
    podman_is_found_at_a_running_socket,
    podman_defaults_pass_nothing_from_the_host,
);
variants!([docker_user, podman_user]:
    the_next_run_sweeps_dead_containers_and_spares_the_rest,
    a_comma_in_a_path_is_not_a_mount_option,
);

/// `fence run` with no `--backend`, and no Docker to be found.
fn auto(world: &World, program: &str) -> Command {
    let mut fence = world.command(world.binary());
    let image = Image::Busybox.on(world.variant.backend);
    let absent = format!("unix://{}", world.outside("absent.sock").display());
    fence.args(["run", "--net", "none", "--image", image, "--", program]);
    fence.env("DOCKER_HOST", absent);
    fence
}

fn docker_is_found_through_its_contexts(world: &World) {
    world.use_image(Image::Busybox);
    let real = std::env::var("DOCKER_HOST").unwrap_or("unix:///var/run/docker.sock".into());
    let dead = format!("unix://{}", world.outside("dead.sock").display());
    let config = world.home.join(".docker");
    for (name, host) in [("real", &*real), ("dead", &dead), ("far", "ssh://a.test")] {
        let meta = format!("contexts/meta/{}/meta.json", &digest(name.as_bytes())[7..]);
        let json = serde_json::json!({"Name": name, "Endpoints": {"docker": {"Host": host}}});
        world.write(config.join(meta), json.to_string());
    }
    world.write(config.join("config.json"), r#"{"currentContext": "dead"}"#);
    let run = |context: &str| {
        let mut fence = world.fence("--net none", &["true"]);
        fence
            .env_remove("DOCKER_HOST")
            .env("DOCKER_CONTEXT", context);
        world.spawn(&mut fence).wait()
    };
    assert_has(&run("").exits(125).stderr, "dead.sock");
    assert_has(&run("typo").exits(125).stderr, "docker context ls");
    assert_has(&run("far").exits(77).stderr, "remote engine");
    run("real").exits(0);
}

fn no_engine_exits_125_and_explains_docker_and_podman(world: &World) {
    let mut fence = auto(world, "true");
    fence
        .env("PATH", "/absent")
        .env("XDG_RUNTIME_DIR", &world.home);
    let run = world.spawn(&mut fence).wait().exits(125);
    assert_has(&run.stderr, "absent.sock");
    assert_has(&run.stderr, "Podman is not installed");
}

fn auto_finds_podman_and_its_service_ends_with_fence(world: &World) {
    for killed in [false, true] {
        let shell = Shell::start(world, &mut auto(world, "sh"));
        let is_service = |child: &Process| child.read("cmdline").contains("system\0service");
        let mut service = shell.fence.process().children();
        service.retain(is_service);
        service.extend(service[0].children().into_iter().filter(is_service));
        if killed {
            shell.fence.process().signal(Signal::SIGKILL);
        } else {
            assert_has(&shell.finish().stderr, "podman backend");
        }
        wait_until("the service to end", || {
            service.iter().all(|process| process.has_ended())
        });
    }
}

fn podman_is_found_at_a_running_socket(world: &World) {
    let socket = world.outside("podman.sock");
    let address = format!("unix://{}", socket.display());
    let mut service = world.command("podman");
    let service = world.spawn(service.args(["system", "service", "--time=60", &address]));
    wait_until("the socket", || socket.exists());
    for variable in ["CONTAINER_HOST", "DOCKER_HOST"] {
        let mut fence = auto(world, "whoami");
        fence.env(variable, &address).env("PATH", "/absent");
        let run = world.spawn(&mut fence).wait().exits(0);
        assert_has(&run.stderr, "podman backend");
        assert_eq!(run.text(), "agent");
    }
    service.process().signal(Signal::SIGTERM);
    service.wait();
}

fn podman_defaults_pass_nothing_from_the_host(world: &World) {
    world.use_image(Image::Busybox);
    let key = world.write(world.outside("secrets/key"), "of-the-host");
    let (file, dir) = (key.display(), key.parent().unwrap().display());
    let conf = format!("{dir}:/run/secrets\n{file}:/etc/key\n");
    world.write(world.home.join(".config/containers/mounts.conf"), conf);
    let script = "cat /run/secrets/key /etc/key /etc/hosts /etc/passwd /etc/group; env";
    let proxy = ("https_proxy", "http://proxy.test:3128");
    let caller = world.on_host("id -un").text();

    let mut plain = world.command("podman");
    plain.args(["run", "--rm", "--network=none", "--userns=keep-id"]);
    plain.args([Image::Busybox.on(Backend::Podman), "sh", "-c", script]);
    let plain = world.spawn(plain.envs([proxy])).wait().exits(0).text();
    let mut fence = world.fence("--net none", &["sh", "-c", script]);
    let fenced = world.spawn(fence.envs([proxy])).wait().exits(0).text();
    for added in ["of-the-host", "proxy.test", &caller] {
        assert_has(&plain, added);
        assert_lacks(&fenced, added);
    }
}

fn the_next_run_sweeps_dead_containers_and_spares_the_rest(world: &World) {
    let project = Project::new(world, Image::Busybox);
    world.use_image(Image::Busybox);
    let exists = |name: &str| {
        let filter = format!("name=^{name}$");
        !world.engine(&["ps", "-aq", "--filter", &filter]).is_empty()
    };
    world.write("keep.yaml", "container:\n  keep: true\n");
    let script = "echo once >>runs; echo inside >/tmp/left";
    let kept = world.run("--net none --trust -c keep.yaml", &["sh", "-c", script]);
    let kept = kept.exits(0).stderr;
    let kept = kept.split("kept the container ").nth(1).unwrap();
    let kept = kept.split(':').next().unwrap();
    let engine = world.variant.backend.name();
    let left = world.on_host(&format!("{engine} export {kept} | tar -xO tmp/left"));
    assert_eq!(left.text(), "inside");
    world.on_host(&format!("{engine} start {kept} && {engine} wait {kept}"));
    assert_eq!(world.on_host("cat runs").text(), "once");

    let mut live = world.shell("--net none --label team=blue");
    let label = |container: &str, name: &str| {
        let format = format!("{{{{index .Config.Labels \"{name}\"}}}}");
        world.engine(&["inspect", "--format", &format, container])
    };
    assert_eq!(label(&live.container(), "team"), "blue");
    // As a fence leaves one that is killed between making a container and starting it.
    let leave = |state: &str| {
        let run = format!("{kept}-{state}");
        let words = format!(
            "create --name fence-{run} -l fence.run={run} -l fence.state={state} -l fence.keep=false {} true",
            Image::Busybox.tag()
        );
        world.engine(&words.split(' ').collect::<Vec<_>>());
        format!("fence-{run}")
    };
    let (dead, anothers) = (leave(&label(kept, "fence.state")), leave("another"));
    world.run("--net none", &["true"]).exits(0);
    let remaining = [&dead, &anothers, kept].map(exists);
    world.engine(&["rm", &anothers]);
    assert_eq!(remaining, [false, true, true]);

    project.clean(&[]).exits(0);
    assert!(!exists(kept));
    live.ok("true");
    live.finish();
}

fn a_comma_in_a_path_is_not_a_mount_option(world: &World) {
    world.use_image(Image::Busybox);
    world.write(world.outside("a/file"), "wrong");
    world.write(world.outside("a,ro/file"), "right");
    let run = world.run(
        "--net none -w ../a,ro",
        &["sh", "-ec", "cat file; touch made"],
    );
    assert_eq!(run.exits(0).text(), "right");
}
