//! Carries reports to the cli on a thread, since the cli may be stopped.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use fence_protocol::totals::Totals;
use fence_protocol::{Report, control};

use super::Cli;
use crate::runtime::lock;

/// Of those that name a host. The rest are few.
const MAX_ABOUT_HOSTS: usize = 1000;
/// A socket takes this much whole, so the cli never waits for the rest of a message.
const MAX_PART: usize = 16 << 10;

/// The `Arc` counts the reports in the queue.
type Queued = (Report, Arc<()>);

pub struct Notices {
    said: Mutex<HashSet<String>>,
    carrier: Mutex<Option<(mpsc::Sender<Queued>, JoinHandle<()>)>>,
    length: Arc<()>,
}

impl Notices {
    pub fn start(cli: Cli) -> io::Result<Self> {
        let (sender, reports) = mpsc::channel::<Queued>();
        let thread = thread::Builder::new()
            .spawn(move || _ = reports.iter().try_for_each(|it| cli.send(&it.0)))?;
        Ok(Self {
            said: Mutex::default(),
            carrier: Mutex::new(Some((sender, thread))),
            length: Arc::default(),
        })
    }

    /// The caller bounds how many it sends.
    pub fn send(&self, report: Report) {
        if let Some((sender, _)) = lock(&self.carrier).as_ref() {
            let _ = sender.send((report, self.length.clone()));
        }
    }

    pub fn send_totals(&self, totals: &Totals) {
        for part in control::line(totals).chunks(MAX_PART) {
            self.send(Report::Totals(part.to_vec()));
        }
    }

    pub fn has_sent_all(&self) -> bool {
        Arc::strong_count(&self.length) == 1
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
