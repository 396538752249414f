//! From flags and files to a plan that has a policy and no sandbox.

use std::ffi::OsString;

use fence_core::policy::Net;

use crate::args::RunArgs;
use crate::backend::Backend;
use crate::failure::Failure;
use crate::launch::Plan;
use crate::output;
use crate::resolve::{self, Mode, Resolved};
use crate::sandbox::{Files, Home, Sandbox};

/// `words` stand for the command in the run's record.
pub fn make(args: RunArgs, words: Vec<OsString>) -> Result<Resolved, Failure> {
    let mut resolved = resolve::resolve(args, Mode::Look)?;
    if let Some(name) = resolved.unlearned.first() {
        return Err(Failure::config(format_args!(
            "preset:{name} is learned in a sandbox, and this command makes none\n\
             run `fence presets pin {name}` in the project, and pass that file to --allow-file"
        )));
    }
    let plan = &mut resolved.plan;
    if plan.ask.is_none() {
        resolve::require_rules(&plan.policy)?;
    }
    warn(plan);
    let whole = std::mem::take(&mut plan.sandbox);
    plan.backend = Backend::Native;
    plan.sandbox = Sandbox {
        argv: words,
        project: whole.project,
        config: whole.config,
        name: whole.name,
        labels: whole.labels,
        network: whole.network,
        files: Files {
            home: Home::Ephemeral,
            ..Files::default()
        },
        ..Sandbox::default()
    };
    Ok(resolved)
}

fn warn(plan: &Plan) {
    if plan.policy.options().net == Net::Full {
        output::warn("--net full lets the container reach every host");
    }
    if plan.policy.local_ports().next().is_some() {
        output::warn("localhost rules open nothing here: that loopback is the container's");
    }
    let published = &plan.sandbox.network.publish;
    if (published.iter()).any(|it| it.addr.is_some() || it.host_port != it.port) {
        output::say(
            "note: --publish only lets connections in to its last port; the engine maps it",
        );
    }
}
