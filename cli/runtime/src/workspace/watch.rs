//! Watches, while the command runs, for what a mount cannot prevent.

use std::collections::BTreeSet;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use fence_config::failure::Failure;
use fence_config::paths::{self, POLICY_FILES, Route, shown};
use fence_config::spec::RunSpec;
use fence_protocol::Context;

use super::auditor::Auditor;
use super::redact::Redaction;
use super::ssh_agent::Relay;
use super::{Layout, untrusted};
use crate::sys::signals::spawn_with_signals_blocked;
use crate::sys::stamp::Stamp;

/// While the command runs, and again at its exit.
const MAX_REPORTS: usize = 100;
/// Lines that the auditor may be ahead by, and that one tick takes.
const MAX_QUEUED: usize = 1024;
/// For the last audit, which starts when the sandbox has gone.
const MAX_TIME_AT_EXIT: Duration = Duration::from_secs(10);

pub struct Watch {
    redaction: Option<Redaction>,
    relay: Option<Relay>,
    policies: Vec<PolicyFile>,
    /// Under `--nested`: protected paths, each with the file that was there at the start.
    movable: Vec<(PathBuf, Option<(u64, u64)>)>,
    /// Links on the way to fence's own directories that the sandbox can change, and their targets.
    links: Vec<paths::Link>,
    /// Until its thread starts, with its end of `audited`.
    auditor: Option<(Auditor, SyncSender<String>)>,
    /// The auditor writes to it after a change, and makes its last round when it is closed.
    wake_fd: Option<UnixStream>,
    audited: Receiver<String>,
    said: BTreeSet<String>,
}

struct PolicyFile {
    path: PathBuf,
    stamp: Stamp,
    at_start: Option<Vec<u8>>,
    changed: bool,
}

impl Watch {
    pub fn start(spec: &RunSpec, layout: &Layout) -> Self {
        let workspace = spec.files.workspace.as_ref().map(|it| &it.path);
        let dirs: BTreeSet<_> = (workspace.into_iter())
            .chain([&spec.project])
            .filter(|dir| layout.can_write(dir))
            .collect();
        let policies = dirs
            .iter()
            .flat_map(|dir| POLICY_FILES.map(|name| dir.join(name)));
        let own = [paths::state_dir(), paths::config_dir()]
            .into_iter()
            .flatten();
        let links = own
            .flat_map(|dir| Route::to(&dir).ok())
            .flat_map(|it| it.links);
        let auditor = Auditor::new(layout, workspace.map(PathBuf::as_path), &dirs);
        let (warnings, audited) = sync_channel(MAX_QUEUED);
        Self {
            redaction: layout.redaction.take(),
            relay: layout.relay.take(),
            policies: policies.map(PolicyFile::new).collect(),
            movable: (layout.movable.iter().map(|it| (it.clone(), identity(it)))).collect(),
            links: links.filter(|link| layout.can_write(&link.at)).collect(),
            auditor: Some((auditor, warnings)),
            wake_fd: None,
            audited,
            said: BTreeSet::new(),
        }
    }

    /// Whether `wake_fd` tells of all that it must see in time. What stops a run is always polled for.
    pub fn may_rest(&self) -> bool {
        self.wake_fd.is_some() && self.redaction.is_none() && self.movable.is_empty()
    }

    /// Readable when it should be checked soon, until `drain`.
    pub fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        self.wake_fd.as_ref().map(AsFd::as_fd)
    }

    pub fn drain(&mut self) {
        // Its end would be readable for ever.
        (self.wake_fd).take_if(|it| matches!(it.read(&mut [0; 64]), Ok(0)));
    }

    /// Called at each tick, and once after the sandbox has ended. Returns
    /// lines for the user; an error stops the run. Only that last call waits for anything.
    pub fn check(&mut self, ended: bool) -> Result<Vec<String>, Failure> {
        let mut reports = Vec::new();
        if !ended {
            self.check_moved()?;
        }
        match self.redaction.as_mut().map(|it| it.check(ended)) {
            None => {}
            Some(Ok(warnings)) => reports = warnings,
            Some(Err(failure)) if ended => {
                reports.extend((failure.to_string().lines().next()).map(str::to_owned));
            }
            Some(Err(failure)) => {
                self.redaction = None;
                return Err(failure);
            }
        }
        // Not before, since no thread may run while the sandbox is made.
        if let Some(relay) = self.relay.take().filter(|_| !ended) {
            relay.start()?;
        }
        if let Some((mut auditor, warnings)) = self.auditor.take() {
            let policies = self.policies.iter().map(|it| it.path.clone());
            auditor.polled =
                Vec::from_iter(policies.chain(self.links.iter().map(|it| it.at.clone())));
            let started = UnixStream::pair().and_then(|(ours, theirs)| {
                [&ours, &theirs]
                    .iter()
                    .try_for_each(|it| it.set_nonblocking(true))?;
                // With the sandbox gone, it is to make only its last round.
                let ours = (!ended).then_some(ours);
                spawn_with_signals_blocked(move || auditor.run(theirs, warnings))?;
                Ok(ours)
            });
            let started = started.map(|ours| self.wake_fd = ours);
            let failed =
                started.context("the workspace is not checked for files that the host would run");
            reports.extend(failed.err().map(|it| it.to_string()));
        }
        reports.extend(self.about_policies(ended));
        if ended {
            return Ok(self.last_reports(reports));
        }
        reports.extend(self.audited.try_iter().take(MAX_QUEUED));
        reports.retain(|line| self.said.len() < MAX_REPORTS && self.said.insert(line.clone()));
        Ok(reports)
    }

    /// A failure even after the sandbox has ended, since the next run would not protect the new name.
    pub fn check_moved(&mut self) -> Result<(), Failure> {
        let moved = (self.movable).extract_if(.., |(path, file)| identity(path) != *file);
        let line = |(path, _): (PathBuf, _)| {
            format!(
                "{} is read-only or hidden, and has been moved, removed or replaced, which --nested makes possible\n",
                shown(&path)
            )
        };
        let lines: Vec<String> = moved.map(line).collect();
        if lines.is_empty() {
            return Ok(());
        }
        self.redaction = None;
        Err(Failure::not_enforced(format_args!(
            "{}check the workspace before you use it or run fence again: a redacted file is not hidden under a new name",
            lines[..lines.len().min(MAX_REPORTS)].concat()
        )))
    }

    /// All that still holds is said again at the exit, where it cannot have scrolled away.
    fn last_reports(&mut self, mut reports: Vec<String>) -> Vec<String> {
        self.wake_fd = None;
        let deadline = Instant::now() + MAX_TIME_AT_EXIT;
        let limit = loop {
            let left = deadline.saturating_duration_since(Instant::now());
            match self.audited.recv_timeout(left) {
                Err(RecvTimeoutError::Disconnected) => return reports,
                Ok(line) if reports.contains(&line) && !left.is_zero() => {}
                Ok(_) if reports.len() >= MAX_REPORTS => break format!("{MAX_REPORTS} warnings"),
                Ok(line) if !left.is_zero() => reports.push(line),
                _ => break humantime::format_duration(MAX_TIME_AT_EXIT).to_string(),
            }
        };
        reports.push(format!(
            "the check for files that the host would run stopped after {limit}, so there may be more"
        ));
        reports
    }

    fn about_policies(&mut self, ended: bool) -> Vec<String> {
        let mut reports = Vec::new();
        for file in &mut self.policies {
            let stamp = Stamp::of(&file.path);
            if ended || stamp != file.stamp {
                (file.stamp, file.changed) = (stamp, contents(&file.path) != file.at_start);
            }
            if file.changed {
                reports.push(format!(
                    "{} has changed; this run does not read it again, and the next run will ask about anything in it that you have not approved",
                    shown(&file.path)
                ));
            }
        }
        reports.extend(self.links.iter().filter(|link| link.has_changed()).map(|link| {
            format!(
                "{}, a link on the way to fence's own files, has changed; check it before the next run",
                shown(&link.at)
            )
        }));
        reports
    }
}

impl PolicyFile {
    fn new(path: PathBuf) -> Self {
        Self {
            stamp: Stamp::of(&path),
            at_start: contents(&path),
            changed: false,
            path,
        }
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|it| (it.dev(), it.ino()))
}

fn contents(path: &Path) -> Option<Vec<u8>> {
    let route = Route::to(path).ok().filter(|_| Stamp::of(path).exists())?;
    Some(untrusted::read(&route.end).unwrap_or_default())
}
