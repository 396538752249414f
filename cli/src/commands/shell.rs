//! `fence shell`.

use fence_config::failure::Failure;

use crate::args::RunArgs;
use crate::resolve::{self, Mode, Request};

pub type Args = RunArgs;

pub fn run(args: Args) -> Result<u8, Failure> {
    let request = Request {
        shell: true,
        ..args.request()?
    };
    if args.only_prints() {
        return super::run::print(request, &args.print);
    }
    // The key is meant for the agent, so only the flag counts.
    let detach = request.flags.settings.detach();
    super::run::start(&resolve::resolve(request, Mode::Run)?.spec, detach)
}
