//! What the native backend needs of the kernel.

use std::net::{Ipv6Addr, UdpSocket};
use std::path::Path;

use fence_config::spec::{Limits, Mount};
use fence_protocol::{Context, StepError};
use fence_runtime::backend::native::restricted;
use fence_runtime::limits::Resource;
use fence_runtime::sys::identity::Identity;
use fence_runtime::sys::mount::Tree;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::geteuid;

use super::trial::Trial;
use super::{Finding, Report};

/// Between them they load every kind of set and rule. Nothing is looked up or sent.
const POLICIES: [(&str, &str, &str); 2] = [
    (
        "sandbox",
        "--net none",
        "a real one ran, with seccomp and nftables",
    ),
    (
        "nftables",
        "--allow a.test --allow a.test:7000 --allow 203.0.113.0/24",
        "tproxy, reject, log, and sets with timeouts and ranges",
    ),
];

pub fn examine(report: &mut Report, trial: &Trial) -> bool {
    let mut check = |what, tried: Result<(), StepError>, text: &str| {
        report.need(what, tried.map(|()| text.to_owned()))
    };
    let mount_calls = "open_tree and mount_setattr";
    // Each needs those before it, and would only repeat their failure.
    let works = check(
        "user namespaces",
        trial.probe("namespaces"),
        "made and used",
    ) && check("mount API", trial.probe("mount-api"), mount_calls)
        && (POLICIES.iter()).all(|(what, flags, text)| check(what, trial.sandbox(flags), text));
    report.want("IPv6", ipv6());
    if works {
        if geteuid().is_root() {
            report.want("idmapped mounts", idmapped());
        }
        for resource in Resource::ALL {
            report.want(
                &format!("{} limit", resource.name()),
                try_limit(resource, trial),
            );
        }
    }
    works
}

/// In a process of its own, newly executed, since AppArmor chooses a profile then.
pub fn enter_namespaces() -> Result<(), StepError> {
    let (none, private) = (None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE);
    Ok(
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET)
            .context("creating them")
            .and_then(|()| mount(none, "/", none, private, none).context("using them"))
            .map_err(|symptom| restricted::explain(&symptom.to_string()))?,
    )
}

pub fn use_mount_api() -> Result<(), StepError> {
    enter_namespaces()?;
    Ok(Tree::copy(Path::new("/usr"))
        .and_then(|tree| tree.restrict(libc::MOUNT_ATTR_RDONLY))
        .map_err(|error| format!("{error}\nuse Linux 5.12 or later, outside any seccomp filter"))?)
}

fn ipv6() -> Finding {
    match UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)) {
        Ok(_) => Ok("the kernel has it".to_owned()),
        Err(error) => Err(format!(
            "sandboxes get IPv4 alone: {error}\nto have both, boot without ipv6.disable=1"
        )
        .into()),
    }
}

fn idmapped() -> Finding {
    let here = std::env::current_dir().context("reading the current directory")?;
    let workspace = Mount {
        source: here.clone(),
        target: here,
        writable: true,
    };
    match Identity::choose(&[workspace]) {
        Identity::BareRoot { cause } => Err(format!(
            "not for this directory ({cause}), so the command would keep root's uid\n\
             run fence as another user, or work on ext4, xfs or btrfs"
        )
        .into()),
        _ => Ok("the command gets a uid that owns nothing".to_owned()),
    }
}

fn try_limit(resource: Resource, trial: &Trial) -> Finding {
    let value = match resource {
        Resource::Memory => "256m",
        Resource::Cpus => "0.5",
        Resource::Pids => "64",
    };
    let defaults = Limits::default();
    let default = resource.shown(&defaults);
    match trial.sandbox(&format!("--net none --{} {value}", resource.name())) {
        Ok(()) => Ok(format!("enforced; the default is {default}")),
        Err(said) if resource.limits_nothing(&defaults) => Err(said),
        Err(said) => Err(format!("the default, {default}, is not in force\n{said}").into()),
    }
}
