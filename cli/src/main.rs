//! The `fence` binary. It parses the command line and prints; `fence_config` works out what a run
//! is to be, and `fence_runtime` carries it out.

// Elsewhere, what only the Linux modules call is left unused.
#![cfg_attr(not(target_os = "linux"), allow(unused))]

mod args;
mod commands;
#[cfg(target_os = "linux")]
mod doctor;
mod dry_run;
mod import;
mod k8s;
mod live;
mod parse;
mod probe;
mod report;
mod resolve;
mod trace;
mod ui;
mod watch;

use std::process::ExitCode;

use fence_runtime::backend::remote;
use fence_runtime::workspace::inside;
use fence_runtime::{messages, netd};

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    if doctor::is_trial() {
        messages::set_printer(ui::output::write_unless_warning);
    }
    // The first printer that is set stays.
    messages::set_printer(ui::output::write);
    #[cfg(target_os = "linux")]
    match std::env::args_os().nth(1).unwrap_or_default().to_str() {
        Some(netd::ARGUMENT) => return netd::serve(),
        Some(remote::ARGUMENT) => return remote::serve::serve(),
        Some("why") => inside::delegate_why(),
        _ => {}
    }
    match parse::parse().and_then(|verb| verb.map_or(Ok(0), commands::Verb::run)) {
        Ok(code) => code.into(),
        Err(failure) => {
            messages::say(&failure);
            failure.code.into()
        }
    }
}
