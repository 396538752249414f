//! `fence sidecar`.

use std::path::PathBuf;

use fence_config::failure::Failure;
use fence_config::settings::Section;
use fence_runtime::backend::attached::netns_helper;
use fence_runtime::backend::attached::sidecar::{self, Sidecar};
use fence_runtime::{host_command, state, supervisor};

use super::attached;
use crate::args::{SettingFlags, selection};
use crate::resolve::{self, Request};

const NOT_READY: u8 = 1;

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// Read the network settings of this Agentfile
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Write the certificate bundle, and a script that waits for the network rules, to this volume
    #[arg(long, value_name = "DIR")]
    share: Option<PathBuf>,

    /// Only exit 0 if this container's sidecar holds its fence, and 1 if not
    #[arg(long)]
    ready: bool,

    /// Print only warnings, refusals and errors
    #[arg(short, long)]
    quiet: bool,

    #[arg(long, hide = true, exclusive = true)]
    keeper: Option<Option<PathBuf>>,

    #[command(flatten)]
    settings: SettingFlags<NetworkFlags>,
}

selection!(
    NetworkFlags,
    |flag| flag.section == Section::Network || flag.name == "--no-copy",
    |arg| arg
);

pub fn run(args: Args) -> Result<u8, Failure> {
    if let Some(socket) = args.keeper {
        return netns_helper::serve(socket.as_deref());
    }
    if args.ready {
        return match sidecar::is_ready()? {
            true => Ok(0),
            false => Err(Failure::new(NOT_READY, "no sidecar holds its fence here")),
        };
    }
    let run = Request {
        // No file counts but one that the operator names, since none is put to anyone's trust.
        no_config: args.config.is_none(),
        config: args.config,
        network_only: true,
        quiet: args.quiet,
        ..args.settings.request()?
    };
    state::make_some_state_dir()?;
    let mut resolved = attached::settings(run)?;
    resolve::telling(|said| resolved.read_secrets(host_command::first_secret, said))?;
    let spec = &resolved.spec;
    if spec.policy.is_inspecting() && args.share.is_none() {
        return Err(Failure::usage(
            "the agent must trust the sidecar's CA certificate for an inspected host\npass --share with a volume that it mounts",
        ));
    }
    supervisor::attach(spec, Sidecar::new(spec, args.share.as_deref()))?.exit()
}
