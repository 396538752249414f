//! The printed Job, on a real kubelet.

use std::fs;

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use serde_json::json;

use super::cluster::{Cluster, agent, in_pod, with_cluster};
use super::yaml;
use crate::harness::*;
use crate::network::leaks::{FLAGS, FLUSHED, KILLED, Trial};

const SIDECAR: &str = "/usr/bin/fence\0sidecar\0--share";
const PAUSE: &str = "/busybox\0sleep";

#[test]
#[ignore = "make test-k8s"]
fn a_job_reaches_only_what_is_listed_and_logs_it() {
    with_cluster(|world| {
        let cluster = Cluster::start(world);
        let script =
            "curl -sS https://a.test; curl -sS https://b.test 2>&1; printf '<%s>' \"$@\" \"$ODD\"";
        let odd = [
            "$(HOME)",
            "$$",
            "no",
            "1e3",
            "a: #b\n",
            "é\u{85}\u{1b}\u{1f600}",
            "",
        ];
        let words = [&["sh", "-c", script, "sh"], &odd[..]].concat();
        let flags = "--allow a.test --ca-cert ca.pem --env ODD=$(USER) --memory 512m --timeout 10m";
        cluster.apply(cluster.manifest(flags, &words));
        assert_eq!(cluster.exit_code(), 0);
        cluster.run("kubectl wait --for condition=Complete job/agent --timeout 100s");

        let said = cluster.logs("agent");
        assert_has(&said, "hello from a.test");
        assert_has(&said, "Could not resolve host: b.test");
        assert_has(&said, &format!("<{}><$(USER)>", odd.join("><")));
        assert_eq!(world.hosts_served(), ["a.test"]);
        assert_eq!(world.names_asked(), ["a.test"]);
        let events = cluster.events();
        events.assert_logged("kind=connect verdict=allow name=a.test");
        events.assert_logged("kind=dns verdict=deny name=b.test");
    });
}

#[test]
#[ignore = "make test-k8s"]
fn the_agent_in_a_pod_has_no_privilege() {
    with_cluster(|world| {
        let cluster = Cluster::start(world);
        const SERVICE: &str = "http://api.default.svc.cluster.local";
        world
            .lab
            .resolver()
            .point(&SERVICE[7..], &[ip("10.20.0.5")]);
        let mut shell = cluster.shell(&format!("--allow {SERVICE}"));
        assert_eq!(shell.ok("id -u"), "1000");
        let status = shell.ok("cat /proc/1/status");
        for line in ["CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
            assert_has(&status, line);
        }
        assert_has(&shell.fails("nft flush ruleset"), "not permitted");
        assert_has(&shell.fails("touch /run/fence/x"), "Read-only");
        shell.fails("test -e /var/run/secrets -o -e /run/secrets -o -e /etc/fence");
        assert_lacks(&shell.ok("cat /proc/[0-9]*/cmdline"), "sidecar");
        shell.ok("touch ~/a /tmp/a /dev/shm/a /workspace/a");
        shell.fetches(SERVICE);

        // Kubernetes' own judgement, of a manifest with the rarer settings.
        let flags = "--name other --namespace default --net none --tty --cpus 0.25 --shm-size 64m \
                     --label lab.test/a=b --read-only --env PASSED";
        world.write("other.yaml", cluster.manifest(flags, &["true"]));
        for level in ["baseline", "restricted"] {
            cluster.run(&format!(
                "kubectl label --overwrite namespace default pod-security.kubernetes.io/warn={level}"
            ));
            let warning = wait_for("the level to apply", || {
                let tried = cluster.attempt("kubectl create --dry-run=server -f other.yaml");
                Some(tried.exits(0).stderr).filter(|it| it.contains(level))
            });
            assert_has(&warning, "container \"fence\"");
            assert_lacks(&warning, "\"agent\"");
        }
    });
}

#[test]
#[ignore = "make test-k8s"]
fn the_agent_in_a_pod_does_not_start_before_its_network_rules() {
    with_cluster(|world| {
        let cluster = Cluster::start(world);
        let script = format!(
            "touch started; clients/probe tcp {STRANGER} {ECHO}; clients/fetch https://a.test"
        );
        let printed = cluster.manifest("--allow a.test", &["sh", "-c", &script]);
        let [config_map, mut job] = yaml::documents(&printed).try_into().unwrap();

        // The sidecar runs, but waits for more rules from a pipe.
        let pipe = world.workspace.join("slow");
        nix::unistd::mkfifo(&pipe, Mode::S_IRWXU).unwrap();
        let container = &mut job["spec"]["template"]["spec"]["initContainers"][0];
        for (list, item) in [
            ("args", json!("--allow-file=/work/slow")),
            (
                "volumeMounts",
                json!({"name": "workspace", "mountPath": "/work"}),
            ),
        ] {
            container[list].as_array_mut().unwrap().push(item);
        }
        cluster.apply(config_map);
        cluster.apply(job);
        let probes = "kubectl get events --field-selector reason=Unhealthy -o jsonpath={..count}";
        let pod = cluster.wait("the probe to fail a few times", |_| {
            (cluster.run(probes).split(' ')).any(|count| count.parse().unwrap_or(0) >= 3)
        });
        assert!(agent(&pod)["waiting"].is_object(), "{pod}");
        assert!(!world.has("started"));

        fs::write(pipe, "c.test\n").unwrap();
        assert_eq!(cluster.exit_code(), 0);
        assert_has(&cluster.logs("agent"), "ECONNREFUSED");
        assert_eq!(world.addresses_dialled(), [SHARED]);
    });
}

#[test]
#[ignore = "make test-k8s"]
fn a_killed_or_restarted_sidecar_never_opens_the_pod() {
    with_cluster(|world| {
        let cluster = Cluster::start(world);
        let tap = world.lab.tap().unwrap();
        let mut shell = cluster.shell("--allow a.test");
        shell.fetches("https://a.test");
        world.write("clients/knock", include_str!("knock"));
        shell.ok(format!(
            "python3 clients/knock {STRANGER} {ECHO} >knocks 2>&1 &"
        ));
        let knocks = || fs::metadata(world.workspace.join("knocks")).map_or(0, |it| it.len());
        let knocks_on = || {
            let before = knocks();
            wait_until("more attempts", || knocks() > before + 100);
        };

        for (restarts, signal) in [(1, Signal::SIGKILL), (2, Signal::SIGTERM)] {
            knocks_on();
            cluster.withhold_sidecar();
            let process = in_pod(&mut shell, SIDECAR);
            process.signal(signal);
            wait_until("the sidecar to end", || process.has_ended());
            knocks_on();
            shell.fails(format!(
                "fetch --max-time 3 --resolve a.test:443:{SHARED} https://a.test"
            ));

            cluster.import_sidecar();
            cluster.wait_for_restart(restarts);
            shell.fetches("https://a.test");
            shell.cannot_fetch("https://b.test");
        }
        knocks_on();

        // A new network namespace would have no fence, so the agent must not go on in one.
        in_pod(&mut shell, PAUSE).signal(Signal::SIGKILL);
        assert_eq!(cluster.exit_code(), 137);
        cluster.run("kubectl wait --for condition=Failed job/agent --timeout 100s");
        assert_eq!(cluster.run("kubectl get pods -o name").lines().count(), 1);

        let sent = tap.destinations().unwrap();
        assert!(sent.iter().any(|packet| packet.to == SHARED));
        assert!(sent.iter().all(|packet| packet.to != STRANGER), "{sent:?}");
        assert_eq!(world.https.requests().len(), 3);
    });
}

#[test]
#[ignore = "make test-k8s"]
fn no_known_way_leads_out_of_a_pod() {
    with_cluster(|world| {
        let cluster = Cluster::start(world);
        let trial = Trial::new(world);
        let mut shell = cluster.shell(FLAGS);
        trial.independent(|script| shell.ok(script));

        cluster.withhold_sidecar();
        let process = in_pod(&mut shell, SIDECAR);
        process.netd().unwrap().signal(Signal::SIGKILL);
        wait_until("the sidecar to end", || process.has_ended());
        trial.one(KILLED, |script| shell.ok(script));

        cluster.import_sidecar();
        cluster.wait_for_restart(1);
        // Where the kernel gives the table no owner, the flush works and the sidecar must notice.
        let is_owned = shell.nft("list table inet fence").contains("flags owner");
        shell.nft("flush ruleset");
        if !is_owned {
            cluster.wait_for_restart(2);
        }
        trial.listed_name_works(|script| shell.ok(script));
        trial.one(FLUSHED, |script| shell.ok(script));
    });
}

#[test]
#[ignore = "make test-k8s"]
fn a_secret_reaches_its_host_and_is_nowhere_in_the_agents_container() {
    const KEY: &str = "sk-lab-7Hq2mXv9RtY4wLp8";
    const CALL: &str = "curl -sS -H \"Authorization: Bearer $KEY\" https://a.test/v1";
    with_cluster(|world| {
        let cluster = Cluster::start(world);
        cluster.run(&format!(
            "kubectl create secret generic agent --from-literal KEY={KEY}"
        ));
        world.write("rules", "GET https://a.test/v1\n");
        let mut shell =
            cluster.shell("--secret KEY@a.test --env KEY --ca-cert ca.pem --allow-file rules");
        assert_eq!(shell.ok("echo $KEY"), "fence-KEY-placeholder");
        assert_has(&shell.ok(CALL), "hello from a.test");
        assert_has(
            &shell.ok(format!("{CALL} -X DELETE -w '%{{http_code}}'")),
            "403",
        );

        // The value is cut in two, so that the search does not find itself.
        world.write("clients/search", include_str!("search"));
        let search = format!("python3 clients/search {} {}", &KEY[..9], &KEY[9..]);
        assert_eq!(shell.ok(&search), "");
        world.write("planted", KEY);
        assert_eq!(shell.ok(&search), "/workspace/planted");
        assert_lacks(&cluster.run("kubectl get job,pod,configmap -o yaml"), KEY);
        assert_lacks(&cluster.logs("fence"), KEY);
        cluster
            .events()
            .assert_logged("kind=request verdict=deny name=a.test");

        // The new sidecar's authority reaches the agent too.
        in_pod(&mut shell, SIDECAR).signal(Signal::SIGKILL);
        cluster.wait_for_restart(1);
        assert_has(&shell.ok(CALL), "hello from a.test");

        let requests = world.https.requests();
        let keys: Vec<_> = requests
            .iter()
            .map(|it| it.header("authorization"))
            .collect();
        assert_eq!(keys, [Some(format!("Bearer {KEY}").as_str()); 2]);
    });
}

/// Without this, the pod's network could be what holds the other tests' attempts.
#[test]
#[ignore = "make test-k8s"]
fn a_pod_without_the_sidecar_reaches_everything() {
    with_cluster(|world| {
        let cluster = Cluster::start(world);
        let tap = world.lab.tap().unwrap();
        world.write("clients/knock", include_str!("knock"));
        let words = [
            "python3",
            "clients/knock",
            &STRANGER.to_string(),
            &ECHO.to_string(),
        ];
        let printed = cluster.manifest("--allow a.test", &words);
        let [config_map, mut job] = yaml::documents(&printed).try_into().unwrap();
        job["spec"]["template"]["spec"]["initContainers"] = json!([]);
        cluster.apply(config_map);
        cluster.apply(job);
        wait_until("TCP and UDP to arrive", || {
            let sent = tap.destinations().unwrap();
            sent.iter().filter(|packet| packet.to == STRANGER).count() >= 2
        });
    });
}
