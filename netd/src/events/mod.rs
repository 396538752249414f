//! Events for the logs, and notices for the user. Threads of their own write
//! both, so neither a slow disk nor a stopped terminal holds up traffic.

mod advice;
mod ledger;
mod log;
mod meter;
mod notices;
mod processes;
mod queue;
mod rate;

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fence_core::inspected::Inspected;
use fence_core::misuse::Misuse;
use fence_core::name::Name;
use fence_core::policy::{Net, Policy};
use fence_core::rule::Rule;
use fence_core::uploads::Budget;
use fence_core::verdict::{Reason, Refusal};
use fence_protocol::channel::Channel;
pub use fence_protocol::event::{Code, Event, Kind, Protocol, Verdict};
use fence_protocol::totals::{Target, Totals};
use fence_protocol::{MAX_LOG, Refused, Report, Request, Setup};
use tokio::sync::Notify;

pub use self::advice::{Advice, usual_port};
use self::ledger::{Ledger, MAX_DISTINCT, Seen};
use self::log::Log;
use self::meter::Meter;
use self::notices::Notices;
pub use self::processes::{Processes, program_name};
use self::queue::Queue;
use crate::runtime::lock;

pub type Cli = Channel<Report, Request>;
/// With the descriptor that came with it.
pub type Received = (Request, Option<OwnedFd>);

/// For messages, in the order in which the logs are handed over.
const LOG_NAMES: [&str; 3] = ["the run's event log", STDOUT, "the --log file"];
/// Only a sidecar has this one.
const STDOUT: &str = "the event log on stdout";

pub struct Events {
    /// Has the next `tick` come soon. Each event does, and so must whatever else leaves work for one.
    pub activity: Notify,
    run: String,
    net: Net,
    notices: Arc<Notices>,
    logs: Arc<Mutex<Vec<Queue>>>,
    ledger: Mutex<Ledger>,
    meter: Mutex<Meter>,
}

impl Events {
    pub fn start(
        cli: Cli,
        setup: &Setup,
        on_stdout: bool,
        status_dir: OwnedFd,
        logs: impl Iterator<Item = File>,
    ) -> io::Result<Self> {
        let notices = Arc::new(Notices::start(cli)?);
        let names = LOG_NAMES
            .into_iter()
            .filter(|&it| on_stdout || it != STDOUT);
        let limits = [MAX_LOG / 2].into_iter().chain(std::iter::repeat(MAX_LOG));
        let logs = (logs.zip(names).zip(limits)).map(|((file, name), limit)| {
            Queue::start(Log::new(file, name, limit), notices.clone())
        });
        let logs = Arc::new(Mutex::new(logs.collect::<io::Result<_>>()?));
        Ok(Self {
            activity: Notify::new(),
            run: setup.run.clone(),
            net: setup.options.net,
            notices,
            logs,
            ledger: Mutex::new(Ledger::new(status_dir)),
            meter: Mutex::new(Meter::new()),
        })
    }

    pub fn started(&self) {
        let mut event = Event::new(Kind::Run).reason(Code::Start);
        event.run = Some(self.run.clone());
        self.record(event);
    }

    pub fn summarise(&self) {
        self.notices
            .send(Report::Summary(lock(&self.ledger).summary.clone()));
    }

    /// Waits until all is written. `code` is the exit code, unless the cli has died.
    pub fn finish(&self, code: Option<u8>, budgets: Vec<Budget>) {
        self.notices.send_totals(&Totals {
            is_final: true,
            budgets,
            ..self.totals(&[])
        });
        let logs = std::mem::take(&mut *lock(&self.logs));
        logs.into_iter()
            .for_each(|queue| queue.finish(Event::exit(code)));
        self.notices.finish();
    }

    /// With `shown`, the user has the line already, on the command's stderr.
    pub fn refused(&self, refusal: &Refusal, mut event: Event, shown: bool) {
        // The user wrote that rule, and need not be told.
        if !matches!(refusal.reason, Reason::Denied(_)) {
            let advice = Advice::new(refusal, event.program.clone());
            event.suggestion.clone_from(&advice.row.suggestion);
            self.count(refusal, advice.for_user(), advice.row, &event, shown);
        }
        self.record(event);
    }

    /// As `refused`.
    pub fn misused(&self, at: &Refusal, misuse: &Misuse, event: Event, shown: bool) {
        let row = Refused::of_misuse(at, misuse, event.program.clone());
        self.count(at, misuse.for_user(at), row, &event, shown);
        self.record(event);
    }

    fn count(&self, refusal: &Refusal, line: String, row: Refused, event: &Event, shown: bool) {
        let offline = match self.net == Net::None && row.suggestion.is_some() {
            true => ", without --net none",
            false => "",
        };
        match lock(&self.ledger).count(refusal, line.clone(), &row, event.query.as_deref()) {
            Seen::First => {
                if !shown {
                    self.notices
                        .send(Report::Notice(format!("{line}{offline}")));
                }
                self.notices.send(Report::FirstRefusal(row));
            }
            Seen::TooMany => self.notify(format!(
                "{MAX_DISTINCT} distinct refusals have been shown; `fence log` has the further ones"
            )),
            Seen::Again => {}
        }
    }

    pub fn secret_rejected(&self, host: &Inspected) {
        self.notices.send(Report::SecretRejected(host.clone()));
    }

    /// Refusals that came too fast to be read one by one.
    pub fn refused_unseen(&self, count: u64) {
        self.notify(
            "refusals are coming too fast to explain each one; they are still counted".to_owned(),
        );
        lock(&self.ledger).summary.total += count;
        lock(&self.meter).add(&Event::overflow(Kind::Connect), count);
        lock(&self.logs)
            .iter_mut()
            .for_each(|queue| queue.unseen_refusals += count);
        self.activity.notify_one();
    }

    /// The policy allowed it and it failed, which would otherwise look like fence's doing.
    pub fn unreachable(&self, target: &str, event: Event) {
        let cause = event.detail.as_deref().unwrap_or_default();
        self.notices.once_about_host(format!(
            "{target} is allowed, but cannot be reached: {cause}"
        ));
        self.record(event);
    }

    /// `spent` is set if the question is about a budget.
    pub fn asked(&self, refusal: &Refusal, spent: Option<&Misuse>, program: Option<String>) {
        let (mut event, mut row) = (Event::refusal(refusal), Refused::once(refusal, program));
        let mut held = refusal.target();
        if let Some(misuse) = spent {
            (event, row) = (
                event.misuse(misuse),
                Refused::of_misuse(refusal, misuse, row.program),
            );
            held = format!("{held}, since {},", misuse.why);
        }
        let is_new = self.notices.once_about_host(format!(
            "holding {held} for your answer: run `fence watch {}` in another terminal",
            self.run
        ));
        if is_new {
            self.notices.send(Report::Asked(row));
        }
        let mut event = event.reason(Code::Asked);
        (event.kind, event.verdict) = (Kind::Policy, None);
        self.record(event);
    }

    pub fn rules_added(&self, rules: &[Rule], how: Code) {
        for rule in rules {
            let mut event = Event::new(Kind::Policy).reason(how);
            event.rule = Some(rule.to_string().into());
            self.record(event);
        }
    }

    pub fn revise_summary(&self, decide: impl Fn(&Refusal, &Refused) -> Option<Verdict>) {
        lock(&self.ledger).revise(decide);
    }

    pub fn show_policy(&self, policy: &Policy) {
        lock(&self.ledger).show_policy(policy);
    }

    pub fn evicted(&self, name: &Name, addr: IpAddr) {
        let mut event = Event::new(Kind::Policy).reason(Code::LeaseEvicted);
        (event.name, event.addr) = (Some(name.clone()), Some(addr));
        self.record(event);
    }

    /// Warns the user, once.
    pub fn notify(&self, line: String) {
        self.notices.warn(line);
    }

    /// Carries out the requests that concern only the logs, and gives back the others.
    pub fn request_filter(&self) -> impl Fn((Request, Vec<OwnedFd>)) -> Option<Received> + use<> {
        let logs = self.logs.clone();
        move |(request, mut passed)| {
            let mut logs = lock(&logs);
            match (request, logs.first(), passed.pop()) {
                (Request::NextLog, Some(own), Some(file)) => own.switch_to(file.into()),
                (Request::NextLog, ..) => {}
                (Request::Warning(text), ..) => {
                    let event = Event::warning(text);
                    logs.iter_mut().for_each(|queue| queue.record(&event));
                }
                (request, _, passed) => return Some((request, passed)),
            }
            None
        }
    }

    /// The totals come first, since a log may leave the event out.
    pub fn record(&self, event: Event) {
        lock(&self.meter).add(&event, 1);
        self.log(&event);
    }

    /// `uncounted` is the part of the connection's bytes that `count_bytes` has not had.
    pub fn closed(&self, event: Event, uncounted: (u64, u64)) {
        self.count_bytes(Target::from(&event), uncounted);
        self.log(&event);
    }

    pub fn count_bytes(&self, to: Target, bytes: (u64, u64)) {
        lock(&self.meter).add_bytes(to, bytes);
    }

    /// `open` has the destination of each open connection.
    pub fn totals(&self, open: &[Target]) -> Totals {
        lock(&self.meter).totals(open)
    }

    /// A cli that has been stopped takes nothing, so none are queued behind others. Returns the
    /// time until unsaved totals are due.
    pub fn save_totals_if_due(&self, totals: impl FnOnce() -> Totals) -> Option<Duration> {
        if self.notices.has_sent_all() && lock(&self.meter).take_due() {
            self.notices.send_totals(&totals());
        }
        lock(&self.meter).due_in()
    }

    fn log(&self, event: &Event) {
        lock(&self.logs)
            .iter_mut()
            .for_each(|queue| queue.record(event));
        self.activity.notify_one();
    }

    /// Returns whether something is left for a later tick.
    pub fn tick(&self) -> bool {
        if self.notices.has_sent_all() {
            self.notices.send(Report::Busy);
        }
        let logs = &mut *lock(&self.logs);
        logs.iter_mut().for_each(Queue::flush_if_due);
        lock(&self.ledger).publish() | logs.iter().any(Queue::is_folding)
    }
}
