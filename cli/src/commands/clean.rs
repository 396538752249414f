//! `fence clean`. It never touches what is in use, unapplied work, trust records or logins.

use std::fs::File;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::files;
use fence_config::paths::shown;
use fence_copy::PrivateCopy;
use fence_core::text::printable;
use fence_protocol::exit;
use fence_runtime::backend::container;
use fence_runtime::state::{self, prune, remove_tree};
use fence_runtime::workspace::copy::kept;
use fence_runtime::{limits, messages};
use globset::{Glob, GlobMatcher};
use nix::fcntl::FlockArg;
use serde::Deserialize;

use crate::ui::{output, table};

const BUILD_LOGS: &str = "builds";
const HOME_VERSION: u32 = 1;
const MAX_ABOUT: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// Also remove every image that fence built and no container uses
    #[arg(short, long)]
    all: bool,

    /// Also remove kept homes, or those whose workspace, its last part or shared name matches
    #[arg(long, value_name = "GLOB", num_args = 0..=1, require_equals = true, default_missing_value = "*")]
    volumes: Option<Glob>,
}

#[derive(Deserialize)]
struct About {
    version: u32,
    #[serde(alias = "shared")]
    workspace: String,
}

#[derive(Default)]
struct Report {
    lines: Vec<String>,
    failed: bool,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let state = state::state_dir()?;
    let mut report = Report::default();
    // First, since a container may have a scratch directory mounted.
    report.lines.extend(container::clean(args.all));
    report.count(
        state::clear_leftovers(&state),
        "the scratch files of",
        "killed run",
    );
    report.count(limits::clear_leftovers(), "the", "leftover cgroup");

    // Before the records, which stay for as long as a run has a copy.
    report.count(kept::remove_spent(0), "the private copy of", "run");
    report.lines.extend(match PrivateCopy::all().len() {
        0 => None,
        1 => Some("kept a private copy that is in use, has unapplied work or is needed for an undo; `fence discard RUN` removes it".to_owned()),
        count => Some(format!("kept {count} private copies that are in use, have unapplied work or are needed for an undo; `fence discard RUN` removes one")),
    });
    let ended = prune::ended(&state).into_iter();
    let records = ended.filter(|dir| report.remove(dir)).count();
    report.count(records, "the records and logs of", "ended run");
    // A build holds a lock on its log.
    let remove_log = |log: &PathBuf| {
        log.extension().is_some_and(|it| it == "log")
            && state::lock(log, FlockArg::LockExclusiveNonblock)
                .is_ok_and(|_held| report.remove(log))
    };
    let logs = files::list(&state.join(BUILD_LOGS), usize::MAX);
    let logs = logs.into_iter().filter(remove_log).count();
    report.count(logs, "the logs of", "build");

    if let Some(glob) = args.volumes {
        let glob = glob.compile_matcher();
        for home in files::list(&state.join("homes"), usize::MAX) {
            report.remove_home(&home, &glob);
        }
    }
    if report.lines.is_empty() && !report.failed {
        report.lines.push("nothing to remove".to_owned());
    }
    let lines = report.lines.iter().map(|line| table::hanging("", line));
    output::print(lines.collect::<String>())?;
    Ok(if report.failed { exit::FAILED } else { 0 })
}

impl Report {
    fn count(&mut self, count: usize, what: &str, noun: &str) {
        let plural = if count == 1 { "" } else { "s" };
        if count > 0 {
            self.lines
                .push(format!("removed {what} {count} {noun}{plural}"));
        }
    }

    fn remove(&mut self, path: &Path) -> bool {
        let removed = remove_tree(path).inspect_err(|error| {
            messages::say(format_args!("cannot remove {}: {error}", shown(path)));
        });
        self.failed |= removed.is_err();
        removed.is_ok()
    }

    fn remove_home(&mut self, dir: &Path, glob: &GlobMatcher) {
        let bytes =
            File::open(dir.join("about.json")).and_then(|it| files::read_up_to(it, MAX_ABOUT));
        let about = serde_json::from_slice::<About>(&bytes.unwrap_or_default()).ok();
        let Some(about) = about.filter(|about| about.version <= HOME_VERSION) else {
            return messages::warn(format_args!(
                "kept {}, whose about.json is damaged or from a newer fence",
                shown(dir)
            ));
        };
        let whose = Path::new(&about.workspace);
        if !glob.is_match(whose) && !whose.file_name().is_some_and(|name| glob.is_match(name)) {
            return;
        }
        let whose = printable(&about.workspace);
        let Ok(_held) = state::lock(dir, FlockArg::LockExclusiveNonblock) else {
            return self
                .lines
                .push(format!("kept the home of {whose}, which is in use"));
        };
        // about.json goes last, so that what a failure leaves can be found again.
        if self.remove(&dir.join("home")) && self.remove(dir) {
            self.lines.push(format!("removed the home of {whose}"));
        }
    }
}
