//! `fence attach`.

use crate::args::{ProjectFiles, Selection, SettingFlags};
use crate::config::settings::{Flag, Section};
use crate::failure::Failure;
use crate::resolve::{self, Request};
use crate::wired::attach::{self, AttachedSandbox};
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

    #[command(flatten)]
    project: ProjectFiles,

    /// Agree to what the project's files grant
    #[arg(long)]
    trust: bool,

    /// Print only warnings, refusals and errors
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    settings: SettingFlags<AttachFlags>,
}

struct AttachFlags;

impl Selection for AttachFlags {
    fn has(flag: &Flag) -> bool {
        flag.section == Section::Network || flag.name == "--name"
    }
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let target = Target::find(args.target)?;
    attach::check_powers(&target, args.allow_privileged)?;
    let run = Request {
        trust: args.trust,
        quiet: args.quiet,
        ..args.project.request(&args.settings)?
    };
    let words = ["fence".to_owned(), "attach".to_owned()].into_iter();
    let resolved = plan::make(run, words.chain(target.words()).map(Into::into).collect())?;
    let plan = &resolved.spec;
    attach::check_forwarding(&target, plan, args.allow_privileged)?;
    if let Some(host) = plan.policy.inspected().first() {
        return Err(Failure::config(format_args!(
            "{host} is to be inspected, and fence cannot give a running container its authority or a placeholder\n\
             drop --inspect, --secret and request rules, or use `fence run` or `fence sidecar`"
        )));
    }
    if !plan.network.ca_certs.is_empty() {
        crate::output::warn("fence cannot add an authority to a running container");
    }
    // The container may well have the project mounted.
    resolve::check_trust(&resolved)?;
    session::hold(plan, AttachedSandbox::new(plan, &target))
}
