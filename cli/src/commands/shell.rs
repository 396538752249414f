//! `fence shell`.

use fence_config::failure::Failure;

use crate::args::RunArgs;
use crate::resolve::Request;

pub type Args = RunArgs;

pub fn run(args: Args) -> Result<u8, Failure> {
    let request = Request {
        shell: true,
        ..args.request()?
    };
    super::run::run_or_print(request, &args.print)
}
