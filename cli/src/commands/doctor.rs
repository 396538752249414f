//! `fence doctor`.

use fence_config::failure::Failure;

use crate::doctor::{self, Report};

#[derive(clap::Args)]
pub struct Args {
    /// Also try the known ways out of a sandbox, in an offline lab
    #[arg(long)]
    deep: bool,

    /// First install the AppArmor profile, if this host needs it
    #[arg(long)]
    fix: bool,

    /// A part that needs a process of its own
    #[arg(long, hide = true)]
    probe: Option<doctor::Probe>,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    if let Some(probe) = args.probe {
        return probe.run();
    }
    let mut report = Report::default();
    if args.fix {
        doctor::fix(&mut report)?;
    }
    doctor::examine(&mut report, args.deep)
}
