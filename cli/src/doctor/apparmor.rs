//! `--fix`: installs the profile that lets this binary make user namespaces.

use std::io::Write;
use std::process::{Command, Stdio};

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_protocol::{Context, StepError};
use fence_runtime::backend::native::restricted;
use fence_runtime::messages;
use nix::unistd::geteuid;

use super::{Finding, Report, SYSTEM_PATH};

const FILE: &str = "/etc/apparmor.d/fence";

pub fn fix(report: &mut Report) -> Result<(), Failure> {
    if !restricted::by_apparmor() {
        report.want(
            "AppArmor",
            Ok("it restricts no user namespace here: nothing to fix".into()),
        );
        return Ok(());
    }
    let done = install().map_err(|cause| {
        Failure::not_enforced(format_args!("cannot install the AppArmor profile: {cause}"))
    })?;
    report.want("AppArmor", Ok(done));
    Ok(())
}

fn install() -> Finding {
    let binary = std::env::current_exe().context("finding this binary")?;
    // A profile takes the path as a pattern, and the grant must be for this one file.
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+ ".contains(c);
    let path = binary.to_str().filter(|path| path.chars().all(is_plain)).ok_or_else(|| {
        format!(
            "AppArmor could read {} as a pattern\nmove fence to a plain path, such as /usr/local/bin/fence",
            shown(&binary)
        )
    })?;
    if std::fs::read_to_string(FILE).is_ok_and(|old| !old.contains("profile fence \"")) {
        return Err(format!("{FILE} holds something else\nmove it away, and try again").into());
    }
    if !geteuid().is_root() {
        messages::say(format_args!("using sudo to write and load {FILE}"));
    }
    as_root(&["tee", FILE], &restricted::profile(path))?;
    as_root(&["apparmor_parser", "-r", FILE], "")?;
    Ok(format!("wrote and loaded {FILE}, for {path}"))
}

fn as_root(words: &[&str], input: &str) -> Result<(), StepError> {
    let sudo: &[&str] = if geteuid().is_root() {
        &[]
    } else {
        &["sudo", "--"]
    };
    let words = [sudo, words].concat();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).env("PATH", SYSTEM_PATH);
    command.stdin(Stdio::piped()).stdout(Stdio::null());
    let by_hand = "`fence doctor` shows how to do it by hand";
    let mut child =
        (command.spawn()).map_err(|error| format!("{}: {error}\n{by_hand}", words[0]))?;
    // If it stops reading, its status says why.
    let _ = child
        .stdin
        .take()
        .map(|mut pipe| pipe.write_all(input.as_bytes()));
    match child.wait().context(words[0])? {
        status if status.success() => Ok(()),
        status => Err(format!("`{}` failed ({status})\n{by_hand}", words.join(" ")).into()),
    }
}
