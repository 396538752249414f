//! What `fence clean` finds in an engine.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use crate::harness::linked::UNPRIVILEGED;
use crate::harness::project::Project;
use crate::harness::*;

variants!([docker_user, podman_user]: clean_all_removes_an_imported_image_and_keeps_another_users);
// On Docker, other tests are using that image.
variants!([podman_user]: clean_all_removes_netds_image);
variants!([docker_root]: a_podman_only_container_state_does_not_break_the_listing);

pub fn clean_all_removes_netds_image(world: &World) {
    world.use_image(Image::Busybox);
    let script = "FENCE_NETD=sidecar FENCE_SIDECAR_NETWORK=none $RUN --net none -- true";
    let run = world.on_host(script);
    let said = world.on_host("../fence clean --all").exits(0).text();
    run.exits(0);
    assert_has(&said, "removed podman image localhost/fence-netd:");
}

/// With the label of netd's image, and with the two that fence 0.1.0 gave it.
fn clean_all_removes_an_imported_image_and_keeps_another_users(world: &World) {
    let project = Project::new(world, Image::Busybox);
    project.script("true", "");
    let built = project.fence("build --trust").exits(0).text();
    let state = world.engine(&[
        "inspect",
        "--format={{index .Config.Labels \"fence.state\"}}",
        &built,
    ]);
    let import = |label: String| {
        let name = format!("localhost/{}:1", world.unique("netd"));
        let engine = world.variant.backend.name();
        let script = format!("tar -c ca.pem | {engine} import --change 'LABEL {label}' - {name}");
        world.on_host(&script).exits(0);
        name
    };
    let images = [
        import(format!("fence.state={state}")),
        import(format!("fence.state={state} fence.built=1")),
        import(format!("fence.state={state}0")),
    ];
    let said = project.clean(&["--all"]).exits(0).text();
    let listed = world.engine(&["images", "--format={{.Repository}}:{{.Tag}}"]);
    world.engine(&["rmi", &images[2]]);
    assert_eq!(
        images.map(|it| listed.contains(&it)),
        [false, false, true],
        "{said}"
    );
}

/// Passes Docker's replies on, with Podman's `stopped` for each state of that length.
fn reword(mut from: UnixStream, mut to: UnixStream, count: &AtomicUsize) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 20];
    while let length @ 1.. = from.read(&mut buffer)? {
        for at in 0..length {
            let rest = &mut buffer[at..length];
            if rest.starts_with(b":\"created\"") || rest.starts_with(b":\"running\"") {
                rest[2..9].copy_from_slice(b"stopped");
                count.fetch_add(1, Relaxed);
            }
        }
        to.write_all(&buffer[..length])?;
    }
    to.shutdown(Shutdown::Both)
}

fn a_podman_only_container_state_does_not_break_the_listing(world: &World) {
    let socket = world.outside("reworded.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    let real = std::env::var("DOCKER_HOST").unwrap_or("/var/run/docker.sock".into());
    let reworded = Arc::new(AtomicUsize::new(0));
    let count = reworded.clone();
    thread::spawn(move || {
        for client in listener.incoming().map_while(Result::ok) {
            let engine = UnixStream::connect(real.trim_start_matches("unix://")).unwrap();
            let [mut from, mut to] = [&client, &engine].map(|it| it.try_clone().unwrap());
            let count = count.clone();
            thread::spawn(move || {
                io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Both))
            });
            thread::spawn(move || reword(engine, client, &count));
        }
    });
    let fence = |words: &str| {
        let before = reworded.load(Relaxed);
        let script = format!("export DOCKER_HOST=unix://{}; {words}", socket.display());
        let outcome = world.on_host(&script);
        assert!(reworded.load(Relaxed) > before, "{}", outcome.stderr);
        outcome
    };
    let binary = world.binary().display().to_string();

    world.use_image(Image::Busybox);
    world.write("Agentfile", "container:\n  keep: true\n");
    let kept = fence("$RUN --net none --trust -- true").exits(0).stderr;
    let kept = kept.split("kept the container ").nth(1).unwrap();
    let kept = kept.split(':').next().unwrap();
    let state = docker(&[
        "inspect",
        "--format={{index .Config.Labels \"fence.state\"}}",
        kept,
    ]);
    let (left, label) = (format!("{kept}-left"), format!("fence.state={state}"));
    let run = format!("fence.run={}", kept.trim_start_matches("fence-"));
    docker(&[
        "create",
        "--name",
        &left,
        "-l",
        &label,
        "-l",
        &run,
        Image::Busybox.tag(),
        "true",
    ]);
    let said = fence(&format!("{binary} clean")).exits(0).text();
    assert_has(&said, &format!("removed docker container {left}"));

    let agent = world.idle_container(&format!("{UNPRIVILEGED} --cap-add NET_RAW"));
    let refused = fence(&format!("{binary} attach {} --net none", agent.name));
    assert_has(&refused.exits(77).stderr, "can gain NET_RAW");
}
