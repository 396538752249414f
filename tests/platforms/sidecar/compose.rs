//! The examples, under the real docker-compose.

use std::path::{Path, PathBuf};
use std::process::Command;

use fence_bench::lab::RESOLVER;

use crate::harness::linked::{Container, fence_image};
use crate::harness::*;

variants!([docker_root]: the_compose_example_is_fenced_through_every_restart, the_devcontainer_example_is_fenced);

/// An example's copy, which is taken down when this is dropped.
struct Project<'a> {
    world: &'a World,
    name: String,
    dir: PathBuf,
}

impl<'a> Project<'a> {
    fn up(world: &'a World, example: &str, inner: &str) -> Self {
        need_program("docker-compose");
        let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples");
        let copy = world.outside("example");
        let source = examples.join(example);
        world.as_root(&format!(
            "cp -R '{}' '{}'",
            source.display(),
            copy.display()
        ));
        let project = Self {
            world,
            name: world.unique("project"),
            dir: copy.join(inner),
        };
        // All that differs from the example: its network has no route out of the machine.
        let lab = format!(
            "services: {{fence: {{dns: [{RESOLVER}]}}}}\nnetworks: {{default: {{internal: true}}}}\n"
        );
        world.write(project.dir.join("lab.yaml"), lab);
        world.lab.resolver().point("example.com", &[SHARED]);
        project.compose("up -d");
        world.plug(project.service("fence").process(), 1);
        project
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new("docker-compose");
        command.args(["-p", &self.name, "-f", "compose.yaml", "-f", "lab.yaml"]);
        command.args(words.split(' ')).current_dir(&self.dir);
        command.env("PATH", PATH).env("FENCE_IMAGE", fence_image());
        command.env("AGENT_IMAGE", Image::Clients.tag());
        command
    }

    fn compose(&self, words: &str) -> String {
        let running = self.world.spawn(&mut self.command(words));
        running.wait().exits(0).text()
    }

    /// `down` removes it.
    fn service(&self, name: &str) -> std::mem::ManuallyDrop<Container<'a>> {
        let id = self.compose(&format!("ps -q {name}"));
        std::mem::ManuallyDrop::new(Container::adopt(self.world, id))
    }

    /// The allowed twin, and then a name and an address that are not listed.
    fn assert_fenced(&self, shell: &mut Shell) {
        assert_eq!(shell.ok("curl -sS example.com"), "hello from example.com");
        shell.fails("curl -sS b.test");
        shell.fails(format!("curl -sS {STRANGER}:{ECHO}"));
        assert_eq!(self.world.names_asked(), ["example.com"]);
        assert_eq!(self.world.addresses_dialled(), [SHARED]);
    }
}

impl Drop for Project<'_> {
    fn drop(&mut self) {
        let _ = self.command("down -v -t 0").output();
    }
}

fn the_compose_example_is_fenced_through_every_restart(world: &World) {
    let project = Project::up(world, "compose", ".");
    let (sidecar, agent) = (project.service("fence"), project.service("agent"));
    let mut shell = agent.shell();
    project.assert_fenced(&mut shell);
    assert_has(
        &shell.ok("cat /proc/self/status"),
        "CapBnd:\t0000000000000000",
    );
    assert_has(&project.compose("exec -T fence fence log"), "example.com");

    // The sidecar gets a new network. The agent is left in the old one, which stays shut.
    docker(&["restart", &sidecar.name]);
    shell.fails(format!("curl -sS {STRANGER}:{ECHO}"));
    assert!(world.echo.visits().is_empty());

    // An engine may start both at once. Here the sidecar cannot raise its fence until it has read this.
    docker(&["kill", &agent.name, &sidecar.name]);
    let allow = project.dir.join("allow");
    world.as_root(&format!("rm {0} && mkfifo {0}", allow.display()));
    docker(&["start", &sidecar.name]);
    world.plug(sidecar.process(), 2);
    docker(&["start", &agent.name]);
    wait_until("the agent to wait", || {
        agent.logs().1.contains("waiting for the sidecar")
    });
    let has_begun = || {
        let command = agent.process().children();
        (command.iter()).any(|it| it.read("cmdline") == "sleep\0infinity\0")
    };
    assert!(!has_begun());
    std::fs::write(allow, "example.com\n").unwrap();
    wait_until("the agent's command", has_begun);
    project.assert_fenced(&mut agent.shell());
}

fn the_devcontainer_example_is_fenced(world: &World) {
    let project = Project::up(world, "devcontainer", ".devcontainer");
    let text = std::fs::read(project.dir.join("devcontainer.json")).unwrap();
    let described: serde_json::Value = serde_json::from_slice(&text).unwrap();
    assert_eq!(described["dockerComposeFile"], "compose.yaml");
    let agent = project.service(described["service"].as_str().unwrap());
    let mut shell = agent.shell();
    project.assert_fenced(&mut shell);
    assert_eq!(described["workspaceFolder"], shell.ok("pwd"));
    assert_has(&shell.fails("touch .devcontainer/allow"), "Read-only");
}
