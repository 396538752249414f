//! `fence k8s`.

use fence_core::policy::Net;

use crate::args::RunArgs;
use crate::failure::Failure;
use crate::k8s::{self, Cluster};
use crate::output;
use crate::resolve::{self, Mode};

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
    let plan = &resolved.spec;
    resolve::require_rules(&plan.policy)?;
    // Nothing runs here, but the output is made to be piped to kubectl unread.
    resolve::check_trust(&resolved)?;
    if plan.policy.options().net == Net::Full {
        output::warn("--net full lets the agent reach every host, the cluster's included");
    }
    let remarks = manifest.remarks.iter();
    (remarks.filter(|line| !(plan.quiet && line.starts_with("note: ")))).for_each(output::say);
    output::print(manifest.yaml)
}
