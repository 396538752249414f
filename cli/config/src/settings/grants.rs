//! The trust classes: what a project's setting grants or holds back, in lines that trust remembers.
//!
//! A changed line asks the user again, so each one says all that matters of its
//! setting, and rewording one costs every project a question.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fence_core::inspected::Inspected;
use fence_core::policy::Net;
use fence_core::rule::{Host, Rule, Scheme, Upload};
use fence_core::secret::Binding;
use fence_core::text::printable;
use sha2::{Digest, Sha256};

use super::{Settings, Variable};
use crate::files;
use crate::paths::{self, holds_home, shown};
use crate::trust::Reach::{self, Beyond, HandsOver, Within};
use crate::trust::{Grant, Grants, budgets};
use crate::values::{BackendChoice, Home, ProxyChoice, Seccomp, WORKSPACE};

/// Enough of SHA-256 that no other text can be made to match.
const HASH_BYTES: usize = 16;

/// It is given the project's value, and then the user's.
pub type Trust<T> = Box<dyn Fn(&mut Grader<'_>, &T, &T) + Send + Sync>;

pub struct Grader<'a> {
    grants: Grants,
    project: &'a Settings,
    /// To undo one of the user's own defaults reaches beyond what they allowed.
    user: &'a Settings,
    rules: &'a HashSet<Rule>,
    dir: &'a Path,
}

impl Settings {
    /// What these settings do as a project's in `dir`. `rules` are its own, with presets expanded.
    pub fn grants(&self, user: &Self, rules: &HashSet<Rule>, dir: &Path) -> Grants {
        let mut grader = Grader {
            grants: Grants::default(),
            project: self,
            user,
            rules,
            dir,
        };
        self.grade(user, &mut grader);
        grader.grants
    }
}

/// It gives the command nothing and takes nothing from it, so trust does not record it.
pub fn harmless<T>() -> Trust<T> {
    Box::new(|_, _, _| {})
}

/// Each value is a grant, in these words.
pub fn each<T, I: 'static>(reach: Reach, line: fn(&I) -> String) -> Trust<T>
where
    for<'a> &'a T: IntoIterator<Item = &'a I>,
{
    Box::new(move |it, values, _| {
        values
            .into_iter()
            .for_each(|value| it.grant(reach, line(value)))
    })
}

/// A switch whose value `loose` grants something, and is not the default.
pub fn opens(
    loose: bool,
    reach: Reach,
    opened: &'static str,
    held: &'static str,
) -> Trust<Option<bool>> {
    Box::new(move |it, project, user| match *project {
        Some(value) if value == loose => it.grant(reach, opened),
        Some(_) if *user == Some(loose) => it.restrict(held),
        _ => {}
    })
}

/// A switch whose value `strict` holds something back, and is not the default.
pub fn restricts(strict: bool, held: &'static str, loosened: &'static str) -> Trust<Option<bool>> {
    Box::new(move |it, project, user| match *project {
        Some(value) if value == strict => it.restrict(held),
        Some(_) if *user == Some(strict) => it.grant(Beyond, loosened),
        _ => {}
    })
}

/// A limit is a grant if it is above what the user's defaults give, and otherwise a restriction.
pub fn limit<T: PartialOrd + Copy + 'static>(
    name: &'static str,
    usual: fn(&Settings) -> Option<T>,
    show: fn(T) -> String,
) -> Trust<Option<T>> {
    Box::new(move |it, project, _| match *project {
        Some(asked) if usual(it.user).is_some_and(|usual| asked > usual) => {
            it.grant(Beyond, format!("raise {name} to {}", show(asked)))
        }
        Some(asked) => it.restrict(format!("cap {name} at {}", show(asked))),
        None => {}
    })
}

/// For a setting that has rules of its own, in one of the functions below.
pub fn graded_by<T>(grade: fn(&mut Grader<'_>)) -> Trust<T> {
    Box::new(move |it, _, _| grade(it))
}

impl Grader<'_> {
    fn grant(&mut self, reach: Reach, text: impl Display) {
        let text = printable(text.to_string());
        self.grants.granted.insert(Grant { text, reach });
    }

    fn restrict(&mut self, text: impl Display) {
        self.grants.restrictions.insert(printable(text.to_string()));
    }
}

fn beyond_if(condition: bool) -> Reach {
    if condition { Beyond } else { Within }
}

pub fn leads_to(path: &Path) -> String {
    shown(&paths::real(path).unwrap_or(path.to_owned()))
}

pub fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    data_encoding::HEXLOWER.encode(&hasher.finalize()[..HASH_BYTES])
}

pub fn rules(it: &mut Grader<'_>) {
    let mut budgets = HashMap::<Rule, Upload>::new();
    for rule in it.rules {
        if rule.is_deny() {
            it.restrict(format!("deny {}", rule.to_string().trim_start_matches('!')));
            continue;
        }
        let beyond = match rule.host() {
            // It may widen what the user lets a secret be used for.
            _ if rule.request().is_some() => true,
            Host::Net(_) => true,
            Host::Localhost => rule.ports().is_some(),
            // Only a private network has such names.
            Host::Exact(name) | Host::Tree(name) if name.labels().count() == 1 => true,
            // It goes around the user's proxy, and carries no name to check.
            _ => rule.scheme() == Scheme::Udp,
        };
        it.grant(
            beyond_if(beyond),
            format!("allow {}", rule.clone().with_upload(None)),
        );
        if let Some(upload) = rule.upload() {
            let least = budgets.entry(rule.upload_scope()).or_insert(upload);
            *least = upload.min(*least);
        }
        // Without its last such rule, an inspected host takes every request.
        if let Some(host) = rule.request().and_then(|_| Inspected::of(rule)) {
            it.restrict(format!("only listed requests to {host}"));
        }
    }
    for (scope, upload) in budgets {
        it.grants.add_budget(scope, upload, it.user);
    }
}

impl Grants {
    /// A budget that is written is a grant too, since it takes the place of any default.
    pub(crate) fn add_budget(&mut self, scope: impl Display, upload: Upload, user: &Settings) {
        let is_unlimited = upload == Upload::Unlimited;
        if !is_unlimited {
            self.restrictions.insert(budgets::restriction(&scope));
        }
        let text = budgets::grant(scope, upload);
        let reach = beyond_if(is_unlimited || upload > user.max_upload());
        self.granted.insert(Grant { text, reach });
    }
}

pub fn net(it: &mut Grader<'_>) {
    let is = |mode| [it.project, it.user].map(|layer| layer.net.map(|net| net == mode));
    let ([none, users_none], [full, users_full]) = (is(Net::None), is(Net::Full));
    restricts(true, "no network", "use the network")(it, &none, &users_none);
    opens(
        true,
        Beyond,
        "reach every host (net full)",
        "reach only listed hosts",
    )(it, &full, &users_full);
}

pub fn inspection(it: &mut Grader<'_>) {
    for host in it.project.inspected() {
        // Another port of a host could be a way around the user's rules for it.
        let beyond = host.name.labels().count() == 1 || host.port != 443;
        it.grant(beyond_if(beyond), format!("allow and inspect {host}"));
        it.restrict(format!("inspect {host}"));
    }
    for (Binding { variable, host }, _) in &it.project.secrets {
        it.grant(HandsOver, format!("send the variable {variable} to {host}"));
        it.restrict(format!("keep {variable} outside, for {host}"));
    }
}

pub fn proxy(it: &mut Grader<'_>) {
    match &it.project.proxy {
        Some(ProxyChoice::Named(proxy)) => {
            it.grant(Beyond, format!("go out through the proxy {proxy}"))
        }
        Some(ProxyChoice::None) => it.grant(Beyond, "go around your proxy"),
        Some(ProxyChoice::Host) if it.user.proxy.is_some() => {
            it.grant(Beyond, "take the proxy from your variables")
        }
        _ => {}
    }
}

pub fn dns(it: &mut Grader<'_>) {
    if it.project.dns.as_ref().is_some_and(Vec::is_empty) && it.user.dns.is_some() {
        it.grant(Beyond, "ask the host's resolver");
    }
    for addr in it.project.dns.iter().flatten() {
        it.grant(Beyond, format!("ask the resolver {addr}"));
    }
}

pub fn workspace(it: &mut Grader<'_>) {
    let (Some(path), dir) = (&it.project.workspace, it.dir) else {
        return;
    };
    let overrides = it
        .user
        .workspace
        .as_ref()
        .is_some_and(|own| !path.starts_with(own));
    // The user's globs start at the workspace, and would miss their files from another one.
    let unhides = path != dir && !it.user.redact.is_empty();
    if !path.starts_with(dir) || holds_home(path) || overrides || unhides {
        it.grant(HandsOver, format!("workspace {}", shown(path)));
    } else if path != dir {
        it.grant(Within, format!("workspace {}", shown(path)));
    }
    // Without the key, the project's own directory would be the workspace.
    if !dir.starts_with(path) {
        it.restrict(format!("no workspace but {}", shown(path)));
    }
}

pub fn mount_point(it: &mut Grader<'_>) {
    let point = it.project.mount_point();
    if point != Path::new(WORKSPACE) {
        it.grant(Within, format!("show the workspace at {}", shown(&point)));
    }
}

pub fn redact(it: &mut Grader<'_>) {
    let globs = &it.project.redact;
    // They start at the workspace, so in another they hide other files.
    let base = it.project.workspace.as_ref().filter(|path| *path != it.dir);
    let base = base.map_or(String::new(), |path| format!(" in {}", shown(path)));
    for glob in globs.iter().filter(|glob| !glob.starts_with('!')) {
        it.restrict(format!("redact {glob}{base}"));
    }
    // The last match wins, so with an exception the order counts.
    if globs.iter().any(|glob| glob.starts_with('!')) {
        let reach = beyond_if(!it.user.redact.is_empty());
        it.grant(
            reach,
            format!("make exceptions to redact ({})", globs.join(" ")),
        );
    }
}

pub fn mounts(it: &mut Grader<'_>) {
    for mount in it.project.mounts.iter().map(|asked| &asked.mount) {
        let access = if mount.writable {
            "writable"
        } else {
            "read-only"
        };
        let (source, target) = (shown(&mount.source), shown(&mount.target));
        let text = format!("mount {source} at {target}, {access}");
        // It may be what keeps a part of the workspace from being written.
        if !mount.writable && mount.source.starts_with(it.dir) {
            it.restrict(&text);
        }
        it.grant(HandsOver, text);
    }
}

pub fn home(it: &mut Grader<'_>) {
    let [project, user] =
        [it.project, it.user].map(|layer| layer.home.as_ref().map(|home| *home == Home::Ephemeral));
    restricts(true, "ephemeral home", "keep the home")(it, &project, &user);
    match (&it.project.home, &it.user.home) {
        (Some(Home::Shared(name)), _) => it.grant(HandsOver, format!("use the shared home {name}")),
        (Some(Home::Kept), Some(Home::Shared(_))) => it.restrict("no shared home"),
        _ => {}
    }
}

pub fn host_config(it: &mut Grader<'_>) {
    match it.project.host_config {
        Some(true) => it.grant(
            HandsOver,
            "read your agent's instructions, skills and settings",
        ),
        // It holds back what `--profile` would bring.
        Some(false) => it.restrict("none of your agent's instructions, skills or settings"),
        None => {}
    }
}

pub fn variables(it: &mut Grader<'_>) {
    // Only the value that wins counts, or swapping two entries would go unseen.
    let mut set = BTreeMap::new();
    for variable in &it.project.env {
        let line = match variable {
            Variable::Set(name, value) => {
                set.insert(name, value);
                continue;
            }
            Variable::Pass { name, .. } => format!("pass the variable {}", name.display()),
            Variable::Glob(glob) => format!("pass the variables {glob}"),
            Variable::File { path, .. } => format!("set the variables in {}", leads_to(path)),
        };
        it.grant(HandsOver, line);
    }
    for (name, value) in set {
        let (name, value) = (name.display(), hash([value.as_bytes()]));
        // It may be what keeps a value of the host's from being passed.
        it.restrict(format!("a fixed value for {name}"));
        it.grant(Within, format!("set {name} ({value})"));
    }
}

pub fn command(it: &mut Grader<'_>) {
    let Settings { command, args, .. } = it.project;
    if command.is_some() || args.is_some() {
        let words = hash(command.iter().chain(args).flatten().map(String::as_bytes));
        let program = command
            .iter()
            .flatten()
            .next()
            .map_or("the agent", String::as_str);
        let text = format!("run {program} ({words})");
        let whole = crate::trust::command_in_full(command.iter().chain(args).flatten());
        let verb = command.as_ref().map_or("run the agent with", |_| "run");
        (it.grants.in_full).insert(printable(&text), format!("{verb} {whole}"));
        it.grant(Within, text);
    }
}

pub fn backend(it: &mut Grader<'_>) {
    let (own, asked) = (it.user.backend(), it.project.backend);
    for (name, backend, _) in BackendChoice::ALL {
        if asked == Some(backend) && backend != own {
            let drops_image = backend == BackendChoice::Native && it.user.names_an_image();
            let reach = beyond_if(own != BackendChoice::Auto || drops_image);
            it.grant(reach, format!("use the backend {name}"));
        }
    }
}

pub fn keep(it: &mut Grader<'_>) {
    if it.project.keep() {
        it.grant(Within, "keep the container");
    }
}

/// Other programs act on a container's labels.
pub fn labels(it: &mut Grader<'_>) {
    for (key, value) in &it.project.labels {
        it.grant(Within, format!("label {key}={value}"));
    }
}

pub fn seccomp(it: &mut Grader<'_>) {
    match (&it.project.seccomp, it.user.seccomp()) {
        (Some(Seccomp::Unconfined), _) => {
            it.grant(Beyond, "filter no system calls (seccomp unconfined)")
        }
        (Some(Seccomp::Profile(path)), _) => {
            let content = hash([&*files::within(Path::new("/"), path).unwrap_or_default()]);
            it.grant(
                Beyond,
                format!("use the seccomp profile {} ({content})", shown(path)),
            );
        }
        (Some(Seccomp::Default), Seccomp::Unconfined) => it.restrict("filter system calls"),
        (Some(Seccomp::Default), Seccomp::Profile(_)) => {
            it.grant(Beyond, "use the default seccomp profile")
        }
        _ => {}
    }
}
