//! `fence k8s`.

use fence_core::policy::Net;

use crate::args::RunArgs;
use crate::failure::Failure;
use crate::k8s::{self, Cluster};
use crate::resolve::{self, Mode};
use crate::{output, trust};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    #[command(flatten)]
    run: RunArgs,

    #[command(flatten)]
    cluster: Cluster,
}

pub fn run(Args { run, cluster }: Args) -> Result<u8, Failure> {
    if run.only_prints() || run.sandbox.rebuild {
        return Err(Failure::usage(
            "--dry-run, --rebuild and the --print flags are for `fence run`: this only prints a manifest",
        ));
    }
    let (trusted, no_config, quiet) = (run.trust, run.no_config, run.quiet);
    let resolved = resolve::resolve(run, Mode::Look)?;
    let manifest = k8s::manifest(&resolved, &cluster)?;
    let plan = &resolved.plan;
    resolve::require_rules(&plan.policy)?;
    // Nothing runs here, but the output is made to be piped to kubectl unread.
    if !no_config {
        trust::check(&plan.sandbox.project, &resolved.grants, trusted)?;
    }
    if plan.policy.options().net == Net::Full {
        output::warn("--net full lets the agent reach every host, the cluster's included");
    }
    let remarks = manifest.remarks.iter();
    (remarks.filter(|line| !(quiet && line.starts_with("note: ")))).for_each(output::say);
    output::print(manifest.yaml)
}
