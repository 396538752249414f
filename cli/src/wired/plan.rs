//! From flags and files to a plan that has a policy and no sandbox.

use std::ffi::OsString;

use fence_core::policy::Net;

use crate::backend::Backend;
use crate::failure::Failure;
use crate::output;
use crate::resolve::{self, Mode, Request, Resolved};
use crate::spec::RunSpec;
use crate::spec::{Files, Home, Settings};

/// `words` stand for the command in the run's record.
pub fn make(request: Request, words: Vec<OsString>) -> Result<Resolved, Failure> {
    let mut resolved = resolve::resolve(request, Mode::Look)?;
    if let Some(name) = resolved.unlearned.first() {
        return Err(Failure::config(format_args!(
            "preset:{name} is learned in a sandbox, and this command makes none\n\
             run `fence presets pin {name}` in the project, and pass that file to --allow-file"
        )));
    }
    let plan = &mut resolved.spec;
    if plan.ask.is_none() {
        resolve::require_rules(&plan.policy)?;
    }
    warn(plan);
    // The record is not to claim what only a sandbox would have had.
    let Settings {
        name,
        labels,
        log,
        fail_on_deny,
        secrets,
        ..
    } = std::mem::take(&mut plan.settings);
    plan.settings = Settings {
        name,
        labels,
        log,
        fail_on_deny,
        secrets,
        ..Settings::default()
    };
    plan.files = Files {
        home: Home::Ephemeral,
        ..Files::default()
    };
    (plan.backend, plan.argv) = (Backend::Native, words);
    plan.env.clear();
    plan.warnings.clear();
    Ok(resolved)
}

fn warn(plan: &RunSpec) {
    if plan.policy.options().net == Net::Full {
        output::warn("--net full lets the container reach every host");
    }
    if plan.policy.local_ports().next().is_some() {
        output::warn("localhost rules open nothing here: that loopback is the container's");
    }
    let published = &plan.network.publish;
    if (published.iter()).any(|it| it.addr.is_some() || it.host_port != it.port) {
        output::say(
            "note: --publish only lets connections in to its last port; the engine maps it",
        );
    }
}
