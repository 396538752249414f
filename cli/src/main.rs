//! `fence`: turns flags and files into a policy and a sandbox, starts netd and
//! the sandbox, and waits.

// Elsewhere, what only the Linux modules call is left unused.
#![cfg_attr(not(target_os = "linux"), allow(unused))]

mod args;
mod backend;
mod caps;
mod commands;
#[cfg(target_os = "linux")]
mod doctor;
mod dry_run;
mod environment;
mod event_log;
mod files;
#[cfg(target_os = "linux")]
mod identity;
mod import;
mod inside;
mod k8s;
mod live;
#[cfg(target_os = "linux")]
mod mount;
mod netd;
mod network;
mod output;
mod own_image;
mod probe;
mod prompt;
mod remote;
mod resolve;
mod resolver;
mod runs;
mod summary;
mod supervisor;
mod table;
mod trace;
mod watch;
#[cfg(target_os = "linux")]
mod wired;
mod worker;
mod wrapper;

use std::process::ExitCode;

use fence_config::{self as config, failure, paths, profiles, spec, trust};

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    match std::env::args_os().nth(1).unwrap_or_default().to_str() {
        Some(netd::ARGUMENT) => return netd::serve(),
        Some(remote::ARGUMENT) => return remote::sidecar::serve(),
        Some("why") => inside::delegate_why(),
        _ => {}
    }
    match args::parse().and_then(|verb| verb.map_or(Ok(0), commands::Verb::run)) {
        Ok(code) => code.into(),
        Err(failure) => {
            output::say(&failure);
            failure.code.into()
        }
    }
}
