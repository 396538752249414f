//! In a container, the probe runs the image's client, with the image's configuration.

use super::LEARNING;
use super::clients::{Client, User};
use super::registry::{FILES, OTHER, PRIVATE};
use crate::harness::{Image, World, assert_has, assert_lacks};

variants!([docker_user]: an_images_own_client_and_mirror_are_learned);
variants!([docker_root]: a_built_image_is_probed_and_one_without_a_client_adds_nothing);

/// The test image, with the host's pip, set to the private mirror.
struct WithPip<'a> {
    world: &'a World,
    tag: String,
}

impl<'a> WithPip<'a> {
    fn new(user: &User<'a>) -> Self {
        let world = user.world;
        let root = world.outside("root");
        let conf = format!("[global]\nindex-url = {PRIVATE}/pip/\ncert = /etc/ca.pem\n");
        world.write(root.join("etc/pip.conf"), conf);
        let script = format!(
            "cd {} && cp ../etc/ca.pem etc && mkdir -p usr/bin && cp $(command -v pip3) usr/bin && \
             cp -RL --parents $(python3 -c 'import pip; print(*pip.__path__)') .",
            root.display()
        );
        world.on_host(&script).exits(0);
        let base = Image::Clients.on(world.variant.backend);
        let container = world.engine(&["create", base, "true"]);
        world.engine(&[
            "cp",
            &format!("{}/.", root.display()),
            &format!("{container}:/"),
        ]);
        let tag = format!("fence-test-pip:{}", &container[..16]);
        world.engine(&["commit", &container, &tag]);
        world.engine(&["rm", &container]);
        Self { world, tag }
    }
}

impl Drop for WithPip<'_> {
    fn drop(&mut self) {
        let mut clean = self.world.command(self.world.binary());
        self.world.spawn(clean.args(["clean", "--all"])).wait();
        let _ = self
            .world
            .engine_command()
            .args(["rmi", &self.tag])
            .output();
    }
}

fn an_images_own_client_and_mirror_are_learned(world: &World) {
    let user = User::new(world, Client::Pip);
    let image = WithPip::new(&user);
    let backend = world.variant.backend.name();
    let run = format!(
        "run --preset pypi --backend {backend} --image {}",
        image.tag
    );
    let first = user.fetch(&run).exits(0);
    first.assert_no_refusals();
    assert_eq!(user.pinned(), [FILES, PRIVATE]);
    assert_lacks(&user.sh(&run, "true").exits(0).stderr, LEARNING);

    // The user's own settings win, in the probe as in the run.
    user.configure(OTHER, false);
    user.registry.take_requests();
    assert_has(
        &user.fetch(&run).exits(0).stderr,
        &format!("is {FILES}, {OTHER}\n"),
    );
    assert_lacks(&user.registry.take_requests(), "private.test");
}

fn a_built_image_is_probed_and_one_without_a_client_adds_nothing(world: &World) {
    let user = User::new(world, Client::Pip);
    let image = WithPip::new(&user);
    let agentfile = "agent:\n  build_script: 'true'\nnetwork:\n  presets: [npm, pypi]\n";
    world.write("Agentfile", agentfile);
    let run = format!("run --trust --backend docker --base-image {}", image.tag);
    let first = user.fetch(&run).exits(0);
    assert_has(&first.stderr, &format!("pypi is {FILES}, {PRIVATE}\n"));
    assert_has(
        &first.stderr,
        "npm adds nothing, since the built image has no npm",
    );
    assert_lacks(&user.sh(&run, "true").exits(0).stderr, LEARNING);
}
