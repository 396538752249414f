//! The caller's directories and id ranges.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use fence_config::paths::{self, shown};
use fence_core::text::shell_word;
use fence_protocol::{Context, StepError};
use fence_runtime::backend::container::is_noexec;
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{AccessFlags, User, eaccess, geteuid};

use super::{Finding, Report, SYSTEM_PATH};

/// What an image's files may need.
const ENOUGH_IDS: u64 = 65_536;

/// Returns whether a run could be recorded.
pub fn examine(report: &mut Report) -> bool {
    if !geteuid().is_root() {
        report.want("subordinate ids", subordinate_ids());
    }
    let no_home = || Err("there is no home\nset HOME".into());
    let state = paths::state_dir();
    let writable = state.as_deref().map_or_else(no_home, can_write);
    let usable = writable.is_ok();
    match state.filter(|_| usable) {
        Some(state) => {
            report.want("state", owned(&state, 0o077, "open to others", "700"));
            report.want("kept homes", can_execute(&state))
        }
        None => report.need("state", writable),
    };
    let config = |dir: &Path| owned(dir, 0o022, "writable by others", "go-w");
    report.want(
        "config",
        paths::config_dir().as_deref().map_or_else(no_home, config),
    );
    report.want("workspace", workspace());
    usable
}

fn word(path: &Path) -> String {
    shell_word(&shown(path))
}

fn nearest_existing(dir: &Path) -> &Path {
    dir.ancestors().find(|dir| dir.exists()).unwrap_or(dir)
}

fn can_execute(state: &Path) -> Finding {
    match is_noexec(nearest_existing(state)) {
        false => Ok("programs can run from them".to_owned()),
        true => Err(format!(
            "{} is mounted noexec, so no program can run from a sandbox's home\n\
             if one must, set XDG_STATE_HOME to a directory from which programs can run",
            shown(state)
        )
        .into()),
    }
}

fn can_write(dir: &Path) -> Finding {
    let nearest = nearest_existing(dir);
    Ok(tempfile::tempfile_in(nearest).map(|_| String::new()).map_err(|error| {
        format!(
            "cannot write to {}: {error}\nmake it yours, or set XDG_STATE_HOME to a directory that is",
            shown(nearest)
        )
    })?)
}

fn owned(dir: &Path, forbidden: u32, fault: &str, mode: &str) -> Finding {
    let (me, name) = (geteuid().as_raw(), shown(dir));
    match fs::metadata(dir) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            Ok(format!("{name}, not made yet"))
        }
        Err(error) => Err(format!("{name}: {error}\ncheck the directories above it").into()),
        Ok(found) if found.uid() != me => Err(format!(
            "{name} belongs to uid {}\nsudo chown -R {me} {}",
            found.uid(),
            word(dir)
        )
        .into()),
        Ok(found) if found.mode() & forbidden != 0 => {
            Err(format!("{name} is {fault}\nchmod {mode} {}", word(dir)).into())
        }
        Ok(_) => Ok(name),
    }
}

fn workspace() -> Finding {
    let here = std::env::current_dir().map_err(|error| {
        format!("cannot read the current directory: {error}\nchange to another")
    })?;
    let name = shown(&here);
    if paths::holds_home(&here) {
        return Err(
            format!("{name} holds your whole home\nrun fence in a project's directory").into(),
        );
    }
    match eaccess(&here, AccessFlags::W_OK) {
        Ok(()) => Ok(name),
        Err(errno) => Err(format!(
            "you cannot write to {name} ({}), so the command cannot\nmake it yours, or use --read-only",
            errno.desc()
        ).into()),
    }
}

/// Only a rootless engine needs them.
fn subordinate_ids() -> Finding {
    let uid = geteuid();
    let user = User::from_uid(uid).ok().flatten();
    let name = user.map_or(uid.to_string(), |user| user.name);
    let range = |file: &str| {
        let text = fs::read_to_string(file).unwrap_or_default();
        let own = |line: &str| match line.split(':').collect::<Vec<_>>()[..] {
            [who, first, count] if who == name || who == uid.to_string() => {
                Some((first.to_owned(), count.trim().parse::<u64>().ok()?))
            }
            _ => None,
        };
        let ranges: Vec<_> = text.lines().filter_map(own).collect();
        if ranges.iter().map(|(_, count)| count).sum::<u64>() >= ENOUGH_IDS {
            return Ok(ranges[0].0.clone());
        }
        Err(format!(
            "rootless Podman needs {ENOUGH_IDS} ids for {name} in {file}\n\
             give a range that is free there: sudo usermod --add-subuids 200000-265535 --add-subgids 200000-265535 {}",
            shell_word(&name)
        ))
    };
    let firsts = [
        ("newuidmap", range("/etc/subuid")?),
        ("newgidmap", range("/etc/subgid")?),
    ];
    let holder = new_user_namespace().map_err(|error| {
        format!("not tried, since no user namespace can be made: {error}\ncure that first")
    })?;
    try_mapping(holder, &firsts).map_err(|cause| {
        format!("rootless Podman cannot map them: {cause}\ninstall uidmap (or shadow-utils), whose programs must be setuid")
    })?;
    Ok("newuidmap and newgidmap map them".to_owned())
}

fn new_user_namespace() -> std::io::Result<Child> {
    let mut cat = Command::new("cat");
    cat.env("PATH", SYSTEM_PATH)
        .stdin(Stdio::piped())
        .stdout(Stdio::null());
    // SAFETY: a plain system call.
    unsafe { cat.pre_exec(|| Ok(unshare(CloneFlags::CLONE_NEWUSER)?)) };
    cat.spawn()
}

fn try_mapping(mut holder: Child, firsts: &[(&str, String)]) -> Result<(), StepError> {
    let mapped: Result<(), StepError> = firsts.iter().try_for_each(|(program, first)| {
        let mut command = Command::new(program);
        command
            .env("PATH", SYSTEM_PATH)
            .args([&holder.id().to_string(), "1", first, "1"]);
        let output = command.output().context(program)?;
        match output.status.success() {
            true => Ok(()),
            false => Err(String::from_utf8_lossy(&output.stderr).trim().into()),
        }
    });
    // Waiting closes its input first, at which it ends.
    let _ = holder.wait();
    mapped
}
