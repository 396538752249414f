//! `fence k8s`.

use fence_config::failure::Failure;
use fence_config::problem::Remark;
use fence_core::policy::Net;
use fence_runtime::messages;

use crate::args::RunArgs;
use crate::k8s::{self, Cluster};
use crate::resolve::{self, Mode};
use crate::ui::output;

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    #[command(flatten)]
    run: RunArgs,

    #[command(flatten)]
    cluster: Cluster,
}

pub fn run(Args { run, cluster }: Args) -> Result<u8, Failure> {
    let request = run.request()?;
    if run.only_prints() || request.flags.settings.rebuild() {
        return Err(Failure::usage(
            "--dry-run, --rebuild and the --print flags are for `fence run`: this only prints a manifest",
        ));
    }
    let resolved = resolve::resolve(request, Mode::Look)?;
    let manifest = k8s::manifest(&resolved, &cluster)?;
    let spec = &resolved.spec;
    resolve::require_rules(&spec.policy)?;
    // Nothing runs here, but the output is made to be piped to kubectl unread.
    resolve::check_trust(&resolved)?;
    if spec.policy.options().net == Net::Full {
        messages::warn("--net full lets the agent reach every host, the cluster's included");
    }
    let remarks = manifest.remarks.iter();
    (remarks.filter(|line| !(spec.quiet && matches!(line, Remark::Note(_)))))
        .for_each(resolve::tell);
    output::print(manifest.yaml)
}
