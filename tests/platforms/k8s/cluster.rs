//! A one-node cluster on the lab's host. The scripts in `node` make it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use serde_json::{Value, json};

use super::k8s;
use crate::harness::process::Process;
use crate::harness::*;

/// If the kubelet has to pull it, it asks no further than the lab's host.
const SIDECAR_IMAGE: &str = "localhost/fence:test";
/// Each look starts kubectl.
const PAUSE: Duration = Duration::from_millis(300);

pub struct Cluster<'a> {
    world: &'a World,
    directory: PathBuf,
    node: Option<Running>,
}

pub fn with_cluster(test: fn(&World)) {
    Variant::docker_root().run(test);
}

impl<'a> Cluster<'a> {
    /// It has both images, and the claim `work`, which is the world's workspace.
    pub fn start(world: &'a World) -> Self {
        ["containerd", "etcd", "openssl"]
            .into_iter()
            .for_each(need_program);
        let directory = world.outside("cluster");
        fs::create_dir(&directory).unwrap();
        let mut cluster = Self {
            world,
            directory,
            node: None,
        };
        let script =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/platforms/k8s/node/start");
        let node = world.spawn(cluster.command(script).arg(&cluster.directory));
        cluster.node.insert(node).stdout.take_until("ready\n");

        cluster.import(&format!("docker save {}", Image::Clients.tag()));
        cluster.import_sidecar();
        set_mode(&world.workspace, 0o777);
        let (size, modes) = (json!({"storage": "1Gi"}), ["ReadWriteOnce"]);
        cluster.apply(json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "work"},
            "spec": {"capacity": size, "accessModes": modes, "hostPath": {"path": world.workspace}},
        }));
        cluster.apply(json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "work"},
            "spec": {"resources": {"requests": size}, "accessModes": modes, "volumeName": "work"},
        }));
        cluster.run("kubectl wait --for jsonpath={.status.phase}=Bound pvc/work --timeout 100s");
        cluster
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let programs = env::var("FENCE_KUBERNETES").expect("run `make test-k8s`");
        let mut command = self.world.command(program);
        command.env("PATH", format!("{programs}:{PATH}"));
        command.env("KUBECONFIG", self.directory.join("kubeconfig"));
        command.env("CONTAINERD_ADDRESS", self.directory.join("containerd.sock"));
        command.env("CONTAINERD_NAMESPACE", "k8s.io");
        command
    }

    /// A shell script that has kubectl and ctr.
    pub fn attempt(&self, script: &str) -> Outcome {
        self.world
            .spawn(self.command("sh").args(["-ec", script]))
            .wait()
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.attempt(script).exits(0).text()
    }

    fn import(&self, archive: &str) {
        self.run(&format!("{archive} | ctr image import -"));
    }

    pub fn import_sidecar(&self) {
        let fence = self.world.binary();
        self.import(&format!(
            "{} image -o - --tag {SIDECAR_IMAGE}",
            fence.display()
        ));
    }

    /// So that the kubelet cannot restart the sidecar, until `import_sidecar`.
    pub fn withhold_sidecar(&self) {
        self.run(&format!("ctr image remove {SIDECAR_IMAGE}"));
    }

    #[track_caller]
    pub fn apply(&self, manifest: impl ToString) {
        let file = self.world.outside("manifest");
        fs::write(&file, manifest.to_string()).unwrap();
        self.run(&format!(
            "kubectl apply --validate=strict -f {}",
            file.display()
        ));
    }

    /// What `fence k8s` prints for this cluster.
    #[track_caller]
    pub fn manifest(&self, flags: &str, words: &[&str]) -> String {
        let image = Image::Clients.tag();
        let flags = format!(
            "--image {image} --sidecar-image {SIDECAR_IMAGE} --workspace-claim work {flags}"
        );
        let printed = self.world.spawn(&mut k8s(self.world, &flags, words)).wait();
        String::from_utf8(printed.exits(0).stdout).unwrap()
    }

    /// Starts a Job whose agent idles, and a shell in the agent's container.
    pub fn shell(&self, flags: &str) -> Shell<'a> {
        self.apply(self.manifest(flags, &["sleep", "1000"]));
        self.wait("the agent to start", |pod| {
            agent(pod)["running"].is_object()
        });
        let mut exec = self.command("kubectl");
        Shell::start(
            self.world,
            exec.args("exec -i job/agent -c agent -- sh".split(' ')),
        )
    }

    /// The status of the one pod.
    pub fn pod(&self) -> Value {
        let pods: Value = serde_json::from_str(&self.run("kubectl get pods -o json")).unwrap();
        pods["items"][0]["status"].clone()
    }

    #[track_caller]
    pub fn wait(&self, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || {
            thread::sleep(PAUSE);
            Some(self.pod()).filter(&check)
        })
    }

    /// Until the sidecar has been restarted this often, and its probe has passed.
    #[track_caller]
    pub fn wait_for_restart(&self, count: u32) {
        self.wait("the sidecar to be back", |pod| {
            let sidecar = &pod["initContainerStatuses"][0];
            sidecar["restartCount"] == count && sidecar["started"] == true
        });
    }

    /// Waits for the pod to end, and gives the agent's exit code.
    #[track_caller]
    pub fn exit_code(&self) -> Value {
        let has_ended = |pod: &Value| pod["phase"] == "Succeeded" || pod["phase"] == "Failed";
        agent(&self.wait("the pod to end", has_ended))["terminated"]["exitCode"].clone()
    }

    pub fn logs(&self, container: &str) -> String {
        self.run(&format!("kubectl logs job/agent -c {container}"))
    }

    /// The events in the sidecar's log, as a run would have them.
    pub fn events(&self) -> Outcome {
        let mut outcome = self.attempt("kubectl logs job/agent -c fence | grep '^{'");
        outcome.log = outcome.text();
        let lines = outcome.log.lines();
        outcome.events = lines.map(|it| serde_json::from_str(it).unwrap()).collect();
        outcome
    }
}

/// The state of the agent's container, in a pod's status.
pub fn agent(pod: &Value) -> &Value {
    &pod["containerStatuses"][0]["state"]
}

/// The process in the shell's pod whose command line starts so.
#[track_caller]
pub fn in_pod(shell: &mut Shell, start: &str) -> Process {
    let network = |process: Process| fs::read_link(format!("/proc/{}/ns/net", process.0)).ok();
    let pod = network(shell.process());
    let is_it = |it: &Process| network(*it) == pod && it.read("cmdline").starts_with(start);
    Process::all()
        .find(is_it)
        .expect("no such process in the pod")
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            let script =
                "kubectl describe pods; kubectl logs job/agent --all-containers --ignore-errors";
            eprintln!("{}", self.attempt(script).text());
        }
        // The end of its input stops it, and it then removes its cgroups.
        if let Some(node) = self.node.take() {
            node.wait();
        }
    }
}
