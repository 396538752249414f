//! What a probe found, as an allow file in the user's presets folder.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use fence_core::allowfile;
use fence_core::rule::Rule;
use nix::fcntl::{Flock, FlockArg};

use crate::failure::Failure;
use crate::files;
use crate::paths::shown;

/// Rules, each with its reason. It has none where there is no client.
pub type Origins = BTreeMap<String, String>;

pub struct Pin {
    pub text: String,
    /// Each rule, with the number of its line.
    pub lines: Vec<(Rule, usize)>,
}

impl Pin {
    pub fn rules(&self) -> impl Iterator<Item = Rule> {
        self.lines.iter().map(|(rule, _)| rule.clone())
    }
}

pub fn text(name: &str, sandbox: &str, origins: &Origins) -> String {
    let mut text = format!(
        "# fence-allow: {}\n# The preset {name}, as learned for {sandbox}.\n",
        allowfile::VERSION
    );
    for (rule, reason) in origins {
        text += &format!("{rule}  # {reason}\n");
    }
    text
}

pub fn read(path: &Path) -> Result<Option<Pin>, Failure> {
    if path.symlink_metadata().is_err() {
        return Ok(None);
    }
    let bad = |cause: &dyn std::fmt::Display| {
        Failure::config(format_args!(
            "{}: {cause}\ndelete the file, and the preset is learned again",
            shown(path)
        ))
    };
    let bytes = files::within(Path::new("/"), path).map_err(Failure::config)?;
    let text = files::text(&bytes).map_err(|error| bad(&error))?;
    let words = allowfile::parse(&bytes).map_err(|error| bad(&error))?;
    let rules = words.into_iter().map(|word| match Rule::parse(&word.text) {
        Ok(rule) => Ok((rule, word.line)),
        Err(error) => Err(bad(&format_args!("line {}: {error}", word.line))),
    });
    let lines = rules.collect::<Result<_, _>>()?;
    Ok(Some(Pin { text, lines }))
}

/// A reader sees all of the old file or all of the new.
pub fn write(path: &Path, text: &str) -> Result<(), Failure> {
    let dir = path.parent().unwrap_or(path);
    let written = (|| {
        fs::create_dir_all(dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(text.as_bytes())?;
        // It holds no secret, and the sandbox's user may not be the caller.
        file.as_file()
            .set_permissions(Permissions::from_mode(0o644))?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    })();
    written.map_err(|error| cannot_write(path, error))
}

/// Lets one fence probe at a time. The holder's probe has a time-out, which bounds the wait.
pub fn lock(dir: &Path, before_waiting: impl FnOnce()) -> Result<Option<Flock<File>>, Failure> {
    let file = fs::create_dir_all(dir).and_then(|()| File::open(dir));
    let file = file.map_err(|error| cannot_write(dir, error))?;
    Ok(match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
        Ok(lock) => Some(lock),
        Err((file, nix::errno::Errno::EWOULDBLOCK)) => {
            before_waiting();
            Flock::lock(file, FlockArg::LockExclusive).ok()
        }
        // Where a file system has no locks, both probe, and the later pin stands.
        Err(_) => None,
    })
}

fn cannot_write(path: &Path, error: io::Error) -> Failure {
    Failure::other(format_args!(
        "cannot write {}: {error}\nset XDG_CONFIG_HOME to a directory that you can write",
        shown(path)
    ))
}
