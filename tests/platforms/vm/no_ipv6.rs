//! A kernel that was booted with `ipv6.disable=1`.

use crate::commands::doctor::findings;
use crate::commands::runs::verb;
use crate::harness::*;

vm_tests!([native_user]: deep_doctor_says_that_it_left_out_ipv6, the_bench_measures_without_ipv6);

fn deep_doctor_says_that_it_left_out_ipv6(world: &World) {
    let found = findings(&verb(world, "doctor --deep").exits(0));
    assert_has(&found, "ok allowed fetch");
    assert_eq!(found.matches(" stopped: ").count(), 9, "{found}");
    assert_has(&found, "warn IPv6 left out");
}

/// It uses IPv4 on every machine, so it has nothing to leave out.
fn the_bench_measures_without_ipv6(world: &World) {
    assert!(!std::fs::exists("/proc/sys/net/ipv6").unwrap());
    let words = "bench --quick --json --only first-connect";
    let report: serde_json::Value = verb(world, words).exits(0).text().parse().unwrap();
    assert_eq!(report["series"][0]["subject"], "fence");
    assert_eq!(report["unmeasured"], serde_json::json!([]));
}
