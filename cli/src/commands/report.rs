//! `fence report`.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use fence_config::edit::Slot;
use fence_config::failure::Failure;
use fence_config::paths::{self, Route, shown};
use fence_config::trust;
use fence_runtime::state::{self, Found};
use nix::sys::stat::{Mode, umask};

use crate::report::{Report, html, text};
use crate::ui::{output, table};

#[derive(clap::Args)]
pub struct Args {
    /// An id prefix or a name [default: this directory's latest run]
    run: Option<String>,

    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    /// Write it as one web page, with traffic over time; - is stdout
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    html: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let run = state::find(args.run.as_deref())?;
    let report = Report::of(&run)?;
    match args.html {
        Some(path) if path == Path::new("-") => output::print(html::page(&report)),
        Some(path) => write_page(&path, &html::page(&report), &run).map(|()| 0),
        None if args.json => output::print(table::json(&serde_json::json!(report))),
        None => output::print(text::describe(&report)),
    }
}

fn write_page(path: &Path, page: &str, run: &Found) -> Result<(), Failure> {
    let problem = |cause: &dyn Display| {
        Failure::config(format_args!(
            "--html {}: {cause}\nname a file that you can write, or - for stdout",
            shown(path)
        ))
    };
    let route = Route::to(path).map_err(|error| problem(&error))?;
    let mounts = run.record.mounts.iter().map(|it| PathBuf::from(&it.source));
    let exposed = Vec::from_iter(mounts.chain(paths::real_state_dir()));
    let is_exposed = |link: &&Path| {
        trust::once_writable_around(link).is_some() || exposed.iter().any(|it| link.starts_with(it))
    };
    if let Some(link) = route.link_places().find(is_exposed) {
        let cause = format!("{} is a link that a sandbox can change", shown(link));
        return Err(problem(&cause));
    }
    // The page is as private as the log that it sums up.
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    (Slot::open(&route.end).and_then(|slot| slot.replace(page.as_bytes())))
        .map_err(|cause| problem(&cause))
}
