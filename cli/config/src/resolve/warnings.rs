//! Warnings about settings that switch a protection off. They are the same on every backend.

use std::collections::BTreeSet;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use fence_core::policy::{Net, Policy};
use fence_core::rule::{Host, Rule};

use super::Request;
use crate::paths::{self, shown};
use crate::problem::Remark;
use crate::spec::{RunSpec, Seccomp};

/// Servers that run programs on the host for their clients, by their sockets' paths in a runtime directory.
const SERVERS: [(&str, &str); 15] = [
    ("docker.sock", "Docker"),
    ("podman/podman.sock", "Podman"),
    ("containerd/containerd.sock", "containerd"),
    ("docker/containerd/containerd.sock", "containerd"),
    ("k3s/containerd/containerd.sock", "containerd"),
    ("crio/crio.sock", "CRI-O"),
    ("buildkit/buildkitd.sock", "BuildKit"),
    ("libvirt/libvirt-sock", "libvirt"),
    ("libvirt/virtqemud-sock", "libvirt"),
    ("incus/unix.socket", "Incus or LXD"),
    ("lxd/unix.socket", "Incus or LXD"),
    ("dbus/system_bus_socket", "D-Bus"),
    ("bus", "D-Bus"),
    ("systemd/private", "systemd"),
    ("systemd/io.systemd.Manager", "systemd"),
];
const RUNTIME_DIRS: [&str; 3] = ["/run", "/var/lib", "/var/snap/lxd/common"];
const RUNTIME_DIRS_IN_HOME: [&str; 5] = [
    ".docker/run",
    ".docker/desktop",
    ".colima/default",
    ".orbstack/run",
    ".rd",
];
/// Variables that give such a socket any name, and what precedes its path in them.
const ADDRESSES: [(&str, &str, &str); 5] = [
    ("DOCKER_HOST", "unix://", "Docker"),
    ("CONTAINER_HOST", "unix://", "Podman"),
    ("CONTAINERD_ADDRESS", "", "containerd"),
    ("DBUS_SESSION_BUS_ADDRESS", "unix:path=", "D-Bus"),
    ("DBUS_SYSTEM_BUS_ADDRESS", "unix:path=", "D-Bus"),
];

pub fn of(spec: &RunSpec) -> Vec<String> {
    let (files, mut warnings) = (&spec.files, Vec::new());
    if !spec.settings.no_new_privileges() {
        warnings.push("no_new_privileges is off, so in a container a set-uid program makes the command root, and promise 6 does not hold".to_owned());
    }
    if spec.settings.seccomp() == Seccomp::Unconfined {
        warnings.push("seccomp is unconfined, so the command may make any system call; promise 6 does not hold".to_owned());
    }
    if spec.settings.nested() {
        warnings.push("--nested opens much more of the kernel to the command, such as its own mounts and nftables, and so more of the kernel's flaws".to_owned());
    }
    let mut shares = Vec::from_iter(files.mounts.iter().map(|it| &*it.source));
    shares.extend(files.workspace.iter().map(|it| &*it.path));
    warnings.extend(sockets(&shares));
    warnings.extend(own_binary(spec));
    let shows_project = |it: &&Path| it.starts_with(&spec.project) || spec.project.starts_with(it);
    if files.workspace.is_none() && !files.redact.is_empty() && shares.iter().any(shows_project) {
        warnings.push("`redact` hides only the workspace's files, and this run has no workspace, so its mounts hide nothing".to_owned());
    }
    warnings
}

/// A wheel puts fence in a virtualenv, and that is often in the project.
fn own_binary(spec: &RunSpec) -> Option<String> {
    let binary = std::env::current_exe().ok()?;
    let copied = spec
        .files
        .workspace
        .as_ref()
        .filter(|_| spec.works_in_copy());
    let is_shared = (spec.files.writable_paths().iter())
        .any(|it| binary.starts_with(it) && copied.is_none_or(|workspace| workspace.path != *it));
    is_shared.then(|| format!(
        "fence itself is at {}, where the command can replace it, and so choose what your next fence does; \
         install it outside, as `uv tool install` and `pipx install` do",
        shown(&binary)
    ))
}

/// It goes by names and usual places: nothing is connected to, and no share is searched.
fn sockets(shares: &[&Path]) -> BTreeSet<String> {
    let mut dirs = Vec::from(RUNTIME_DIRS.map(PathBuf::from));
    dirs.push(format!("/run/user/{}", nix::unistd::getuid()).into());
    dirs.extend(std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from));
    dirs.extend(
        (paths::home().iter()).flat_map(|home| RUNTIME_DIRS_IN_HOME.map(|it| home.join(it))),
    );
    dirs.extend(shares.iter().map(PathBuf::from));
    let mut candidates = Vec::new();
    for (path, server) in SERVERS.map(|(path, server)| (Path::new(path), server)) {
        candidates.extend(dirs.iter().map(|dir| (dir.join(path), server)));
        let name = path.file_name().unwrap_or_default();
        for share in shares {
            let is_it = share.ends_with(name) && !share.is_dir();
            let place = if is_it {
                share.into()
            } else {
                share.join(name)
            };
            candidates.push((place, server));
        }
    }
    for (variable, prefix, server) in ADDRESSES {
        if let Some(rest) = std::env::var(variable)
            .unwrap_or_default()
            .strip_prefix(prefix)
        {
            candidates.extend(rest.split([',', ';']).next().map(|it| (it.into(), server)));
        }
    }
    let warning = |(path, server): (PathBuf, &str)| {
        let is_socket = path.metadata().ok()?.file_type().is_socket();
        let path = path.canonicalize().ok()?;
        (is_socket && shares.iter().any(|it| path.starts_with(it))).then(|| format!(
            "the sandbox can reach {}, the socket of {server}; this voids the sandbox, even if it is mounted \
             read-only, since the command can use it to run programs on the host, with the host's files and network",
            shown(&path)
        ))
    };
    candidates.into_iter().filter_map(warning).collect()
}

/// fence reads only the current directory's Agentfile, or the one that `-c` names.
pub fn unused_agentfiles(request: &Request, here: &Path, workspace: &Path) -> BTreeSet<String> {
    let own = here.join("Agentfile");
    let in_use = (request.config.as_ref()).map_or(own.clone(), |it| here.join(it));
    let nearest =
        |dir: &Path| (dir.ancestors().map(|it| it.join("Agentfile"))).find(|it| it.is_file());
    let warning = |file: PathBuf| {
        format!(
            "{0} is not in use, so its rules and `redact` do not apply; run fence in its directory, \
         or pass -c {0} (--no-config silences this)",
            shown(&file)
        )
    };
    // Whoever passes -c knows that it replaces the usual one.
    let dirs = [here, workspace]
        .into_iter()
        .filter(|dir| !request.no_config && (request.config.is_none() || *dir != here));
    (dirs.filter_map(nearest))
        .filter(|file| *file != own && file.canonicalize().ok() != in_use.canonicalize().ok())
        .map(warning)
        .collect()
}

pub fn open_network(policy: &Policy) -> Vec<Remark> {
    let is_name = |rule: &Rule| !matches!(rule.host(), Host::Net(_) | Host::Localhost);
    let mut lines = Vec::new();
    if policy.options().net == Net::Full {
        lines.push("--net full lets the command reach every host");
        if policy.rules().iter().any(|it| it.is_deny() && is_name(it)) {
            lines.push(
                "under --net full a denied name only fails to resolve; its addresses stay open",
            );
        }
    }
    Vec::from_iter(lines.into_iter().map(|line| Remark::Warning(line.into())))
}
