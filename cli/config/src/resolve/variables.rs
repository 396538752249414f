//! Gives the named variables their values.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::Mode;
use super::sandbox::link_in;
use crate::paths::{self, holds_home};
use crate::problem::{Problem, Remark, require_none, show};
use crate::settings::{Settings, Unset, Variable, shown_name};
use crate::spec::Variables;
use crate::values::{ProxyChoice, is_proxy_variable};
use crate::{dotenv, files};

/// The host's values would be wrong inside, so a glob does not match them.
const SANDBOXS_OWN: [&str; 6] = ["HOME", "LOGNAME", "PATH", "PWD", "SSH_AUTH_SOCK", "USER"];

pub fn resolve(
    settings: &Settings,
    workspace: &Path,
    mode: Mode,
    said: &mut Vec<Remark>,
) -> Result<Variables, Vec<Problem>> {
    let mut all = Variables::new();
    let (mut problems, mut missing) = (Vec::new(), Vec::new());
    // Inside, they would give away the password, and send programs to a proxy that is shut.
    let is_kept_out =
        |name: &OsStr| settings.proxy != Some(ProxyChoice::None) && is_proxy_variable(name);
    for variable in &settings.env {
        match variable {
            Variable::Pass { name, .. } if is_kept_out(name) => {
                let why = "since fence itself goes through the proxy; --proxy none passes it";
                let note = Remark::Note(format!("{} is not passed, {why}", shown_name(name)));
                said.extend(std::env::var_os(name).map(|_| note));
            }
            Variable::Set(name, value) => drop(all.insert(name.clone(), value.clone())),
            Variable::Pass { name, unset, place } => match std::env::var_os(name) {
                Some(value) => drop(all.insert(name.clone(), value)),
                None => missing.push((name, *unset, place)),
            },
            Variable::Glob(glob) => {
                let glob = glob.compile_matcher();
                all.extend(std::env::vars_os().filter(|(name, _)| {
                    glob.is_match(name)
                        && !is_kept_out(name)
                        && !SANDBOXS_OWN.iter().any(|own| name == own)
                }));
            }
            Variable::File { path, named } => match read(path, *named, workspace) {
                Ok(variables) => {
                    for (name, value) in variables {
                        all.insert(name.into(), value.into());
                    }
                    said.extend(exposed(path));
                }
                Err(found) => problems.extend(found),
            },
        }
    }
    // Last, since an env file or a flag may have given the value.
    for (name, unset, place) in missing {
        let cause = format!("the variable {} is not set", shown_name(name));
        match unset {
            _ if all.contains_key(name) => {}
            // A dry run lists it, since no run would start without it.
            Unset::Error if mode == Mode::Look => {
                drop(all.insert(name.clone(), Default::default()))
            }
            Unset::Error => problems.push(
                Problem::new(cause, "export it first, or write --env NAME=VALUE").at(place.clone()),
            ),
            Unset::Warning if mode != Mode::Look => said.push(Remark::Warning(format!(
                "{place}: {cause}, so it is not passed"
            ))),
            Unset::Warning | Unset::Fine => {}
        }
    }
    require_none(problems).map(|()| all)
}

/// In the workspace, an earlier run may have left a FIFO, or a link to the user's keys.
fn read(path: &Path, named: bool, workspace: &Path) -> Result<Vec<(String, String)>, Vec<Problem>> {
    let ends_inside =
        !holds_home(workspace) && paths::real(path).is_ok_and(|end| end.starts_with(workspace));
    let bytes = match named {
        _ if ends_inside || link_in(workspace, path).is_some() => files::within(workspace, path),
        true => files::named(path),
        false => files::within(Path::new("/"), path),
    };
    dotenv::parse(show(path), &bytes.map_err(|problem| vec![problem])?)
}

fn exposed(path: &Path) -> Option<Remark> {
    let metadata = path.metadata().ok()?;
    (metadata.is_file() && metadata.permissions().mode() & 0o044 != 0).then(|| {
        Remark::Warning(format!(
            "other users can read {}; chmod 600 closes it",
            show(path)
        ))
    })
}
