//! `fence import`.

use std::io::ErrorKind;
use std::path::PathBuf;

use fence_config::failure::Failure;
use fence_config::files;
use fence_config::paths::shown;
use fence_runtime::messages;

use crate::import::{self, Format};
use crate::resolve;
use crate::ui::output;

#[derive(clap::Args)]
pub struct Args {
    /// Another tool's list of hosts; - reads standard input
    file: PathBuf,
    /// What the file is, if its content should not decide
    #[arg(long)]
    format: Option<Format>,
    /// Open every port of a name that has none, not only 80 and 443
    #[arg(long)]
    all_ports: bool,
    /// Write the rules to this new file, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let path = match args.file.as_os_str() == "-" {
        true => "/dev/stdin".into(),
        false => args.file,
    };
    let bytes = files::named(&path).map_err(Failure::config)?;
    let imported = import::convert(&shown(&path), &bytes, args.format, args.all_ports)?;
    messages::say(&imported.report);
    imported.remarks.iter().for_each(resolve::tell);
    let Some(path) = args.output else {
        return output::print(imported.allow_file);
    };
    super::init::create(&path, &imported.allow_file).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => Failure::config(format_args!(
            "{} exists already\nname a new file, or drop -o and add the rules with >>",
            shown(&path)
        )),
        _ => Failure::other(format_args!("cannot write {}: {error}", shown(&path))),
    })?;
    messages::say(format_args!("wrote {}", shown(&path)));
    Ok(0)
}
