//! `fence import`.

use std::fs;

use crate::harness::*;

variants!([native_user]:
    imported_rules_keep_a_plain_name_exact,
    settings_are_imported_and_the_rest_is_listed,
    squid_lists_and_configurations_are_imported,
    endpoints_are_imported_bare_or_from_a_workflow,
    an_import_that_would_mislead_writes_nothing,
    a_workflows_own_variables_are_filled_in,
    squids_refusal_of_bare_addresses_needs_no_rule,
    a_plain_list_is_imported_with_a_warning_about_subdomains,
);

fn import(world: &World, content: impl AsRef<[u8]>, flags: &str) -> Outcome {
    world.write("source", content);
    let mut command = world.command(world.binary());
    command.args(["import", "source"]);
    world.spawn(command.args(flags.split_whitespace())).wait()
}

#[track_caller]
fn gives(outcome: Outcome, rules: &str) -> String {
    let outcome = outcome.exits(0);
    let text = outcome.text();
    let lines: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(lines.join(" "), rules, "{}", outcome.stderr);
    outcome.stderr
}

fn imported_rules_keep_a_plain_name_exact(world: &World) {
    let settings =
        r#"{"network": {"allowedDomains": ["a.test", "*.b.test"], "deniedDomains": ["x.b.test"]}}"#;
    import(world, settings, "--all-ports -o rules").exits(0);
    let mut shell = world.shell("--allow-file rules");
    shell.fetches("https://a.test");
    shell.fetches("http://y.x.b.test");
    shell.finish();
    for name in ["x.a.test", "b.test", "x.b.test"] {
        let fetch = ["clients/fetch", &format!("https://{name}")];
        world.run("--allow-file rules", &fetch).exits(6);
    }
    assert_eq!(world.hosts_served(), ["a.test", "y.x.b.test"]);
}

fn settings_are_imported_and_the_rest_is_listed(world: &World) {
    let settings = r#"{
        "model": "x",
        "permissions": {"allow": ["Bash(ls)", "WebFetch(domain:docs.test)"]},
        "sandbox": {"network": {
            "allowedDomains": ["*.a.test", "db.test:5432", "*", "localhost", "x\u001b[2J\n!y.test", 7],
            "deniedDomains": "*.x.a.test", "allowUnixSockets": []}}
    }"#;
    let rules = "*.a.test tcp://db.test:5432 !*.x.a.test https://docs.test http://docs.test";
    let stderr = gives(import(world, settings, ""), rules);
    assert_eq!(stderr.matches("fence: not carried over: ").count(), 5);
    assert_has(&stderr, "allowUnixSockets");
    assert_has(&stderr, "--all-ports");
    assert_lacks(&stderr, "\x1b");

    let windows = format!("\u{feff}{}", settings.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    gives(import(world, utf16, ""), rules);
}

fn squid_lists_and_configurations_are_imported(world: &World) {
    let rules = "a.test https://b.test http://b.test";
    gives(
        import(world, "# ours\n.a.test\nB.test\nb.test\n", ""),
        rules,
    );
    let every_port = "a.test:* https://b.test http://b.test tcp://b.test:1-79 tcp://b.test:81-442 tcp://b.test:444-65535";
    gives(import(world, ".a.test\nb.test", "--all-ports"), every_port);

    let configuration = "acl lan src 10.0.0.0/8\n\
        acl good dstdomain -n .a.test \\\n b.test # two\n\
        acl good dstdomain \"/etc/squid/more\"\n\
        acl bad dstdomain .x.a.test y.a.test\n\
        acl late dstdomain late.test\n\
        http_access deny bad\nhttp_access allow lan good\nhttp_access deny all\nhttp_access allow late\n";
    let rules = format!("!x.a.test !tcp://y.a.test {rules}");
    let stderr = gives(import(world, configuration, ""), &rules);
    assert_has(&stderr, "line 4: \"/etc/squid/more\"");
    assert_has(&stderr, "line 6: late");
}

fn endpoints_are_imported_bare_or_from_a_workflow(world: &World) {
    let rules = "https://a.test http://*.b.test tcp://git.test:22 https://plain.test";
    let list = "a.test:443 *.b.test:80\ngit.test:22 plain.test";
    gives(import(world, list, ""), rules);
    let forced = import(world, "plain.test", "--format harden-runner");
    gives(forced, "https://plain.test");

    let workflow = "jobs:
  one:
    steps:
      - uses: step-security/harden-runner@v2
        with:
          allowed-endpoints: >
            a.test:443
            *.b.test:80
            ${{ vars.MORE }}
      - run: curl other.test:443
  two:
    steps:
      - with: {allowed-endpoints: 'a.test:443 git.test:22 plain.test'}
";
    let stderr = gives(import(world, workflow, ""), rules);
    assert_has(&stderr, "vars.MORE");
    assert_has(&stderr, "2 steps");
}

fn a_workflows_own_variables_are_filled_in(world: &World) {
    let workflow = "env:
  HOSTS: >
    a.test:443
    b.test:80
  MORE: outer.test:443
  SECRET: ${{ secrets.HOSTS }}
jobs:
  other:
    env: {UNSET: other.test:443}
  one:
    env: {MORE: 'job.test:443'}
    steps:
      - with:
          allowed-endpoints: ${{ env.HOSTS }} ${{env.MORE}} ${{ env.UNSET }} ${{ env.SECRET }}
";
    let stderr = gives(
        import(world, workflow, ""),
        "https://a.test http://b.test https://job.test",
    );
    assert_has(&stderr, "env.UNSET");
    assert_has(&stderr, "secrets.HOSTS");
}

fn squids_refusal_of_bare_addresses_needs_no_rule(world: &World) {
    let configuration = r"acl good dstdomain .a.test 203.0.113.7
acl bare dstdom_regex ^[0-9]+\.[0-9]+\.[0-9]+\.[0-9]+$
acl bare dstdom_regex -i ^\[?[0-9a-f:]+\]?$
http_access deny CONNECT bare
http_access allow good
";
    let stderr = gives(import(world, configuration, ""), "a.test");
    assert_has(
        &stderr,
        "line 4: this is taken to refuse only bare addresses",
    );
    assert_has(&stderr, "not carried over: line 1: 203.0.113.7");
    let names_too = format!("acl bare dstdom_regex ^ads\\.\n{configuration}");
    assert_has(
        &import(world, names_too, "").exits(78).stderr,
        "a refusal cannot be carried over",
    );
}

fn a_plain_list_is_imported_with_a_warning_about_subdomains(world: &World) {
    let rules = "https://a.test http://a.test";
    let stderr = gives(import(world, "a.test\n", ""), rules);
    assert_has(&stderr, "as a plain list");
    assert_has(&stderr, "the names below it are not allowed");
    assert_lacks(
        &gives(import(world, "a.test\n", "--format squid"), rules),
        "warning",
    );
}

fn an_import_that_would_mislead_writes_nothing(world: &World) {
    let lost_deny = r#"{"allowedDomains": ["*.a.test"], "deniedDomains": ["x.*.a.test"]}"#;
    for (content, cause) in [
        (lost_deny, "a refusal cannot be carried over"),
        ("{\n\"network\": [,]}", "line 2"),
        (".a.test\nb.test:443", "--format"),
        ("these are some notes", "list of hosts"),
        ("", "no rule"),
    ] {
        assert_has(&import(world, content, "-o rules").exits(78).stderr, cause);
        assert!(!world.has("rules"));
    }
    let kept = world.write("rules", "mine");
    let outcome = import(world, "a.test", "-o rules").exits(78);
    assert_has(&outcome.stderr, "exists already");
    assert_eq!(fs::read_to_string(kept).unwrap(), "mine");
}
