//! The flags, as a layer.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fence_core::text::printable;

use super::{Flag, Layer, TABLE, Unset, Variable};
use crate::files;
use crate::locate::{self, Requested};
use crate::problem::{Place, Problem};
use crate::values::CaCert;

/// One flag's values, on their way into a layer.
pub struct Given<'a> {
    pub layer: &'a mut Layer,
    pub values: &'a [OsString],
    pub place: Place,
    here: &'a Path,
}

pub fn all_flags() -> impl Iterator<Item = &'static Flag> {
    TABLE.flags.iter().map(|(flag, _)| flag)
}

/// `values_of` gives nothing for a flag that is absent, and an empty list for a switch that is there.
pub fn flags(here: &Path, values_of: impl Fn(&Flag) -> Option<Vec<OsString>>) -> Layer {
    let mut layer = Layer::default();
    for (flag, read) in &TABLE.flags {
        if let Some(values) = &values_of(flag) {
            read(&mut Given {
                layer: &mut layer,
                values,
                place: Place::Flag(flag.name),
                here,
            });
        }
    }
    // To name a workspace is to ask for one, whatever the files say.
    if layer.settings.workspace.is_some() {
        layer.settings.has_workspace = Some(true);
    }
    layer
}

impl Given<'_> {
    /// Reads each value, with the current directory, and keeps the problems.
    pub fn each<T>(&mut self, read: impl Fn(&OsStr, &Path) -> Result<T, Problem>) -> Vec<T> {
        let results = self.values.iter().map(|value| read(value, self.here));
        let results =
            results.map(|result| result.map_err(|problem| problem.or_at(self.place.clone())));
        results.filter_map(|result| self.layer.ok(result)).collect()
    }

    pub fn parsed<T>(&mut self, parse: fn(&str) -> Result<T, Problem>) -> Vec<T> {
        self.each(|value, _| parse(&value.to_string_lossy()))
    }
}

pub fn workspace(value: &OsStr, here: &Path) -> Result<PathBuf, Problem> {
    let path = locate::on_host(value.as_ref(), here);
    let found = locate::unplanted(&path).and_then(|()| locate::directory(&path));
    found.map_err(|problem| problem.quoting(&value.to_string_lossy()))
}

pub fn mount(value: &OsStr, here: &Path) -> Result<Requested, Problem> {
    let mount = locate::mount_spec(value, Place::Flag("--mount"), |path| {
        Ok(locate::on_host(path, here))
    });
    mount.map_err(|problem| problem.quoting(&value.to_string_lossy()))
}

pub fn env_file(value: &OsStr, here: &Path) -> Result<Variable, Problem> {
    let path = locate::on_host(value.as_ref(), here);
    Ok(Variable::File { path, named: true })
}

pub fn ca_cert(value: &OsStr, here: &Path) -> Result<CaCert, Problem> {
    let path = locate::on_host(value.as_ref(), here);
    files::named(&path).and_then(|bytes| CaCert::parse(path, &bytes))
}

/// From `--env NAME` and `--env NAME=VALUE`.
pub fn variable(flag: &OsStr, _here: &Path) -> Result<Variable, Problem> {
    let mut parts = flag.as_bytes().splitn(2, |&byte| byte == b'=');
    let name = OsStr::from_bytes(parts.next().unwrap_or_default()).to_owned();
    let is_odd = |byte: &u8| byte.is_ascii_whitespace() || byte.is_ascii_control();
    if name.is_empty() || name.as_bytes().iter().any(is_odd) {
        let cause = format!("\"{}\" is not a variable's name", shown_name(&name));
        return Err(Problem::new(cause, "write --env NAME or --env NAME=VALUE"));
    }
    let (unset, place) = (Unset::Error, Place::Flag("--env"));
    Ok(match parts.next() {
        Some(value) => Variable::Set(name, OsStr::from_bytes(value).to_owned()),
        None => Variable::Pass { name, unset, place },
    })
}

/// `--env $KEY` puts a secret where the name belongs, so only what looks like a name is repeated.
pub fn shown_name(name: &OsStr) -> String {
    let bytes = name.as_bytes();
    let is_a_value = std::env::vars_os().any(|(_, value)| value == name);
    let is_word = |word: &[u8]| {
        let one_case =
            !word.iter().any(u8::is_ascii_uppercase) || !word.iter().any(u8::is_ascii_lowercase);
        word.len() < 16 && one_case && word.iter().filter(|byte| byte.is_ascii_digit()).count() < 4
    };
    match !is_a_value && bytes.split(|byte| *byte == b'_').all(is_word) {
        true => printable(bytes),
        false => "(not shown: it may be a value)".to_owned(),
    }
}
