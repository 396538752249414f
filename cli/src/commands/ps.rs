//! `fence ps`.

use fence_config::failure::Failure;
use fence_runtime::messages;
use fence_runtime::state::{self, Found, Status};

use crate::ui::{output, table};

#[derive(clap::Args)]
pub struct Args {
    /// Also list the runs that have ended
    #[arg(short, long)]
    all: bool,

    /// List only the runs that have this label. Several must all match
    #[arg(long, value_name = "KEY[=VALUE]")]
    label: Vec<String>,

    /// Print an array of whole records
    #[arg(long)]
    json: bool,
}

const COLUMNS: [(&str, usize); 6] = [
    ("ID", 12),
    ("NAME", 14),
    ("STATUS", 8),
    ("AGE", 4),
    ("PROJECT", 14),
    ("COMMAND", table::WIDTH),
];

pub fn run(args: Args) -> Result<u8, Failure> {
    let mut listing = state::list()?;
    for (id, problem) in &listing.unreadable {
        if args.all || state::is_live(id) {
            messages::warn(problem);
        }
    }
    (listing.runs).retain(|run| args.all || run.status() == Status::Running);
    (listing.runs).retain(|run| run.record.has_labels(&args.label));
    if args.json {
        return output::print(table::json(&listing.runs.iter().map(Found::json).collect()));
    }
    let rows: Vec<_> = listing.runs.iter().map(row).collect();
    output::print(table::columns(COLUMNS, &rows))
}

fn row(run: &Found) -> [String; 6] {
    let record = &run.record;
    let status = match (run.status(), record.exit_code) {
        (Status::Running, _) => "running".to_owned(),
        (Status::Exited, Some(code)) => format!("exit {code}"),
        _ => "killed".to_owned(),
    };
    let project = run.project.file_name().unwrap_or(run.project.as_os_str());
    [
        run.id.clone(),
        record.name.clone().unwrap_or("-".to_owned()),
        status,
        age(&record.started).unwrap_or("-".to_owned()),
        project.to_string_lossy().into_owned(),
        table::command_line(&record.command),
    ]
}

fn age(started: &str) -> Option<String> {
    let elapsed = humantime::parse_rfc3339(started).ok()?.elapsed().ok()?;
    Some(match elapsed.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..86_400 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    })
}
