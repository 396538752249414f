//! `fence diff`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Component, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::{self, shown};
use fence_copy::review::{Change, Format, Selection, Snapshot};
use fence_copy::{Entry, PrivateCopy, RelPath};
use fence_runtime::messages;
use fence_runtime::state::Found;
use fence_runtime::workspace::copy::kept::{self, counted};
use fence_runtime::workspace::copy::snapshot;
use serde_json::{Value, json};

use crate::ui::{output, patch, table};

const JSON_VERSION: u32 = 1;
/// Of the files that differ between the commits and the patch.
const MAX_NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// List the files and count their lines, in place of the patch
    #[arg(long)]
    stat: bool,

    /// Print the commits and the changed paths as JSON
    #[arg(long, conflicts_with = "stat")]
    json: bool,

    /// Show each commit with its own changes, in place of the files
    #[arg(long, conflicts_with_all = ["paths", "more_paths"])]
    branch: bool,
}

// A copy, and some of its paths. A doc comment here would replace the verb's own in the help.
#[derive(clap::Args)]
pub struct Target {
    /// A run's name, or the start of its id [default: the latest here with a copy]
    #[arg(value_name = "RUN")]
    run: Option<String>,

    /// Only these files and directories, and no commits
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// The same, for the default run
    #[arg(value_name = "PATH", last = true)]
    more_paths: Vec<PathBuf>,
}

impl Target {
    pub fn find(&self) -> Result<(Found, PrivateCopy), Failure> {
        kept::find(self.run.as_deref()).map_err(|failure| match &self.run {
            Some(word) if std::fs::exists(word).unwrap_or(false) => {
                failure.hint("to give a path and no run, put -- before it")
            }
            _ => failure,
        })
    }

    pub fn selection(&self, copy: &PrivateCopy, only_commits: bool) -> Result<Selection, Failure> {
        let (workspace, here) = (copy.workspace(), paths::current_dir()?);
        let from = if here.starts_with(workspace) {
            &here
        } else {
            workspace
        };
        let locate = |written: &PathBuf| {
            // By its spelling, since it may exist only in the copy.
            let mut path = PathBuf::new();
            for part in from.join(written).components() {
                match part {
                    Component::ParentDir => _ = path.pop(),
                    part => path.push(part),
                }
            }
            RelPath::below(workspace, &path).ok_or_else(|| {
                Failure::usage(format_args!(
                    "{} is outside the workspace, {}",
                    shown(written),
                    shown(workspace)
                ))
            })
        };
        let paths = self.paths.iter().chain(&self.more_paths).map(locate);
        Ok(match paths.collect::<Result<Vec<_>, _>>()? {
            _ if only_commits => Selection::Commits,
            paths if paths.is_empty() => Selection::All,
            paths => Selection::Paths(paths),
        })
    }
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let (run, copy) = args.target.find()?;
    kept::restore(copy.workspace())?;
    let mut snapshot = snapshot(&copy)?;
    snapshot.select_to_show(&args.target.selection(&copy, args.branch)?)?;
    if args.json {
        return output::print(table::json(&json(&run, &snapshot)));
    }
    if snapshot.is_spent() {
        let what = if args.branch { "commits" } else { "changes" };
        messages::say(format_args!(
            "the copy of {} has no {what} to apply",
            run.label()
        ));
    }
    let format = match io::stdout().is_terminal() {
        _ if args.stat => Format::Stat,
        true => Format::Readable,
        false => Format::Exact,
    };
    let patches: Vec<File> = match args.branch {
        true => (snapshot.commits.iter().map(|it| it.log(format))).collect::<Result<_, _>>()?,
        false => snapshot.patch(format)?.into_iter().collect(),
    };
    // `git apply` passes over these lines.
    let lines = preface(&snapshot, args.branch).into_iter();
    output::print(String::from_iter(lines.map(|it| format!("# {it}\n"))))?;
    patches.into_iter().try_for_each(patch::print).map(|()| 0)
}

/// A line for each, but only one where the commits and the files have the same.
pub fn callout_lines(snapshot: &Snapshot) -> Vec<String> {
    let mut said = BTreeSet::new();
    let distinct = snapshot
        .callouts
        .iter()
        .filter(|it| said.insert((&it.path, &it.why)));
    let lines = distinct.map(|it| {
        let place = if it.in_commits {
            ", in the commits"
        } else {
            ""
        };
        format!("{}{place}: {}", it.path, it.why)
    });
    lines.collect()
}

fn preface(snapshot: &Snapshot, shows_commits: bool) -> Vec<String> {
    let mut all = Vec::new();
    let mut section = |heading: String, lines: Vec<String>| {
        all.extend((!lines.is_empty()).then_some(heading));
        all.extend(lines.iter().map(|it| format!("  {it}")));
    };
    let with_rest = |mut lines: Vec<String>, count: usize| {
        lines.extend((count > lines.len()).then(|| format!("and {} more", count - lines.len())));
        lines
    };
    section("Check these first:".into(), callout_lines(snapshot));
    let left = snapshot
        .left_behind
        .iter()
        .map(|it| format!("{}: {}", it.path, it.why));
    section("Left out, and never applied:".into(), left.collect());
    for commits in snapshot.commits.iter().filter(|_| !shows_commits) {
        let place = match commits.path.is_top() {
            true => String::new(),
            false => format!(" in {}", commits.path),
        };
        let lines = commits
            .listed
            .iter()
            .map(|it| format!("{:.10} {}", it.id, it.subject));
        let heading = format!("{}{place}:", counted(commits.count, "commit"));
        section(heading, with_rest(lines.collect(), commits.count));
        let unlike = commits
            .unlike_files
            .iter()
            .take(MAX_NAMED)
            .map(RelPath::to_string);
        section(
            "These differ in the commits from what is below; --branch shows them:".into(),
            with_rest(unlike.collect(), commits.unlike_files.len()),
        );
    }
    let dirs = snapshot
        .empty_dirs()
        .map(|it| format!("{}: {}", it.path, status(it)));
    section(
        "Empty directories, which a patch cannot hold:".into(),
        dirs.collect(),
    );
    all
}

fn status(change: &Change) -> &'static str {
    match (change.old, change.new) {
        (None, _) => "added",
        (_, None) => "deleted",
        _ => "modified",
    }
}

fn json(run: &Found, snapshot: &Snapshot) -> Value {
    let side = |it: Option<Entry>| it.map(|it| json!({"mode": it.git_mode(), "bytes": it.len}));
    let changes = snapshot.changes.iter().map(|it| {
        json!({"path": it.path.to_string(), "status": status(it), "old": side(it.old), "new": side(it.new)})
    });
    let repositories = snapshot.commits.iter().map(|it| {
        let listed = it
            .listed
            .iter()
            .map(|it| json!({"id": it.id, "author": it.author, "subject": it.subject}));
        let unlike = it.unlike_files.iter().map(RelPath::to_string);
        json!({
            "path": it.path.to_string(), "tip": it.tip, "count": it.count,
            "commits": Vec::from_iter(listed), "unlike_files": Vec::from_iter(unlike),
        })
    });
    let callouts = snapshot.callouts.iter();
    let callouts = callouts
        .map(|it| json!({"path": it.path.to_string(), "why": it.why, "in_commits": it.in_commits}));
    let left_out = snapshot
        .left_behind
        .iter()
        .map(|it| json!({"path": it.path.to_string(), "why": it.why}));
    json!({
        "v": JSON_VERSION,
        "run": run.id,
        "workspace": shown(snapshot.copy.workspace()),
        "called_out": Vec::from_iter(callouts),
        "left_out": Vec::from_iter(left_out),
        "repositories": Vec::from_iter(repositories),
        "changes": Vec::from_iter(changes),
    })
}
