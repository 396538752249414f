//! Builds the sandbox's root from a view, and leaves the host's behind.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use fence_config::paths::shown;
use fence_config::spec::Mount;
use fence_protocol::{Context, StepError};
use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{chdir, pivot_root};

use super::private::is_public;
use super::room;
use super::view::{Step, View};
use crate::sys::identity::Identity;
use crate::sys::mount::Tree;
use crate::workspace::overlay;

/// Any directory will do to build on, and every host that gets this far has this one.
const BUILD_ON: &str = "/dev";
const EMPTY_FILE: &str = "/.fence/empty";
const COVERS: &str = "/.fence/covers";
const READ_ONLY: u64 = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
pub const PLAIN: MsFlags = MsFlags::MS_NOSUID.union(MsFlags::MS_NODEV);
const SEALED: MsFlags = PLAIN.union(MsFlags::MS_RDONLY);

pub struct Root<'a> {
    view: &'a View,
    identity: &'a Identity,
    /// For each step, what it takes from the host.
    trees: Vec<Option<Tree>>,
}

impl<'a> Root<'a> {
    pub fn gather(view: &'a View, identity: &'a Identity) -> Result<Self, StepError> {
        let trees = view.steps.iter().map(|(_, step)| {
            let (source, tree) = match (step, identity) {
                (Step::Offer(source), _) => match copy(source, READ_ONLY) {
                    Err(error) if is_out_of_descriptors(&error) => (source, Err(error)),
                    tree => return Ok(tree.ok()),
                },
                (Step::Show(source), _) => (source, copy(source, READ_ONLY)),
                // Read-only guards the node's mode; the device can still be written.
                (Step::Device(source), _) => (source, copy(source, READ_ONLY & !MOUNT_ATTR_NODEV)),
                (Step::Share(..), Identity::Spare { .. }) => return Ok(None),
                (Step::Share(_, mount), _) => (&mount.source, share(mount)),
                _ => return Ok(None),
            };
            tree.map(Some).map_err(|error| match error.kind() {
                ErrorKind::Unsupported => {
                    "this kernel is too old: the native backend needs Linux 5.12".to_owned()
                }
                _ if is_out_of_descriptors(&error) => {
                    "its mounts and the tools on your PATH need more open files \
                    than the hard limit allows\nraise `ulimit -Hn`, or shorten the PATH"
                        .to_owned()
                }
                _ => format!("sharing {}: {error}", shown(source)),
            })
        });
        Ok(Self {
            view,
            identity,
            trees: trees.collect::<Result<_, _>>()?,
        })
    }

    pub fn build(self) -> Result<(), StepError> {
        umask(Mode::from_bits_truncate(0o022));
        let bare_root = matches!(self.identity, Identity::BareRoot { .. });
        enter_empty_root(bare_root)?;
        // From here on a path, and any link on its way, means what it will to the command.
        write_file(Path::new(EMPTY_FILE), b"", 0).context("making the root")?;
        for ((at, step), tree) in self.view.steps.iter().zip(&self.trees) {
            self.apply(at, step, tree.as_ref())
                .context(format_args!("making {}", shown(at)))?;
        }
        if bare_root {
            seal_proc().context("sealing /proc")?;
        }
        seal(Path::new("/")).context("making the root read-only")
    }

    fn apply(&self, at: &Path, step: &Step, tree: Option<&Tree>) -> io::Result<()> {
        match (step, tree, self.identity) {
            (Step::Offer(_), tree, _) => Ok(_ = tree.map(|tree| attach(tree, at))),
            (Step::Share(..), Some(tree), _) => room::attach(tree, at),
            (_, Some(tree), _) => attach(tree, at),
            (Step::Share(index, _), _, Identity::Spare { trees, .. }) => {
                room::attach(&trees[*index], at)
            }
            (Step::Overlay(lower, layer), ..) => {
                fs::create_dir_all(at)?;
                overlay::mount_at(at, lower, layer)?;
                Ok([lower, layer]
                    .into_iter()
                    .try_for_each(|it| umount2(it, MntFlags::MNT_DETACH))?)
            }
            (Step::Repeat(source, writable), ..) => {
                let lifted = if *writable { MOUNT_ATTR_RDONLY } else { 0 };
                attach(&copy(source, READ_ONLY & !lifted)?, at)
            }
            (Step::Scratch(options), ..) => mount_new("tmpfs", at, PLAIN, options),
            (Step::Terminals, ..) => mount_new(
                "devpts",
                at,
                MsFlags::MS_NOSUID,
                "newinstance,ptmxmode=666,mode=620",
            ),
            (Step::Link(target), ..) => match with_parents(at, || symlink(target, at)) {
                // A tool's link that the sandbox has a place of its own for.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
                result => result,
            },
            (Step::File(contents, mode), ..) => write_file(at, contents, *mode),
            (Step::Cover(contents), ..) => cover(at, contents),
            (Step::Try(step), ..) => Ok(_ = self.apply(at, step, None)),
            (Step::Hide, ..) => hide(at),
            (Step::Show(_) | Step::Device(_) | Step::Share(..), None, _) => {
                unreachable!("gathered above")
            }
        }
    }
}

fn is_out_of_descriptors(error: &io::Error) -> bool {
    error.raw_os_error() == Some(nix::errno::Errno::EMFILE as i32)
}

fn copy(source: &Path, flags: u64) -> io::Result<Tree> {
    let tree = Tree::copy(source)?;
    tree.restrict(flags)?;
    Ok(tree)
}

fn share(mount: &Mount) -> io::Result<Tree> {
    let tree = Tree::copy_without_links(&mount.source)?;
    let lifted = if mount.writable { MOUNT_ATTR_RDONLY } else { 0 };
    tree.restrict(READ_ONLY & !lifted)?;
    Ok(tree)
}

fn enter_empty_root(bare_root: bool) -> Result<(), StepError> {
    mount_new("tmpfs", Path::new(BUILD_ON), PLAIN, "mode=755").context("making the root")?;
    chdir(BUILD_ON).context("entering the root")?;
    // The kernel mounts these two only while the host's are in sight.
    mount_new("proc", Path::new("proc"), PLAIN | MsFlags::MS_NOEXEC, "")
        .map_err(|error| super::restricted::explain_proc(&error))?;
    // Programs do without /sys, and much of it is for root's eyes only.
    if !bare_root {
        let _ = mount_new("sysfs", Path::new("sys"), SEALED | MsFlags::MS_NOEXEC, "");
    }
    pivot_root(".", ".")
        .and_then(|()| umount2(".", MntFlags::MNT_DETACH))
        .and_then(|()| chdir("/"))
        .context("leaving the host's root")
}

/// To root's uid the kernel's own files in /proc are writable, capabilities or not.
fn seal_proc() -> io::Result<()> {
    for entry in fs::read_dir("/proc")? {
        let (path, metadata) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
        if metadata.is_symlink() || path.ends_with("1") {
            continue;
        }
        if is_public(&metadata) {
            copy(&path, READ_ONLY)?.attach(&path)?
        } else {
            hide(&path)?
        }
    }
    Ok(())
}

pub fn seal(at: &Path) -> io::Result<()> {
    let flags = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | SEALED;
    Ok(mount(None::<&str>, at, None::<&str>, flags, None::<&str>)?)
}

pub fn attach(tree: &Tree, at: &Path) -> io::Result<()> {
    if !at.exists() {
        if tree.is_dir()? {
            fs::create_dir_all(at)?;
        } else {
            write_file(at, b"", 0)?;
        }
    }
    tree.attach(at)
}

fn cover(at: &Path, contents: &[u8]) -> io::Result<()> {
    let name = crate::sys::files::sha256(at.as_os_str().as_encoded_bytes());
    let file = Path::new(COVERS).join(name);
    write_file(&file, contents, 0o444)?;
    room::attach(&copy(&file, READ_ONLY)?, at)
}

fn hide(at: &Path) -> io::Result<()> {
    match at.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => mount_new("tmpfs", at, SEALED, "mode=0"),
        Ok(_) => copy(Path::new(EMPTY_FILE), READ_ONLY)?.attach(at),
        // Gone, or inside something that is hidden already.
        Err(_) => Ok(()),
    }
}

pub fn mount_new(kind: &str, at: &Path, flags: MsFlags, options: &str) -> io::Result<()> {
    fs::create_dir_all(at)?;
    Ok(mount(Some(kind), at, Some(kind), flags, Some(options))?)
}

fn write_file(at: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    with_parents(at, || {
        File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(at)?
            .write_all(contents)
    })
}

fn with_parents(at: &Path, create: impl Fn() -> io::Result<()>) -> io::Result<()> {
    create().or_else(|error| match (error.kind(), at.parent()) {
        (ErrorKind::NotFound, Some(parent)) => fs::create_dir_all(parent).and_then(|()| create()),
        _ => Err(error),
    })
}
