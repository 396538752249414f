use std::fs;

use super::*;

/// What a project's Agentfile grants, given the user's config.yaml. A `+` marks what reaches beyond.
fn granted(user: &str, agentfile: &str) -> Vec<String> {
    let root = tempfile::tempdir().unwrap();
    let root = root.path().canonicalize().unwrap();
    let (dir, config) = (root.join("project"), root.join("config/fence"));
    fs::create_dir_all(dir.join("sub")).unwrap();
    fs::create_dir_all(&config).unwrap();
    std::os::unix::fs::symlink("/usr", dir.join("link")).unwrap();
    fs::write(dir.join("rules"), "a.test !b.test").unwrap();
    fs::write(dir.join("Agentfile"), agentfile).unwrap();
    fs::write(config.join("config.yaml"), user).unwrap();
    let layers = Layers {
        user: super::user(Some(&config), &dir),
        project: project(&dir, None),
        ..Layers::default()
    };
    let loaded = layers.load(Options::default(), None).unwrap();
    let Grants {
        granted,
        restrictions,
        ..
    } = layers.grants(&loaded.of_project, &dir);
    let mark = |beyond| if beyond { "+" } else { "" };
    let granted = granted
        .iter()
        .map(|grant| format!("{}{}", mark(grant.reaches_beyond()), grant.text));
    let lines = granted.chain(restrictions.iter().map(|text| format!("-{text}")));
    lines
        .map(|line| line.replace(root.to_str().unwrap(), ""))
        .collect()
}

#[test]
fn grants_beyond_the_workspace_and_public_network_are_marked() {
    for (user, agentfile) in [
        ("", "network: {allow: 203.0.113.7}"),
        ("", "network: {allow: 'localhost:80'}"),
        ("", "network: {mode: full}"),
        ("", "network: {gate: false}"),
        ("", "network: {allow_private: true}"),
        ("", "network: {log: events}"),
        ("", "mounts: /usr"),
        ("", "workspace: {path: ..}"),
        ("", "workspace: {path: link}"),
        ("", "agent: {env_passthrough: A}"),
        ("", "agent: {env_passthrough: A*}"),
        ("", "env_files: .env"),
        ("", "ssh_agent: true"),
        ("", "home: {shared: x}"),
        ("", "profile: pi"),
        ("", "container: {no_new_privileges: false}"),
        ("", "container: {seccomp_profile: unconfined}"),
        ("", "container: {seccomp_profile: /etc/passwd}"),
        ("", "limits: {pids: 5000}"),
        ("limits: {timeout: 1m}", "limits: {timeout: 2m}"),
        ("network: {mode: none}", "network: {mode: allow}"),
        ("workspace: {writable: no}", "workspace: {writable: yes}"),
        ("redact: sub/.env", "workspace: {path: sub}"),
        ("home: ephemeral", "home: workspace"),
        ("container: {image: x}", "backend: native"),
    ] {
        let lines = granted(user, agentfile);
        assert!(
            lines.iter().any(|line| line.starts_with('+')),
            "{agentfile}: {lines:?}"
        );
        assert_eq!(
            granted(agentfile, ""),
            [""; 0],
            "the user's own {agentfile}"
        );
    }
}

#[test]
fn grants_are_the_projects_own_with_presets_and_links_followed() {
    let agentfile = "network: {presets: openrouter, allow_files: rules}\nmounts: link:/x:ro\nredact: .env\n\
                     workspace: {path: ., writable: false}\nlimits: {memory: 64m}";
    assert_eq!(
        granted(
            "network: {presets: openrouter, allow: [a.test, c.test]}",
            agentfile
        ),
        [
            "allow a.test",
            "allow https://openrouter.ai",
            "+mount /usr at /x, read-only",
            "-cap memory at 64M",
            "-deny b.test",
            "-read-only workspace",
            "-redact .env"
        ]
    );
}

#[test]
fn values_and_scripts_count_by_their_hashes() {
    for form in [
        "env: {A: @}",
        "agent: {command: [x, @]}",
        "agent: {args: @}",
        "agent: {build_script: @}",
    ] {
        let [one, two] =
            ["hunter1", "hunter2"].map(|value| granted("", &form.replace('@', value)).concat());
        assert!(
            one != two && !one.contains("hunter") && one.contains('+') == form.contains("script"),
            "{one}"
        );
    }
}

#[test]
fn a_budget_is_a_restriction_and_its_size_is_a_grant() {
    assert_eq!(
        granted("", "network: {allow: [a.test upload=5M, a.test upload=9M]}"),
        [
            "allow a.test",
            "upload up to 5M to a.test",
            "-an upload budget for a.test"
        ]
    );
    for (user, agentfile) in [
        ("", "network: {allow: a.test upload=unlimited}"),
        (
            "network: {max_upload: 1M}",
            "network: {allow: a.test upload=5M}",
        ),
        (
            "network: {max_upload: 1M}",
            "network: {presets: github upload=5M}",
        ),
        (
            "network: {max_upload: 1M}",
            "network: {max_upload: unlimited}",
        ),
        (
            "network: {provider_tools: deny}",
            "network: {provider_tools: allow}",
        ),
    ] {
        let lines = granted(user, agentfile);
        assert!(
            lines.iter().any(|it| it.starts_with('+')),
            "{agentfile}: {lines:?}"
        );
    }
}
