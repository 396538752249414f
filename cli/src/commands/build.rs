//! `fence build`.

use crate::args::RunArgs;
use crate::backend::{Backend, container};
use crate::failure::Failure;
use crate::output;
use crate::resolve::{self, Mode};

pub type Args = RunArgs;

/// Takes `run`'s flags, so that it builds what the same run would. Prints the image's name.
pub fn run(args: Args) -> Result<u8, Failure> {
    if args.only_prints() {
        return super::run::run(args);
    }
    let resolved = resolve::resolve(args.request()?, Mode::Look)?;
    let Backend::Container(spec) = &resolved.spec.backend else {
        output::say(
            "there is nothing to build, since this sandbox is native\n\
             an image comes with --install, --base-image, --backend or an Agentfile's build_script",
        );
        return Ok(0);
    };
    // A build script runs as root, with the network open.
    resolve::check_trust(&resolved)?;
    output::print(container::build(spec)? + "\n")
}
