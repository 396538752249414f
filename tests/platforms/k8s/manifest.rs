//! What `fence k8s` prints, and what it refuses to.

use serde_json::{Value, json};

use super::{k8s, yaml};
use crate::harness::*;

variants!([native_user]:
    the_agent_is_unprivileged_and_waits_for_the_sidecar,
    an_agentfiles_settings_reach_the_pod,
    no_value_of_the_environment_is_printed,
    a_secret_goes_to_the_sidecar_alone,
    what_a_pod_cannot_do_is_refused,
    what_a_pod_lacks_is_reported,
    a_projects_files_need_trust,
);

const LEAST: &str = "--image agent:1 --allow a.test";
const VALUE: &str = "s3cr3t-Value-91f4";

struct Printed {
    config_map: Value,
    job: Value,
    stderr: String,
}

impl Printed {
    #[track_caller]
    fn by(world: &World, command: &mut std::process::Command) -> Self {
        let outcome = world.spawn(command).wait().exits(0);
        assert_lacks(&format!("{}{}", outcome.text(), outcome.stderr), VALUE);
        let [config_map, job] = yaml::documents(&outcome.text()).try_into().unwrap();
        let stderr = outcome.stderr;
        Self {
            config_map,
            job,
            stderr,
        }
    }

    fn pod(&self) -> &Value {
        &self.job["spec"]["template"]["spec"]
    }

    fn agent(&self) -> &Value {
        &self.pod()["containers"][0]
    }

    fn sidecar(&self) -> &Value {
        &self.pod()["initContainers"][0]
    }
}

/// The item of a list that has this name, or null.
fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let mut items = list.as_array().into_iter().flatten();
    (items.find(|item| item["name"] == name)).unwrap_or(&Value::Null)
}

fn the_agent_is_unprivileged_and_waits_for_the_sidecar(world: &World) {
    let printed = Printed::by(world, &mut k8s(world, LEAST, &["true"]));
    let (pod, agent, sidecar) = (printed.pod(), printed.agent(), printed.sidecar());
    let unprivileged = json!({
        "runAsNonRoot": true, "runAsUser": 1000, "runAsGroup": 1000,
        "capabilities": {"drop": ["ALL"]}, "allowPrivilegeEscalation": false,
    });
    assert_eq!(agent["securityContext"], unprivileged);
    assert_eq!(
        pod["securityContext"]["seccompProfile"]["type"],
        "RuntimeDefault"
    );
    assert_eq!(pod["automountServiceAccountToken"], false);
    assert_eq!(pod["enableServiceLinks"], false);
    assert_eq!(pod["restartPolicy"], "Never");
    assert_eq!(sidecar["restartPolicy"], "Always");
    assert_eq!(sidecar["startupProbe"]["exec"]["command"][2], "--ready");

    assert_eq!(printed.config_map["immutable"], true);
    let policy = &printed.config_map["metadata"]["name"];
    assert_eq!(
        &named(&pod["volumes"], "policy")["configMap"]["name"],
        policy
    );
    let other = Printed::by(
        world,
        &mut k8s(world, &format!("{LEAST} --deny b.test"), &["true"]),
    );
    assert_ne!(&other.config_map["metadata"]["name"], policy);

    // The agent can change nothing that the sidecar reads.
    for mount in sidecar["volumeMounts"].as_array().unwrap() {
        let theirs = named(&agent["volumeMounts"], mount["name"].as_str().unwrap());
        assert!(theirs.is_null() || theirs["readOnly"] == true, "{theirs}");
    }
}

fn an_agentfiles_settings_reach_the_pod(world: &World) {
    world.write(
        "Agentfile",
        "agent:\n  command: [sh, -c, 'echo $(HOME)']\n  env: [{name: MODE, value: 'no'}]\n\
         workspace: {mount_point: /src, writable: false}\ncontainer: {readonly_root: true}\n\
         network:\n  presets: [anthropic]\n  allow: ['*.a.test']\n  deny: [x.a.test]\n",
    );
    let flags = "--trust --image agent:1 --name nightly --namespace agents --label team=a --uid 77 \
                 --workspace-claim work --memory 2G --cpus 0.5 --timeout 90s --ca-cert ca.pem \
                 --no-gate --allow-private --dns 198.51.100.53 --proxy http://proxy.test:3128";
    let printed = Printed::by(world, &mut k8s(world, flags, &["é\u{85}: #"]));
    assert_eq!(printed.stderr, "");
    let (agent, data) = (printed.agent(), &printed.config_map["data"]);
    assert_eq!(
        agent["command"],
        json!(["sh", "-c", "echo $$(HOME)", "é\u{85}: #"])
    );
    assert_eq!(named(&agent["env"], "MODE")["value"], "no");
    assert_eq!(agent["workingDir"], "/src");
    assert_eq!(named(&agent["volumeMounts"], "workspace")["readOnly"], true);
    let volume = named(&printed.pod()["volumes"], "workspace");
    assert_eq!(volume["persistentVolumeClaim"]["claimName"], "work");
    assert_eq!(agent["securityContext"]["readOnlyRootFilesystem"], true);
    assert_eq!(agent["securityContext"]["runAsUser"], 77);
    assert_eq!(
        agent["resources"]["limits"],
        json!({"cpu": "500m", "memory": "2Gi"})
    );
    assert_eq!(printed.job["spec"]["activeDeadlineSeconds"], 90);
    assert_eq!(printed.job["metadata"]["name"], "nightly");
    for object in [&printed.job, &printed.config_map] {
        assert_eq!(object["metadata"]["namespace"], "agents");
        assert_eq!(object["metadata"]["labels"]["team"], "a");
    }

    let rules = data["policy.allow"].as_str().unwrap();
    for rule in ["api.anthropic.com", "*.a.test\n", "!x.a.test\n"] {
        assert_has(rules, rule);
    }
    assert_lacks(rules, "preset:");
    assert_eq!(data["authorities.pem"], world.lab.ca().pem());
    assert!(named(&agent["env"], "SSL_CERT_FILE").is_object());
    let args = printed.sidecar()["args"].to_string();
    for flag in [
        "--no-gate",
        "--allow-private",
        "--dns=198",
        "--proxy=http://proxy.test:3128",
    ] {
        assert_has(&args, flag);
    }
}

fn no_value_of_the_environment_is_printed(world: &World) {
    world.write(
        "Agentfile",
        "agent:\n  env_passthrough: ['GLOB_*', MAYBE]\n",
    );
    set_mode(&world.write("keys.env", format!("FILED={VALUE}\n")), 0o600);
    let flags = format!(
        "{LEAST} --trust --from-secret keys --env PASSED --env-file keys.env \
         --proxy http://me:{VALUE}@proxy.test:3128"
    );
    let mut command = k8s(world, &flags, &["true"]);
    let printed = Printed::by(world, command.envs([("PASSED", VALUE), ("GLOB_A", VALUE)]));
    let source = |of: &Value, name| named(&of["env"], name)["valueFrom"]["secretKeyRef"].clone();
    for name in ["PASSED", "FILED", "GLOB_A"] {
        assert_eq!(
            source(printed.agent(), name),
            json!({"name": "keys", "key": name})
        );
        assert_has(&printed.stderr, name);
    }
    assert_eq!(source(printed.agent(), "MAYBE")["optional"], true);
    assert_eq!(source(printed.sidecar(), "ALL_PROXY")["key"], "fence.proxy");
    assert_lacks(&printed.agent().to_string(), "proxy");

    // As after `--env $PASSED`.
    let mut slip = k8s(world, &format!("{LEAST} --trust --env {VALUE}"), &["true"]);
    let outcome = world.spawn(slip.env("PASSED", VALUE)).wait().exits(78);
    assert_lacks(&format!("{}{}", outcome.text(), outcome.stderr), VALUE);
}

fn a_secret_goes_to_the_sidecar_alone(world: &World) {
    let flags = "--image agent:1 --secret KEY@a.test --inspect b.test:8443";
    for more in ["", "--env KEY", &format!("--env KEY={VALUE}")] {
        let mut command = k8s(world, &format!("{flags} {more}"), &["true"]);
        let printed = Printed::by(world, command.env("KEY", VALUE));
        let (agent, sidecar) = (printed.agent(), printed.sidecar());
        let source = json!({"secretKeyRef": {"name": "agent", "key": "KEY"}});
        assert_eq!(named(&sidecar["env"], "KEY")["valueFrom"], source);
        for flag in ["--secret=KEY@a.test", "--inspect=b.test:8443"] {
            assert_has(&sidecar["args"].to_string(), flag);
        }
        assert_eq!(
            named(&agent["env"], "KEY")["value"],
            "fence-KEY-placeholder"
        );
        let bundle = &named(&agent["env"], "NODE_EXTRA_CA_CERTS")["value"];
        assert_eq!(bundle, "/run/fence/ca-certificates.crt");
        assert_lacks(&agent.to_string(), "secretKeyRef");
    }

    // As when the caller's shell has expanded $KEY.
    let in_a_variable = format!("{flags} --env AUTH=Bearer:{VALUE}");
    for mut slip in [
        k8s(world, flags, &["agent", VALUE]),
        k8s(world, &in_a_variable, &["true"]),
    ] {
        let outcome = world.spawn(slip.env("KEY", VALUE)).wait().exits(78);
        assert_has(&outcome.stderr, "the value of KEY");
        assert_lacks(&format!("{}{}", outcome.text(), outcome.stderr), VALUE);
    }
}

fn what_a_pod_cannot_do_is_refused(world: &World) {
    let refused = |flags: &str, words: &[&str], code, cause| {
        let outcome = world
            .spawn(&mut k8s(world, flags, words))
            .wait()
            .exits(code);
        assert_has(&outcome.stderr, cause);
        assert_eq!(outcome.text(), "");
    };
    refused("--allow a.test", &["true"], 78, "needs an image");
    refused("--image agent:1", &["true"], 78, "allows nothing");
    refused(LEAST, &[], 78, "no command");
    let names = (0..50_000).map(|number| format!("host-{number}.names.a.test\n"));
    world.write("long.allow", names.collect::<String>());
    for (flags, code, cause) in [
        ("--install git", 78, "builds no image"),
        ("--allow localhost:11434", 78, "localhost rule"),
        ("--proxy http://127.0.0.1:3128", 78, "loopback"),
        ("--ask", 78, "--ask"),
        ("--fail-on-deny", 78, "--fail-on-deny"),
        ("--name Up_Case", 78, "--name"),
        ("--label a=b/c", 78, "--label a"),
        ("--allow-file long.allow", 78, "1 MiB"),
        ("--uid 0", 2, "--uid"),
        ("--namespace a.b", 2, "--namespace"),
        ("--dry-run", 2, "--dry-run"),
    ] {
        refused(&format!("{LEAST} {flags}"), &["true"], code, cause);
    }
    for (agentfile, cause) in [
        ("redact: [.env]", "redact"),
        ("container: {no_new_privileges: false}", "no_new_privileges"),
        (
            "container: {seccomp_profile: unconfined}",
            "seccomp_profile",
        ),
    ] {
        world.write("Agentfile", agentfile);
        refused(&format!("{LEAST} --trust"), &["true"], 78, cause);
    }
}

fn what_a_pod_lacks_is_reported(world: &World) {
    let flags = format!("{LEAST} --mount ca.pem:/ca --ssh-agent --log l --publish 8080 --pids 64");
    let printed = Printed::by(world, &mut k8s(world, &flags, &["true"]));
    for lack in [
        "nothing at /ca",
        "ssh agent",
        "--log",
        "--publish",
        "--pids",
        "starts empty",
    ] {
        assert_has(&printed.stderr, lack);
    }
}

fn a_projects_files_need_trust(world: &World) {
    world.write("Agentfile", "network: {allow: [10.20.0.0/16]}");
    let outcome = world
        .spawn(&mut k8s(world, LEAST, &["true"]))
        .wait()
        .exits(78);
    assert_has(&outcome.stderr, "--trust");
    assert_eq!(outcome.text(), "");
    let printed = Printed::by(
        world,
        &mut k8s(world, &format!("{LEAST} --trust"), &["true"]),
    );
    assert_has(&printed.config_map.to_string(), "10.20.0.0/16");
}
