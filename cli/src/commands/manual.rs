//! `fence manual`.

use std::io;
use std::path::{Path, PathBuf};

use clap::{Command, Subcommand};
use fence_config::failure::Failure;
use fence_config::paths::shown;

use super::Verb;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write them
    directory: PathBuf,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let mut fence = Verb::augment_subcommands(Command::new("fence"))
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help("The full manual is in /usr/share/doc/fence.")
        .subcommand_required(true)
        .disable_help_subcommand(true);
    fence.build();
    let written = std::fs::create_dir_all(&args.directory);
    (written.and_then(|()| write_pages(&fence, &args.directory))).map_err(|error| {
        let directory = shown(&args.directory);
        Failure::other(format_args!("cannot write to {directory}: {error}"))
    })?;
    Ok(0)
}

fn write_pages(command: &Command, directory: &Path) -> io::Result<()> {
    let page = clap_mangen::Man::new(command.clone());
    page.source(concat!("fence ", env!("CARGO_PKG_VERSION")))
        .generate_to(directory)?;
    let mut shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    shown.try_for_each(|verb| write_pages(verb, directory))
}
