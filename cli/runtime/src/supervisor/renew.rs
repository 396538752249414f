//! Runs each `--secret-command` again, at its interval and when a host rejects the value.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, SystemTime};

use fence_config::spec::RunSpec;
use fence_core::inspected::Inspected;
use fence_core::secret::{Binding, Secret};
use fence_protocol::Request;

use crate::netd::Requests;
use crate::sys::signals::spawn_with_signals_blocked;
use crate::{host_command, messages};

/// A wait does not count the time that the machine sleeps, and a token's life does.
const LOOK_EVERY: Duration = Duration::from_secs(10);

struct Renewer {
    commands: BTreeMap<String, String>,
    bindings: Vec<Binding>,
    shared: Vec<PathBuf>,
    netd: Requests,
    /// The variables whose command failed the last time.
    failing: BTreeSet<String>,
}

pub fn hosts(spec: &RunSpec) -> Vec<Inspected> {
    bindings(spec).into_iter().map(|it| it.host).collect()
}

fn bindings(spec: &RunSpec) -> Vec<Binding> {
    let mut all = spec.network.secrets.clone();
    all.retain(|it| spec.network.secret_commands.contains_key(&it.variable));
    all
}

/// The result takes each host that has rejected a secret. Its drop ends the renewals.
pub fn start(spec: &RunSpec, netd: Requests) -> Sender<Inspected> {
    let (sender, rejections) = mpsc::channel();
    let renewer = Renewer {
        commands: spec.network.secret_commands.clone(),
        bindings: bindings(spec),
        shared: spec.files.writable_paths(),
        netd,
        failing: BTreeSet::new(),
    };
    let interval = spec.settings.secret_refresh();
    if !renewer.bindings.is_empty()
        && let Err(error) = spawn_with_signals_blocked(move || renewer.serve(&rejections, interval))
    {
        messages::warn(format_args!("the secrets will not be renewed: {error}"));
    }
    sender
}

impl Renewer {
    fn serve(mut self, rejections: &Receiver<Inspected>, interval: Duration) {
        let mut last = SystemTime::now();
        loop {
            let left = interval.saturating_sub(last.elapsed().unwrap_or(interval));
            match rejections.recv_timeout(left.min(LOOK_EVERY)) {
                Ok(host) => {
                    let hosts = BTreeSet::from_iter(rejections.try_iter().chain([host]));
                    self.renew(|it| hosts.contains(it));
                }
                Err(RecvTimeoutError::Timeout) if left > LOOK_EVERY => {}
                Err(RecvTimeoutError::Timeout) => {
                    self.renew(|_| true);
                    last = SystemTime::now();
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Each host hears of it even if nothing came, since a request may be waiting.
    fn renew(&mut self, is_due: impl Fn(&Inspected) -> bool) {
        let due = self.bindings.iter().filter(|it| is_due(&it.host));
        let mut renewed = BTreeMap::<Inspected, Vec<Secret>>::new();
        for variable in BTreeSet::from_iter(due.map(|it| &it.variable)) {
            let value = host_command::next_secret(&self.commands[variable], &self.shared);
            let value = value.map_err(|cause| cause.to_string());
            for binding in self.bindings.iter().filter(|it| it.variable == *variable) {
                let new = |value: Vec<u8>| {
                    Secret::new(binding.clone(), &value).map_err(|it| format!("its output {it}"))
                };
                let secret = value.clone().and_then(new);
                match &secret {
                    Ok(_) => _ = self.failing.remove(variable),
                    Err(cause) if self.failing.insert(variable.clone()) => {
                        messages::warn(format_args!(
                            "the command for {variable} failed, so the run keeps the last value: {cause}"
                        ))
                    }
                    Err(_) => {}
                }
                renewed
                    .entry(binding.host.clone())
                    .or_default()
                    .extend(secret);
            }
        }
        for (host, secrets) in renewed {
            self.netd.send(Request::Renewed(host, secrets));
        }
    }
}
