//! Shows what a run would do, and does none of it.

use std::ffi::OsString;

use fence_core::text::{printable, shell_word};
use fence_protocol::handover::USER;

use crate::backend::{Backend, container};
use crate::caps::Cap;
use crate::failure::Failure;
use crate::files::Layout;
use crate::output::shown;
use crate::spec::{RunSpec, Seccomp};
use crate::{environment, runs, table};

/// For `--dry-run`.
pub fn describe(plan: &RunSpec) -> Result<String, Failure> {
    let sandbox = &plan;
    let layout = Layout::plan(sandbox, &plan.policy, plan.backend.is_native(), None)?;
    let (backend, request) = match &plan.backend {
        Backend::Native => ("native".to_owned(), String::new()),
        Backend::Container(spec) => (
            spec.engine
                .map_or("docker or podman".to_owned(), |engine| engine.to_string()),
            format!(
                "\n{}\n",
                container::describe(spec, sandbox, &layout)?.trim_end()
            ),
        ),
    };
    let labels = sandbox
        .settings
        .labels
        .iter()
        .map(|(key, value)| printable(format!("{key}={value}")));
    let caps = Cap::ALL.map(|cap| (cap.name(), vec![cap_line(cap, plan)]));
    let shm = sandbox.settings.shm_size();
    let timeout = sandbox
        .settings
        .timeout
        .map(|limit| humantime::format_duration(limit).to_string());
    let first = [
        ("backend", vec![backend]),
        (
            "name",
            sandbox.settings.name.iter().map(printable).collect(),
        ),
        ("labels", labels.collect()),
        ("command", vec![command(sandbox)]),
        ("directory", vec![shown(&layout.cwd)]),
        ("policy", vec![plan.policy_summary.clone()]),
        ("mounts", mounts(plan, &layout)),
        ("variables", vec![variables(sandbox, &layout)]),
        ("hardening", vec![hardening(sandbox)]),
    ];
    let last = [
        ("shm-size", vec![table::bytes(shm)]),
        ("timeout", timeout.into_iter().collect()),
        ("warnings", layout.warnings.clone()),
    ];
    let rows = first
        .into_iter()
        .chain(sandbox.network.rows())
        .chain(caps)
        .chain(last);
    let rows = rows.filter(|(_, lines)| !lines.is_empty());
    let rows = rows.map(|(key, lines)| table::hanging(&format!("{key:11}"), &lines.join("\n")));
    Ok(rows.chain([request]).collect())
}

fn command(sandbox: &RunSpec) -> String {
    let words = runs::masked_command(sandbox);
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

fn mounts(plan: &RunSpec, layout: &Layout) -> Vec<String> {
    let system = "ro the host's system, and the tools on your PATH";
    let named = layout.mounts.iter().map(|mount| {
        let mode = if mount.writable { "rw" } else { "ro" };
        format!(
            "{mode} {} from {}",
            shown(&mount.target),
            shown(&mount.source)
        )
    });
    let system = plan.backend.is_native().then(|| system.to_owned());
    system.into_iter().chain(named).collect()
}

fn variables(sandbox: &RunSpec, layout: &Layout) -> String {
    let all = environment::compose(layout.env.clone(), &sandbox.env, &layout.cwd);
    let name = |(name, _): &(OsString, OsString)| printable(name.as_encoded_bytes());
    all.iter().map(name).collect::<Vec<_>>().join(" ")
}

fn hardening(sandbox: &RunSpec) -> String {
    let settings = &sandbox.settings;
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

fn cap_line(cap: Cap, plan: &RunSpec) -> String {
    let caps = &plan.settings.limits();
    let outlook = match &plan.backend {
        Backend::Native => cap.outlook().map(str::to_owned),
        Backend::Container(spec) => engine_outlook(cap, spec.engine),
    };
    let verdict = match outlook {
        _ if cap.limits_nothing(caps) => "which is every core".to_owned(),
        Ok(how) => format!("enforced by {how}"),
        Err(why) if cap.is_asked(caps) => format!("not enforced, so the run would fail: {why}"),
        Err(why) => format!("not enforced: {why}"),
    };
    let origin = if cap.is_asked(caps) { "" } else { " (default)" };
    let outer = (cap
        .shown_outer_limit(caps)
        .filter(|_| plan.backend.is_native()))
    .map(|limit| format!("; the cgroup that fence runs in allows only {limit}"))
    .unwrap_or_default();
    format!("{}{origin}, {verdict}{outer}", cap.shown(caps))
}

fn engine_outlook(cap: Cap, wanted: Option<crate::backend::EngineKind>) -> Result<String, String> {
    static ENGINES: std::sync::OnceLock<Vec<container::EngineReport>> = std::sync::OnceLock::new();
    let (kind, facts) = (ENGINES.get_or_init(container::engines).iter())
        .filter(|engine| wanted.is_none_or(|kind| kind == engine.kind))
        .find_map(|engine| Some((engine.kind, engine.found.as_ref().ok()?)))
        .ok_or("no engine answers")?;
    match cap.is_among(facts.enforces) {
        true => Ok(kind.to_string()),
        false => Err(format!("{kind} has no cgroup controller for it here")),
    }
}

/// For `--print-entrypoint`: the steps of init's `run`, in its order.
pub fn entrypoint(plan: &RunSpec) -> String {
    let (sandbox, native) = (plan, plan.backend.is_native());
    let settings = &sandbox.settings;
    let become_user =
        format!("Run as {USER}, with every capability dropped and the bounding set empty");
    let start = format!("Start the command: {}", command(sandbox));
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
