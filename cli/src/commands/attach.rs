//! `fence attach`.

use std::path::PathBuf;

use crate::args::{NetworkArgs, RunArgs};
use crate::config::values;
use crate::failure::Failure;
use crate::trust;
use crate::wired::attach::{self, Attached};
use crate::wired::target::{self, Target};
use crate::wired::{plan, session};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    #[command(flatten)]
    target: target::Named,

    /// Attach even if it could get out: it holds NET_ADMIN or the like, or has a port that fence cannot shut
    #[arg(long)]
    allow_privileged: bool,

    /// Name the run, for allow, log and stop
    #[arg(long, value_parser = values::name)]
    name: Option<String>,

    /// Read this in place of ./Agentfile
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Ignore the project's Agentfile and allow files
    #[arg(long, conflicts_with = "config")]
    no_config: bool,

    /// Agree to what the project's files grant
    #[arg(long)]
    trust: bool,

    /// Print only warnings, refusals and errors
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    network: NetworkArgs,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let target = Target::find(args.target)?;
    attach::check_powers(&target, args.allow_privileged)?;
    let mut run = RunArgs {
        network: args.network,
        config: args.config,
        no_config: args.no_config,
        quiet: args.quiet,
        ..RunArgs::default()
    };
    run.sandbox.name = args.name;
    let words = ["fence".to_owned(), "attach".to_owned()].into_iter();
    let resolved = plan::make(run, words.chain(target.words()).map(Into::into).collect())?;
    let plan = &resolved.plan;
    attach::check_forwarding(&target, plan, args.allow_privileged)?;
    if let Some(host) = plan.policy.inspected().first() {
        return Err(Failure::config(format_args!(
            "{host} is to be inspected, and fence cannot give a running container its authority or a placeholder\n\
             drop --inspect, --secret and request rules, or use `fence run` or `fence sidecar`"
        )));
    }
    if !plan.sandbox.network.ca_certs.is_empty() {
        crate::output::warn("fence cannot add an authority to a running container");
    }
    // The container may well have the project mounted.
    if !args.no_config {
        trust::check(&plan.sandbox.project, &resolved.grants, args.trust)?;
    }
    session::hold(plan, Attached::new(plan, &target))
}
