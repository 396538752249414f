//! Carries reports to the cli on a thread, since the cli may be stopped.

use std::collections::HashSet;
use std::io;
use std::sync::{Mutex, mpsc};
use std::thread::{self, JoinHandle};

use fence_protocol::Report;

use super::Cli;
use crate::runtime::lock;

/// Of those that name a host. The rest are few.
const MAX_ABOUT_HOSTS: usize = 1000;

pub struct Notices {
    said: Mutex<HashSet<String>>,
    carrier: Mutex<Option<(mpsc::Sender<Report>, JoinHandle<()>)>>,
}

impl Notices {
    pub fn start(cli: Cli) -> io::Result<Self> {
        let (sender, reports) = mpsc::channel();
        let thread = thread::Builder::new()
            .spawn(move || _ = reports.iter().try_for_each(|report| cli.send(&report)))?;
        Ok(Self {
            said: Mutex::default(),
            carrier: Mutex::new(Some((sender, thread))),
        })
    }

    /// The caller bounds how many it sends.
    pub fn send(&self, report: Report) {
        let _ = lock(&self.carrier)
            .as_ref()
            .map(|(sender, _)| sender.send(report));
    }

    pub fn warn(&self, line: String) {
        if lock(&self.said).insert(line.clone()) {
            self.send(Report::Warning(line));
        }
    }

    /// For a line whose words the sandbox can vary, and which has an event of its own. Returns
    /// whether it was sent.
    pub fn once_about_host(&self, line: String) -> bool {
        let mut said = lock(&self.said);
        let is_new = said.len() < MAX_ABOUT_HOSTS && said.insert(line.clone());
        if is_new {
            self.send(Report::Notice(line));
        }
        is_new
    }

    /// Waits until all is sent.
    pub fn finish(&self) {
        let carrier = lock(&self.carrier).take();
        if let Some((sender, thread)) = carrier {
            drop(sender);
            let _ = thread.join();
        }
    }
}
