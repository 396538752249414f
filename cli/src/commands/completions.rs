//! `fence completions`.

use clap::Subcommand;
use fence_config::failure::Failure;

use super::Verb;
use crate::ui::output;

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let fence = clap::Command::new("fence").version(env!("CARGO_PKG_VERSION"));
    let mut script = Vec::new();
    clap_complete::generate(
        args.shell,
        &mut Verb::augment_subcommands(fence),
        "fence",
        &mut script,
    );
    output::print(String::from_utf8_lossy(&script))
}
