//! `fence ps`.

use fence_config::failure::Failure;
use fence_config::resolve::unwrapped;
use fence_copy::PrivateCopy;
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
    // A copy that was reused is listed with its latest run.
    let copies = PrivateCopy::all();
    let copy_of = |run: &Found| (copies.iter()).find(|it| it.about.runs.last() == Some(&run.id));
    let runs = listing.runs.iter().map(|run| (run, copy_of(run)));
    if args.json {
        return output::print(table::json(&runs.map(json).collect()));
    }
    if !args.all || runs.clone().all(|(_, copy)| copy.is_none()) {
        let rows: Vec<_> = listing.runs.iter().map(row).collect();
        return output::print(table::columns(COLUMNS, &rows));
    }
    let rows = runs.map(|(run, copy)| {
        let size = copy.map_or("-".to_owned(), |it| messages::bytes(it.bytes()));
        with_copy(row(run), size)
    });
    output::print(table::columns(
        with_copy(COLUMNS, ("COPY", 10)),
        &Vec::from_iter(rows),
    ))
}

fn with_copy<T>([id, name, status, age, project, command]: [T; 6], copy: T) -> [T; 7] {
    [id, name, status, age, copy, project, command]
}

fn json((run, copy): (&Found, Option<&PrivateCopy>)) -> serde_json::Value {
    let mut json = run.json();
    if let Some(copy) = copy {
        json["copy"] = serde_json::json!({"bytes": copy.bytes(), "has_work": copy.has_work()});
    }
    json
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
        table::command_line(unwrapped(&record.command)),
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
