//! `fence bench`. These check that it measures, never what it finds.

use std::os::unix::fs::symlink;

use serde_json::Value;

use crate::harness::{Variant, World, agents, assert_has, docker, need_program, peers};
use crate::released::{assert_keeps_fields, printed};

variants!([native_root, native_user]: bench_gives_every_proxy_the_same_workload, bench_compares_starts_and_idle_runs_with_bubblewrap);
variants!([docker_root, docker_user]: the_bench_runs_on_docker_and_leaves_no_image);
variants!([native_user]: bench_gives_mitmproxy_the_same_workload, bench_measures_a_copy_at_two_sizes, the_report_fits_a_terminal, a_missing_program_is_reported);

/// Each measure that needs no Docker, with its subjects.
const SUBJECTS: [(&str, &str); 15] = [
    ("pip-install", "fence|no fence"),
    ("npm-ci", "fence|no fence"),
    ("git-clone", "fence|no fence"),
    ("set-update", "fence|bare netlink add|nft process"),
    ("first-answer", "fence|no fence|dnsmasq --nftset|dnsmasq"),
    ("first-connect", "fence|no fence"),
    ("cached", "fence|dnsmasq"),
    ("bulk", "fence|haproxy|nginx|squid|kernel forwarding"),
    ("connections", "fence|haproxy|nginx|squid|kernel forwarding"),
    ("start-native", "fence|unshare"),
    ("copy-start", "fence|git worktree add"),
    ("copy-diff", "fence|git status"),
    ("memory", "idle|100 connections"),
    ("rules", "10 rules|1,000 rules"),
    ("leases", "10 leases|500 leases"),
];

fn bench(world: &World, before: &str, flags: &str) -> String {
    let binary = world.binary();
    let script = format!("{before} {} bench --quick {flags}", binary.display());
    let outcome = world.on_host(&script).exits(0);
    assert_has(&outcome.stderr, "fence: measuring ");
    outcome.text()
}

fn json(world: &World, before: &str, flags: &str) -> Value {
    let report: Value = bench(world, before, &format!("--json {flags}"))
        .parse()
        .unwrap();
    assert_eq!(report["v"], 1);
    report
}

fn list<'a>(report: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    report[key].as_array().unwrap().iter()
}

#[track_caller]
fn assert_measured(report: &Value, measure: &str, subjects: &str) {
    let mut found = Vec::new();
    for series in list(report, "series").filter(|it| it["measure"] == measure) {
        let figures = ["min", "p50", "p90", "p99", "max"].map(|it| series[it].as_u64().unwrap());
        assert!(figures.is_sorted(), "{series}");
        let counts = list(series, "histogram").map(|it| it["count"].as_u64().unwrap());
        assert_eq!(series["samples"], counts.sum::<u64>());
        found.push(series["subject"].as_str().unwrap());
    }
    assert_eq!(
        found.join("|"),
        subjects,
        "{measure}: {}",
        report["unmeasured"]
    );
}

fn bench_gives_every_proxy_the_same_workload(world: &World) {
    ["dnsmasq", "haproxy", "nginx", "squid"]
        .into_iter()
        .for_each(need_program);
    let only = SUBJECTS.map(|(measure, _)| measure).join(",");
    let report = json(world, "", &format!("--peers --only {only}"));
    for (measure, subjects) in SUBJECTS {
        assert_measured(&report, measure, subjects);
    }
    let mut released = printed("bench.json");
    // Nothing is left out here. The test of a missing program checks that list.
    released["unmeasured"] = Value::Null;
    assert_keeps_fields(&report, &released);
    assert_eq!(
        report["races"],
        serde_json::json!({"connects": 40, "lost": 0})
    );
    for target in list(&report, "targets") {
        // A quick bench builds none of the large tables, and so must not judge them.
        let is_large = target["subject"].as_str().unwrap().contains(",000");
        assert_eq!(target["met"].is_null(), is_large, "{target}");
    }
}

fn bench_gives_mitmproxy_the_same_workload(world: &World) {
    need_program("mitmdump");
    let measures = [
        "secret-bulk",
        "secret-request",
        "secret-connect",
        "secret-stream",
    ];
    let report = json(world, "", &format!("--peers --only {}", measures.join(",")));
    for measure in measures {
        assert_measured(
            &report,
            measure,
            "fence|fence, uninspected|no fence|mitmproxy",
        );
    }
}

fn bench_compares_starts_and_idle_runs_with_bubblewrap(world: &World) {
    need_program("bwrap");
    let report = json(world, "", "--only start-user,exec,idle");
    assert_measured(&report, "start-user", "fence|bubblewrap");
    assert_measured(&report, "exec", "fence|bubblewrap");
    assert_measured(&report, "idle", &idle_subjects("fence|bubblewrap"));
}

#[test]
#[ignore = "make test-peers"]
fn bench_compares_them_with_nono_sandlock_and_codex() {
    Variant::native_root().run(|world| {
        let codex = agents::fetched("codex");
        let (peers, agents) = (peers(), codex.parent().unwrap());
        let path = format!("PATH=$PATH:{}:{}", peers.display(), agents.display());
        let report = json(world, &path, "--peers --only start-user,idle");
        let all = "fence|bubblewrap|nono|sandlock|codex sandbox";
        assert_measured(&report, "start-user", all);
        assert_measured(&report, "idle", &idle_subjects(all));
    });
}

fn idle_subjects(sandboxes: &str) -> String {
    let figures = |it| format!("{it}, RSS|{it}, PSS|{it}, wake-ups");
    Vec::from_iter(sandboxes.split('|').map(figures)).join("|")
}

fn bench_measures_a_copy_at_two_sizes(world: &World) {
    let report = json(world, "", "--only copy-scale");
    assert_eq!(list(&report, "series").count(), 8);
    assert_eq!(
        list(&report, "targets")
            .filter(|it| it["value"].is_number())
            .count(),
        4
    );
}

fn the_bench_runs_on_docker_and_leaves_no_image(world: &World) {
    let report = json(world, "echo $$ >pid; exec", "--only relay,start-docker");
    assert_measured(&report, "relay", "fence");
    assert_measured(&report, "start-docker", "fence|docker run");
    let pid = std::fs::read_to_string(world.workspace.join("pid")).unwrap();
    assert_eq!(
        docker(&["images", "-q", &format!("fence-bench:{}", pid.trim())]),
        ""
    );
}

fn the_report_fits_a_terminal(world: &World) {
    let text = bench(world, "", "--only set-update --only first-connect");
    for part in [
        "median",
        "█",
        "0 of 40 connects lost",
        "× bare netlink add",
        "--peers adds",
    ] {
        assert_has(&text, part);
    }
    assert!(
        text.lines().all(|line| line.chars().count() <= 80),
        "{text}"
    );
}

fn a_missing_program_is_reported(world: &World) {
    let directory = world.write("bin/empty", "").with_file_name("");
    symlink("/bin/true", directory.join("true")).unwrap();
    let report = json(world, "PATH=$PWD/bin", "--only start-native");
    assert_measured(&report, "start-native", "fence");
    assert_keeps_fields(&report["unmeasured"], &printed("bench.json")["unmeasured"]);
    assert_eq!(
        report["unmeasured"][0]["why"],
        "missing: unshare is not installed"
    );
    assert!(
        list(&report, "targets")
            .map(|it| it["met"].is_null())
            .eq([true, true])
    );
}
