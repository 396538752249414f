//! `fence build`.

use fence_config::failure::Failure;
use fence_config::spec::BackendSpec;
use fence_runtime::backend::container;
use fence_runtime::messages;

use crate::args::RunArgs;
use crate::resolve::{self, Mode};
use crate::ui::output;

pub type Args = RunArgs;

/// Takes `run`'s flags, so that it builds what the same run would. Prints the image's name.
pub fn run(args: Args) -> Result<u8, Failure> {
    if args.only_prints() {
        return super::run::run(args);
    }
    let resolved = resolve::resolve(args.request()?, Mode::Look)?;
    let BackendSpec::Container(spec) = &resolved.spec.backend else {
        messages::say(
            "there is nothing to build, since this sandbox is native\n\
             an image comes with --install, --base-image, --backend or an Agentfile's build_script",
        );
        return Ok(0);
    };
    // A build script runs as root, with the network open.
    resolve::check_trust(&resolved)?;
    output::print(container::build(spec)? + "\n")
}
