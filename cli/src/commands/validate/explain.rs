//! The settings in words, for `fence validate`.

use std::collections::HashMap;
use std::path::Path;

use fence_config::paths::shown;
use fence_config::resolve::OFFLINE;
use fence_config::settings::{Variable, shown_name};
use fence_config::spec::{BackendSpec, Home, ImageSource, RunSpec, Seccomp};
use fence_config::trust::command_in_full;
use fence_config::values::show_size;
use fence_core::policy::{Net, Options};
use fence_core::ports::PortRange;
use fence_core::push::ways_around;
use fence_core::request::{GIT_PUSH, GIT_READ, WEBSOCKET};
use fence_core::rule::{Host, Rule, Scheme, Upload};
use fence_core::text::printable;

use crate::resolve::{Resolved, require_rules};

/// A longer rule pushes its own line out, not every line.
const MAX_COLUMN: usize = 40;

pub fn warnings(resolved: &Resolved) -> Vec<String> {
    let policy = &resolved.spec.policy;
    let places: HashMap<_, _> = policy.rules().iter().zip(&resolved.origins).collect();
    let shadowed = policy.shadowed().map(|(rule, by)| {
        format!(
            "{}: {rule}: its name is not checked, since {by} opens the same port to any stream",
            places[rule]
        )
    });
    // A preset that is still to be learned will allow something.
    let empty = require_rules(policy)
        .err()
        .filter(|_| resolved.unlearned.is_empty() && !resolved.is_offline)
        .map(|_| "no rule allows anything, so a run needs --allow or --net none".to_owned());
    shadowed
        .chain(empty)
        .chain(ways_around(policy, &resolved.spec.network.secrets))
        .chain(resolved.spec.warnings.clone())
        .collect()
}

/// `matches` has a count for each `redact` glob.
pub fn explain(resolved: &Resolved, matches: &[usize]) -> String {
    let policy = &resolved.spec.policy;
    let options = policy.options();
    let mut out = format!("Valid: {}\n\n", resolved.sources.join(", "));
    out += match options.net {
        Net::Allow => "Network: only what these rules allow\n",
        Net::None => "Network: none, whatever the rules say\n",
        Net::Full => "Network: every host that is not denied\n",
    };
    if resolved.is_offline {
        out += &format!("  {OFFLINE}\n");
    }
    let rules: Vec<_> = policy.rules().iter().map(Rule::to_string).collect();
    let width = rules.iter().map(|it| it.len().min(MAX_COLUMN)).max();
    let width = width.unwrap_or(0);
    for ((rule, text), place) in policy.rules().iter().zip(&rules).zip(&resolved.origins) {
        let budget = match rule.upload() {
            Some(Upload::Unlimited) => ", exempt from the default upload budget".to_owned(),
            Some(upload) => format!(", sending at most {upload} to {}", rule.upload_scope()),
            None => String::new(),
        };
        out += &format!(
            "  {text:width$}  {}{budget} ({place})\n",
            meaning(rule, options)
        );
    }
    let settings = &resolved.spec.settings;
    if let upload @ Upload::Bytes(_) = settings.max_upload() {
        out += &format!(
            "  A run may send {upload} under each rule, unless a rule's own budget covers the destination\n"
        );
    }
    if settings.denies_provider_tools() {
        out +=
            "  At an inspected host, a request to a model may not use the provider's own tools\n";
    }
    for host in policy.inspected() {
        let which = if policy.is_limited(host) {
            "only the requests that a rule names"
        } else {
            "every request that is not denied"
        };
        out += &format!("  {host} is inspected: it takes {which}, and no other port\n");
    }
    out += "\nSandbox\n";
    let rows = rows(&resolved.spec, matches);
    for (name, text) in rows.iter().filter(|(_, text)| !text.is_empty()) {
        // Only a command has lines of its own, which are printable already.
        let text = match *name {
            "command" => text.replace('\n', &format!("\n{:13}", "")),
            _ => printable(text),
        };
        out += &format!("  {name:10} {text}\n");
    }
    let beyond = (resolved.grants.granted.iter()).filter(|it| it.reaches_beyond());
    if beyond.clone().next().is_some() {
        out += "\nBeyond the public network and the workspace, so it takes trust\n";
        out.extend(beyond.map(|grant| format!("  {}\n", grant.text)));
    }
    out
}

fn rows(spec: &RunSpec, matches: &[usize]) -> Vec<(&'static str, String)> {
    let (files, settings) = (&spec.files, &spec.settings);
    let share = |source: &Path, target: &Path, writable| {
        let access = if writable { "writable" } else { "read-only" };
        format!("{} at {}, {access}", shown(source), shown(target))
    };
    let words = spec.argv.iter().map(|it| it.to_string_lossy());
    let workspace = files.workspace.as_ref();
    let workspace = workspace.map(|it| share(&it.path, &it.mount_point, it.writable));
    let mut rows = vec![
        ("command", command_in_full(words)),
        ("backend", backend(&spec.backend)),
        ("workspace", workspace.unwrap_or("none".to_owned())),
    ];
    let mounts = files.mounts.iter();
    rows.extend(mounts.map(|it| ("mount", share(&it.source, &it.target, it.writable))));
    let home = match &files.home {
        Home::Kept => "kept for this workspace".to_owned(),
        Home::Shared(name) => format!("shared as {name}"),
        Home::Ephemeral => "dropped after each run".to_owned(),
    };
    let variables = settings.env.iter().map(|variable| match variable {
        Variable::Set(name, _) => name.display().to_string(),
        Variable::Pass { name, .. } if std::env::var_os(name).is_some() => {
            format!("{} (yours)", shown_name(name))
        }
        Variable::Pass { name, .. } => format!("{} (yours, not set now)", shown_name(name)),
        Variable::Glob(glob) => format!("{glob} (yours)"),
        Variable::File { path, .. } => format!("those in {}", shown(path)),
    });
    let limits = [
        (settings.memory).map(|bytes| format!("memory {}", show_size(bytes))),
        settings.cpus.map(|cpus| format!("cpus {cpus}")),
        settings.pids.map(|pids| format!("pids {pids}")),
        (settings.shm_size).map(|bytes| format!("shm_size {}", show_size(bytes))),
        (settings.timeout).map(|time| format!("timeout {}", humantime::format_duration(time))),
    ];
    let when = |applies: bool, text: &str| applies.then(|| text.to_owned());
    let others = [
        when(files.ssh_agent, "your ssh agent"),
        when(settings.read_only_root(), "read-only root"),
        when(!settings.no_new_privileges(), "no_new_privileges off"),
        match &settings.seccomp() {
            Seccomp::Default => None,
            Seccomp::Unconfined => Some("seccomp off".to_owned()),
            Seccomp::Profile(path) => Some(format!("seccomp profile {}", shown(path))),
        },
        when(settings.allow_private(), "private addresses allowed"),
        when(settings.fail_on_deny(), "fails on a refusal"),
        (settings.log.as_ref()).map(|log| format!("logs to {}", shown(log))),
    ];
    let network = spec.network.rows().into_iter();
    rows.extend(network.map(|(name, lines)| (name, lines.join("; "))));
    let globs = (files.redact.iter().zip(matches)).map(|(glob, count)| match count {
        1 => format!("{glob} (1 match)"),
        _ => format!("{glob} ({count} matches)"),
    });
    rows.extend([
        ("hidden", listed(globs.map(Some))),
        ("home", home),
        ("variables", listed(variables.map(Some))),
        ("limits", listed(limits)),
        ("also", listed(others)),
    ]);
    rows
}

fn listed(items: impl IntoIterator<Item = Option<String>>) -> String {
    items.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn backend(backend: &BackendSpec) -> String {
    let BackendSpec::Container(container) = backend else {
        return "native".to_owned();
    };
    let mut parts = vec![container.engine_name()];
    match &container.image {
        ImageSource::Named(image) => parts.push(format!("image {image}")),
        ImageSource::Built(recipe) => {
            let base = recipe.base.as_deref().unwrap_or("the default image");
            parts.push(format!("built on {base}"));
            if !recipe.packages.is_empty() {
                parts.push(format!("with {}", recipe.packages.join(" ")));
            }
            parts.extend(recipe.script.iter().map(|_| "with a build script".into()));
        }
    }
    parts.join(", ")
}

fn meaning(rule: &Rule, options: Options) -> String {
    if let Some(pattern) = rule.request() {
        let what = match pattern.method() {
            None => "every request".to_owned(),
            Some("GET") => "GET and HEAD".to_owned(),
            Some(GIT_READ) => "git's clone and fetch".to_owned(),
            Some(GIT_PUSH) => match (pattern.refs().join(" or "), rule.is_deny()) {
                (branches, true) if branches.is_empty() => "every push".to_owned(),
                (branches, true) => format!("pushes to {branches}"),
                (branches, false) => {
                    format!("git's clone and fetch, and pushes that create or update {branches},")
                }
            },
            Some(WEBSOCKET) => "WebSockets".to_owned(),
            Some(method) => method.to_owned(),
        };
        let verb = if rule.is_deny() { "refuses" } else { "allows" };
        return format!("{verb} {what} at {pattern}");
    }
    let hosts = match rule.host() {
        Host::Exact(name) => format!("exactly {name}"),
        Host::Tree(name) => format!("{name} and every name below it"),
        Host::Below(name) => format!("every name below {name}, but not itself"),
        Host::Glob { label, parent } => format!("the names like {label} directly below {parent}"),
        Host::Net(net) if net.prefix_len() == net.max_prefix_len() => {
            format!("the address {}", net.addr())
        }
        Host::Net(net) => format!("the addresses {} to {}", net.network(), net.broadcast()),
        Host::Localhost if rule.ports().is_none() && !rule.is_deny() => {
            return "adds nothing".to_owned();
        }
        Host::Localhost if rule.scheme() == Scheme::Udp => return "adds nothing".to_owned(),
        Host::Localhost => "the host's loopback".to_owned(),
    };
    let named = !matches!(rule.host(), Host::Net(_) | Host::Localhost);
    let udp = match rule.scheme() {
        Scheme::Udp => "UDP ",
        _ => "",
    };
    let ports = match rule.ports() {
        None if named && !rule.is_deny() => "ports 80 and 443".to_owned(),
        None | Some(PortRange::ALL) => format!("every {udp}port"),
        Some(ports) if ports.first == ports.last => format!("{udp}port {ports}"),
        Some(ports) => format!("{udp}ports {ports}"),
    };
    if rule.is_deny() {
        return format!("refuses {hosts}, on {ports}");
    }
    let check = match (rule.scheme(), rule.ports()) {
        (Scheme::Udp, _) => "any datagram",
        _ if !named || !options.gate || options.net == Net::Full => "any stream",
        (Scheme::Https | Scheme::Http, _) | (_, None) => "name checked",
        (Scheme::Bare, Some(PortRange { first, last }))
            if first == last && [80, 443].contains(&first) =>
        {
            "name checked"
        }
        (Scheme::Bare, Some(ports)) if ports.contains(80) || ports.contains(443) => {
            "name checked on 80 and 443 only"
        }
        _ => "any stream",
    };
    format!("allows {hosts}, on {ports}, {check}")
}
