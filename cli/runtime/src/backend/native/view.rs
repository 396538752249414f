//! What the native sandbox shows of the host, as a list of steps on an empty root.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::{fs, io};

use fence_config::paths;
use fence_config::spec::{HOSTNAME, HOSTS_FILE, Mount};
use fence_protocol::handover::{self, HOME};

use super::tools::Tools;
use super::{installs, private};
use crate::backend::{Blueprint, INIT_BINARY};
use crate::sys::files;
use crate::sys::identity::Identity;
use crate::workspace::copy::Overlay;
use crate::workspace::environment::Variables;

const SYSTEM: [&str; 15] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/opt",
    "/nix/store",
    "/gnu/store",
    "/var/lib/ca-certificates",
    // What is installed, and what could be.
    "/var/lib/dpkg",
    "/var/lib/apt/lists",
    "/var/lib/rpm",
    "/var/lib/pacman",
];
/// The host's /etc. At the same depth, so that its relative links still work.
const HOST_ETC: &str = "/.etc";
const SSH_CONFIGS: &str = "/etc/ssh/ssh_config.d";
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const LINKS: [(&str, &str); 7] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/var/run", "/run"),
    ("/home/sandbox", HOME),
];

pub struct View {
    pub steps: Vec<(PathBuf, Step)>,
    pub env: Variables,
}

pub enum Step {
    /// A host path, read-only.
    Show(PathBuf),
    /// The same, but the sandbox does without it if it cannot be reached.
    Offer(PathBuf),
    Device(PathBuf),
    /// One of the layout's mounts, with its index.
    Share(usize, Mount),
    /// An overlay of two shares, which it then takes out of sight: the lower one, and its layer.
    Overlay(PathBuf, PathBuf),
    /// What the sandbox has at this other path, and whether it may be written.
    Repeat(PathBuf, bool),
    /// An empty tmpfs, with its options.
    Scratch(String),
    Terminals,
    Link(PathBuf),
    /// Its contents and mode.
    File(Cow<'static, [u8]>, u32),
    /// A file among the host's, in place of any that is there.
    Cover(Vec<u8>),
    /// A step that takes nothing from the host, and that the sandbox does without if it fails.
    Try(Box<Step>),
    /// Covers what is there with something empty and unreadable.
    Hide,
}

impl View {
    pub fn plan(
        blueprint: &Blueprint<'_>,
        identity: &Identity,
        ids: (u32, u32),
    ) -> io::Result<Self> {
        let Blueprint {
            spec: sandbox,
            layout,
            resolv_conf,
            ..
        } = blueprint;
        let mut view = Self {
            steps: Vec::new(),
            env: Variables::new(),
        };
        let mut system = view.system();
        view.etc(ids, resolv_conf.to_string())?;
        view.ssh_config();
        view.own(sandbox.settings.shm_size());
        (layout.devices.iter()).for_each(|it| view.add(it, Step::Device(it.clone())));

        // A home under /opt or /usr is still the caller's home.
        let home = paths::home();
        let covered = home.as_ref().filter(|home| {
            home.is_dir()
                && system
                    .iter()
                    .any(|dir| home.starts_with(dir) && dir != *home)
        });
        view.steps
            .extend(covered.map(|home| (home.clone(), Step::Scratch("mode=755".to_owned()))));

        system.push("/etc".into());
        // A workspace that is read-only today may have been writable yesterday.
        let writable = layout.mounts.iter().filter(|mount| mount.writable);
        let writable: Vec<&Path> = (writable.map(|mount| mount.source.as_path()))
            .chain(sandbox.files.workspace.iter().map(|it| it.path.as_path()))
            .collect();
        let mut tools = Tools::find(&system, home.as_deref(), &writable);
        let for_installs = installs::prepare(layout, home.as_deref(), &mut tools);
        let (sandbox_home, shares): (Vec<_>, Vec<_>) = (layout.mounts.iter().enumerate())
            .map(|(index, mount)| (mount.target.clone(), Step::Share(index, mount.clone())))
            .partition(|(target, _)| target == Path::new(HOME));
        // Before the tools, which lie inside it if the caller's home has the same path.
        view.steps.extend(sandbox_home);
        for path in tools.shown {
            view.add(path.clone(), Step::Offer(path));
        }
        for (at, target) in tools.links {
            view.add(at, Step::Link(target));
        }
        (tools.hidden.into_iter()).for_each(|path| view.add(path, Step::Hide));
        view.steps.extend(for_installs);
        for (at, text) in tools.files {
            view.add(at, Step::File(text.into_bytes().into(), 0o444));
        }
        view.env = tools.env;

        if matches!(identity, Identity::BareRoot { .. }) {
            let hidden = private::find(&view.steps);
            view.steps
                .extend(hidden.into_iter().map(|path| (path, Step::Hide)));
        }
        let pem = sandbox.network.ca_certificates() + blueprint.ca_certificate;
        for (at, store) in layout.trust_stores(&pem, tools.java_stores, read_public) {
            view.add(at, Step::Try(Step::Cover(store).into()));
        }
        view.shares(shares, &layout.overlays);
        Ok(view)
    }

    /// An overlay is made aside, and then takes its place among the shares.
    fn shares(&mut self, shares: Vec<(PathBuf, Step)>, overlays: &[Overlay]) {
        let is_part = |at: &PathBuf| overlays.iter().any(|it| it.lower == *at || it.layer == *at);
        let (parts, mut shares): (Vec<_>, Vec<_>) =
            shares.into_iter().partition(|it| is_part(&it.0));
        self.steps.extend(parts);
        for overlay in overlays {
            let aside = overlay.lower.with_file_name("merged");
            self.add(
                &aside,
                Step::Overlay(overlay.lower.clone(), overlay.layer.clone()),
            );
            let repeat = |at: &PathBuf| (at.clone(), Step::Repeat(aside.clone(), overlay.writable));
            shares.splice(0..0, overlay.targets.iter().map(repeat));
        }
        shares.sort_by_key(|(at, _)| at.components().count());
        self.steps.extend(shares);
    }

    /// Returns the directories that are shown.
    fn system(&mut self) -> Vec<PathBuf> {
        let mut shown = Vec::new();
        for path in SYSTEM.map(Path::new) {
            if let Ok(target) = path.read_link() {
                self.add(path, Step::Link(target));
            } else if path.is_dir() {
                self.add(path, Step::Show(path.into()));
            } else {
                continue;
            }
            shown.push(path.to_owned());
        }
        shown
    }

    /// /etc is a directory of links into the host's, and a few files of our own. A
    /// file mounted over the host's would vanish when the host replaced that file.
    fn etc(&mut self, (uid, gid): (u32, u32), resolv_conf: String) -> io::Result<()> {
        let with = |path: &str, entry: String| handover::with_entry(&files::text(path), &entry);
        let shell = if Path::new("/bin/bash").exists() {
            "/bin/bash"
        } else {
            "/bin/sh"
        };
        let own = [
            ("resolv.conf", resolv_conf),
            ("hosts", HOSTS_FILE.to_owned()),
            ("hostname", format!("{HOSTNAME}\n")),
            // The host's may name daemons that are out of reach.
            ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n".to_owned()),
            ("passwd", with("/etc/passwd", handover::passwd_entry(uid, gid, shell))),
            ("group", with("/etc/group", handover::group_entry(gid))),
        ];
        self.add(HOST_ETC, Step::Show("/etc".into()));
        for entry in fs::read_dir("/etc")? {
            let entry = entry?;
            if own.iter().all(|(name, _)| entry.file_name() != *name) {
                // Programs read the time zone's name from where /etc/localtime points.
                let same = entry
                    .file_type()?
                    .is_symlink()
                    .then(|| entry.path().read_link().ok())
                    .flatten();
                self.add(
                    entry.path(),
                    Step::Link(same.unwrap_or_else(|| Path::new(HOST_ETC).join(entry.file_name()))),
                );
            }
        }
        for (name, text) in own {
            self.add(
                Path::new("/etc").join(name),
                Step::File(text.into_bytes().into(), 0o644),
            );
        }
        Ok(())
    }

    /// ssh stops at an included file that is neither root's nor the user's, and
    /// in here root's files are nobody's. So it gets copies, which include no others.
    fn ssh_config(&mut self) {
        let files = fs::read_dir(SSH_CONFIGS).into_iter().flatten().flatten();
        let copies: Vec<_> = files
            .map(|entry| entry.path())
            .filter(|path| path.metadata().is_ok_and(|it| private::is_public(&it)))
            .filter_map(|path| Some((fs::read_to_string(&path).ok()?, path)))
            .collect();
        if !copies.is_empty() {
            self.add(SSH_CONFIGS, Step::Scratch("mode=755".to_owned()));
        }
        for (text, path) in copies {
            let kept: String = (text.split_inclusive('\n'))
                .filter(|line| !line.trim_start().to_lowercase().starts_with("include"))
                .collect();
            let contents = kept.into_bytes().into();
            self.add(path, Step::File(contents, 0o444));
        }
    }

    fn own(&mut self, shm_size: u64) {
        let init = Step::File(INIT_BINARY.into(), 0o555);
        self.add(Path::new(handover::DIR).join(handover::INIT_NAME), init);
        for (path, mode) in [("/tmp", "1777"), ("/var/tmp", "1777"), ("/run", "755")] {
            self.add(path, Step::Scratch(format!("mode={mode}")));
        }
        self.add(
            "/dev/shm",
            Step::Scratch(format!("mode=1777,size={shm_size}")),
        );
        self.add("/dev/pts", Step::Terminals);
        for device in DEVICES.map(|name| Path::new("/dev").join(name)) {
            self.add(device.clone(), Step::Device(device));
        }
        for (at, target) in LINKS {
            self.add(at, Step::Link(target.into()));
        }
    }

    fn add(&mut self, at: impl Into<PathBuf>, step: Step) {
        self.steps.push((at.into(), step));
    }
}

fn read_public(path: &Path) -> Option<Vec<u8>> {
    let found = path.metadata().ok()?;
    (found.is_file() && private::is_public(&found))
        .then(|| fence_config::files::named(path).ok())?
}
