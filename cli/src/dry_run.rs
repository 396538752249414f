//! Shows what a run would do, and does none of it.

use std::ffi::OsString;

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::{BackendSpec, EngineKind, RunSpec, Seccomp};
use fence_core::text::printable;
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
        BackendSpec::Container(own) => {
            let request = container::describe(own, spec, &layout)?;
            (own.engine_name(), format!("\n{}\n", request.trim_end()))
        }
    };
    let settings = &spec.settings;
    let label = |(key, value)| printable(format!("{key}={value}"));
    let mut rows = vec![
        ("backend", vec![backend]),
        ("name", settings.name.iter().map(printable).collect()),
        ("labels", settings.labels.iter().map(label).collect()),
        ("command", vec![command(spec)]),
        ("directory", vec![shown(&layout.cwd)]),
        ("copy", Vec::from_iter(about_copy(spec))),
        ("policy", vec![spec.policy_summary.clone()]),
        ("mounts", mounts(spec, &layout)),
        (
            "devices",
            layout.devices.iter().map(|it| shown(it)).collect(),
        ),
        ("variables", vec![variables(spec, &layout)]),
        ("hardening", vec![hardening(spec)]),
    ];
    rows.extend(spec.network.rows());
    rows.extend(Resource::ALL.map(|it| (it.name(), vec![limit(it, spec)])));
    let timeout = settings.timeout.map(humantime::format_duration);
    rows.extend([
        ("shm-size", vec![messages::bytes(settings.shm_size())]),
        ("timeout", timeout.iter().map(ToString::to_string).collect()),
        ("warnings", layout.warnings.clone()),
    ]);
    let rows = rows.iter().filter(|(_, lines)| !lines.is_empty());
    let rows = rows.map(|(key, lines)| table::hanging(&format!("{key:11}"), &lines.join("\n")));
    Ok(rows.chain([request]).collect())
}

fn about_copy(spec: &RunSpec) -> Option<String> {
    let workspace = spec
        .files
        .workspace
        .as_ref()
        .filter(|_| spec.works_in_copy())?;
    let what = match &spec.settings.reuse_copy {
        Some(run) => format!("go on in the private copy of {}", printable(run)),
        None => format!(
            "get a private copy of {}, and git's objects read-only",
            shown(&workspace.path)
        ),
    };
    Some(format!(
        "the command would {what}; only `fence apply` would change the workspace"
    ))
}

fn command(spec: &RunSpec) -> String {
    match &state::masked_command(spec)[..] {
        [] => "(none given)".to_owned(),
        words => fence_config::trust::command_in_full(words),
    }
}

fn mounts(spec: &RunSpec, layout: &Layout) -> Vec<String> {
    let mut lines = Vec::new();
    if spec.backend.is_native() {
        lines.push("ro the host's system, and the tools on your PATH".to_owned());
    }
    for mount in &layout.mounts {
        let mode = if mount.writable { "rw" } else { "ro" };
        let (target, source) = (shown(&mount.target), shown(&mount.source));
        lines.push(format!("{mode} {target} from {source}"));
    }
    lines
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
        "no_new_privileges={} seccomp={seccomp} readonly_root={}{}",
        settings.no_new_privileges(),
        settings.read_only_root(),
        if settings.nested() {
            " nested=true"
        } else {
            ""
        }
    )
}

fn limit(resource: Resource, spec: &RunSpec) -> String {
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
    let mut line = resource.shown(limits).to_string();
    if !resource.is_asked(limits) {
        line += " (default)";
    }
    line += &format!(", {verdict}");
    if let (Some(outer), BackendSpec::Native) = (resource.shown_outer_limit(limits), &spec.backend)
    {
        line += &format!("; the cgroup that fence runs in allows only {outer}");
    }
    line
}

fn engine_outlook(resource: Resource, wanted: Option<EngineKind>) -> Result<String, StepError> {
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
    let in_container = !spec.backend.is_native();
    let mut steps = vec![
        "Close its own memory and descriptors to other processes",
        "Receive the command, the variables and the streams from fence",
        "Bring up the loopback, and route every address to it",
        "Open the sockets for DNS and the gate, and hand them to netd",
        "Load the nftables ruleset (--print-ruleset shows it)",
    ];
    if in_container {
        steps.push("Start the set relay, if netd may not write the sets itself");
    }
    steps.push("Wait until netd is ready; if it fails, exit 77");
    if in_container {
        steps.push("Fit the image to the sandbox: its resolver, hosts, user and home");
    }
    let become_user =
        format!("Run as {USER}, with every capability dropped and the bounding set empty");
    steps.push(&become_user);
    if spec.settings.no_new_privileges() {
        steps.push("Set no_new_privs");
    }
    if spec.settings.seccomp() != Seccomp::Unconfined {
        steps.push("Install fence's seccomp filter");
    }
    let start = format!("Start the command: {}", command(spec));
    steps.extend([
        "Open the command's streams, and its terminal if it has one",
        "Report to fence, and wait until it says to start",
        &start,
        "Pass on signals and reap, until the command, fence or netd ends",
        "Exit, at which the kernel kills every process in the sandbox",
    ]);
    let line = |(number, step)| table::hanging(&format!("{number:2}. "), step);
    (1..).zip(steps).map(line).collect()
}
