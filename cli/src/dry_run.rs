//! Shows what a run would do, and does none of it.

use std::ffi::OsString;

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::{BackendSpec, RunSpec, Seccomp};
use fence_core::text::{printable, shell_word};
use fence_protocol::StepError;
use fence_protocol::handover::USER;
use fence_runtime::backend::container;
use fence_runtime::limits::Resource;
use fence_runtime::workspace::{Layout, environment};
use fence_runtime::{messages, state};

use crate::ui::table;

/// For `--dry-run`.
pub fn describe(spec: &RunSpec) -> Result<String, Failure> {
    let layout = Layout::plan(spec, &spec.policy, spec.backend.is_native(), None)?;
    let (backend, request) = match &spec.backend {
        BackendSpec::Native => ("native".to_owned(), String::new()),
        BackendSpec::Container(container_spec) => (
            container_spec
                .engine
                .map_or("docker or podman".to_owned(), |engine| engine.to_string()),
            format!(
                "\n{}\n",
                container::describe(container_spec, spec, &layout)?.trim_end()
            ),
        ),
    };
    let labels = spec
        .settings
        .labels
        .iter()
        .map(|(key, value)| printable(format!("{key}={value}")));
    let limits = Resource::ALL.map(|resource| (resource.name(), vec![cap_line(resource, spec)]));
    let shm = spec.settings.shm_size();
    let timeout = spec
        .settings
        .timeout
        .map(|limit| humantime::format_duration(limit).to_string());
    let first = [
        ("backend", vec![backend]),
        ("name", spec.settings.name.iter().map(printable).collect()),
        ("labels", labels.collect()),
        ("command", vec![command(spec)]),
        ("directory", vec![shown(&layout.cwd)]),
        ("policy", vec![spec.policy_summary.clone()]),
        ("mounts", mounts(spec, &layout)),
        ("variables", vec![variables(spec, &layout)]),
        ("hardening", vec![hardening(spec)]),
    ];
    let last = [
        ("shm-size", vec![messages::bytes(shm)]),
        ("timeout", timeout.into_iter().collect()),
        ("warnings", layout.warnings.clone()),
    ];
    let rows = first
        .into_iter()
        .chain(spec.network.rows())
        .chain(limits)
        .chain(last);
    let rows = rows.filter(|(_, lines)| !lines.is_empty());
    let rows = rows.map(|(key, lines)| table::hanging(&format!("{key:11}"), &lines.join("\n")));
    Ok(rows.chain([request]).collect())
}

fn command(spec: &RunSpec) -> String {
    let words = state::masked_command(spec);
    let words: Vec<_> = words
        .iter()
        .map(|word| printable(shell_word(word)))
        .collect();
    if words.is_empty() {
        "(none given)".to_owned()
    } else {
        words.join(" ")
    }
}

fn mounts(spec: &RunSpec, layout: &Layout) -> Vec<String> {
    let system = "ro the host's system, and the tools on your PATH";
    let named = layout.mounts.iter().map(|mount| {
        let mode = if mount.writable { "rw" } else { "ro" };
        format!(
            "{mode} {} from {}",
            shown(&mount.target),
            shown(&mount.source)
        )
    });
    let system = spec.backend.is_native().then(|| system.to_owned());
    system.into_iter().chain(named).collect()
}

fn variables(spec: &RunSpec, layout: &Layout) -> String {
    let all = environment::compose(layout.env.clone(), &spec.env, &layout.cwd);
    let name = |name: &OsString| printable(name.as_encoded_bytes());
    all.keys().map(name).collect::<Vec<_>>().join(" ")
}

fn hardening(spec: &RunSpec) -> String {
    let settings = &spec.settings;
    let seccomp = match &settings.seccomp() {
        Seccomp::Default => "default".to_owned(),
        Seccomp::Unconfined => "unconfined".to_owned(),
        Seccomp::Profile(path) => shown(path),
    };
    format!(
        "no_new_privileges={} seccomp={seccomp} readonly_root={}",
        settings.no_new_privileges(),
        settings.read_only_root()
    )
}

fn cap_line(resource: Resource, spec: &RunSpec) -> String {
    let limits = &spec.settings.limits();
    let outlook = match &spec.backend {
        BackendSpec::Native => resource.outlook().map(str::to_owned),
        BackendSpec::Container(container_spec) => engine_outlook(resource, container_spec.engine),
    };
    let verdict = match outlook {
        _ if resource.limits_nothing(limits) => "which is every core".to_owned(),
        Ok(how) => format!("enforced by {how}"),
        Err(why) if resource.is_asked(limits) => {
            format!("not enforced, so the run would fail: {why}")
        }
        Err(why) => format!("not enforced: {why}"),
    };
    let origin = if resource.is_asked(limits) {
        ""
    } else {
        " (default)"
    };
    let outer = (resource
        .shown_outer_limit(limits)
        .filter(|_| spec.backend.is_native()))
    .map(|limit| format!("; the cgroup that fence runs in allows only {limit}"))
    .unwrap_or_default();
    format!("{}{origin}, {verdict}{outer}", resource.shown(limits))
}

fn engine_outlook(
    resource: Resource,
    wanted: Option<fence_config::spec::EngineKind>,
) -> Result<String, StepError> {
    static ENGINES: std::sync::OnceLock<Vec<container::EngineReport>> = std::sync::OnceLock::new();
    let (kind, facts) = (ENGINES.get_or_init(container::engines).iter())
        .filter(|engine| wanted.is_none_or(|kind| kind == engine.kind))
        .find_map(|engine| Some((engine.kind, engine.found.as_ref().ok()?)))
        .ok_or("no engine answers")?;
    match facts.enforces.has(resource) {
        true => Ok(kind.to_string()),
        false => Err(format!("{kind} has no cgroup controller for it here").into()),
    }
}

/// For `--print-entrypoint`: the steps of init's `run`, in its order.
pub fn entrypoint(spec: &RunSpec) -> String {
    let (spec, native) = (spec, spec.backend.is_native());
    let settings = &spec.settings;
    let become_user =
        format!("Run as {USER}, with every capability dropped and the bounding set empty");
    let start = format!("Start the command: {}", command(spec));
    let steps = [
        (
            true,
            "Close its own memory and descriptors to other processes",
        ),
        (
            true,
            "Receive the command, the variables and the streams from fence",
        ),
        (true, "Bring up the loopback, and route every address to it"),
        (
            true,
            "Open the sockets for DNS and the gate, and hand them to netd",
        ),
        (true, "Load the nftables ruleset (--print-ruleset shows it)"),
        (
            !native,
            "Start the set relay, if netd may not write the sets itself",
        ),
        (
            true,
            "Wait for netd's word that the fence stands; without it, exit 77",
        ),
        (
            !native,
            "Fit the image to the sandbox: its resolver, hosts, user and home",
        ),
        (true, &become_user),
        (settings.no_new_privileges(), "Set no_new_privs"),
        (
            settings.seccomp() != Seccomp::Unconfined,
            "Install fence's seccomp filter",
        ),
        (
            true,
            "Open the command's streams, and its terminal if it has one",
        ),
        (true, "Report to fence, and wait for its word to start"),
        (true, &start),
        (
            true,
            "Pass on signals and reap, until the command, fence or netd ends",
        ),
        (
            true,
            "Exit, at which the kernel kills every process in the sandbox",
        ),
    ];
    let taken = steps.iter().filter(|(taken, _)| *taken).zip(1..);
    taken
        .map(|((_, step), number)| table::hanging(&format!("{number:2}. "), step))
        .collect()
}
