//! What `fence attach` and `fence detach` name: a container's network, or a namespace's file.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::EngineKind;

use super::container::Container;
use super::netns_helper::NetnsHelper;

pub enum Target {
    Container(Box<Container>),
    Namespace(Namespace),
}

pub struct Namespace {
    pub path: PathBuf,
    pub file: File,
    pub inode: u64,
}

impl Target {
    /// Without an `engine`, the first that has it.
    pub fn container(name: &str, engine: Option<EngineKind>) -> Result<Self, Failure> {
        Ok(Self::Container(Container::find(name, engine)?.into()))
    }

    /// Printable, for messages.
    pub fn name(&self) -> String {
        match self {
            Self::Container(container) => container.name.clone(),
            Self::Namespace(namespace) => shown(&namespace.path),
        }
    }

    /// What follows `fence attach` or `fence detach`.
    pub fn words(&self) -> Vec<String> {
        match self {
            Self::Container(_) => vec![self.name()],
            Self::Namespace(_) => vec!["--netns".to_owned(), self.name()],
        }
    }

    /// The same for a container's name and its id, or for two paths of one namespace.
    pub fn identity(&self) -> String {
        match self {
            Self::Container(container) => container.owner.id.clone(),
            Self::Namespace(namespace) => format!("net:[{}]", namespace.inode),
        }
    }

    pub fn netns_helper(&self) -> Result<NetnsHelper<'_>, Failure> {
        match self {
            Self::Container(container) => container.netns_helper(),
            Self::Namespace(namespace) => NetnsHelper::spawn(Some(&namespace.file)),
        }
    }
}

impl Namespace {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let problem = |cause: &dyn std::fmt::Display| {
            Failure::usage(format_args!(
                "{}: {cause}\nname a network namespace that you may enter, such as /run/netns/NAME",
                shown(path)
            ))
        };
        // Or a FIFO would hang the open.
        let mut options = File::options();
        let opened = options.read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let file = opened.map_err(|error| problem(&error))?;
        let inode = file.metadata().map_err(|error| problem(&error))?.ino();
        // SAFETY: the request takes no argument.
        if unsafe { libc::ioctl(file.as_raw_fd(), libc::NS_GET_NSTYPE) } != libc::CLONE_NEWNET {
            return Err(problem(&"it is not a network namespace"));
        }
        if ["self", "1"].iter().any(|pid| {
            fs::metadata(format!("/proc/{pid}/ns/net")).is_ok_and(|it| it.ino() == inode)
        }) {
            return Err(the_hosts_own(&shown(path)));
        }
        Ok(Self {
            path: path.to_owned(),
            file,
            inode,
        })
    }

    /// fence holds it open, so the inode cannot pass to another.
    pub fn is_still_named(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|it| it.ino() == self.inode)
    }
}

pub fn the_hosts_own(name: &str) -> Failure {
    Failure::not_enforced(format_args!(
        "{name} has the host's own network, and fence would cut off the whole machine\n\
         give it a network of its own, or use `fence run`"
    ))
}
