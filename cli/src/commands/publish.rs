//! `fence publish`.

use fence_config::failure::Failure;
use fence_config::spec::Publish;
use fence_runtime::{client, messages, state};

use crate::ui::output;

#[derive(clap::Args)]
pub struct Args {
    /// The sandbox's port, as for --publish. A HOSTPORT of 0 takes any that is free
    #[arg(value_name = "[ADDR:][HOSTPORT:]PORT", value_parser = Publish::parse)]
    port: Publish,

    /// An id prefix or a name [default: this directory's live run]
    #[arg(long)]
    run: Option<String>,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let run = state::find(args.run.as_deref())?;
    let url = client::publish(&run, &args.port.to_string())?;
    args.port.warning().iter().for_each(messages::warn);
    output::print(format_args!("{url}\n"))
}
