//! `fence attach`.

use fence_config::failure::Failure;
use fence_config::settings::Section;
use fence_runtime::backend::attached::attach::{self, AttachedSandbox};
use fence_runtime::{messages, supervisor};

use super::attached;
use crate::args::{ProjectFiles, SettingFlags, selection};
use crate::resolve::{self, Request};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    #[command(flatten)]
    target: attached::Named,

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

selection!(
    AttachFlags,
    |flag| flag.section == Section::Network || ["--name", "--no-copy"].contains(&flag.name),
    |arg| arg
);

pub fn run(args: Args) -> Result<u8, Failure> {
    let target = args.target.find()?;
    attach::check_capabilities(&target, args.allow_privileged)?;
    let run = Request {
        trust: args.trust,
        quiet: args.quiet,
        ..args.project.request(&args.settings)?
    };
    let resolved = attached::settings(run)?;
    let spec = &resolved.spec;
    attach::check_forwarding(&target, spec, args.allow_privileged)?;
    if let Some(host) = spec.policy.inspected().first() {
        return Err(Failure::config(format_args!(
            "{host} is to be inspected, and fence cannot give a running container its CA certificate or a placeholder\n\
             drop --inspect, --secret and request rules, or use `fence run` or `fence sidecar`"
        )));
    }
    if !spec.network.ca_certs.is_empty() {
        messages::warn("fence cannot add a CA certificate to a running container");
    }
    // The container may well have the project mounted.
    resolve::check_trust(&resolved)?;
    supervisor::attach(spec, AttachedSandbox::new(spec, &target))?.exit()
}
