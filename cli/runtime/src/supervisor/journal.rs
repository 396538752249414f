//! Where fence's messages go while a run lives. A warning is recorded first and printed second,
//! and neither step can block the caller.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use fence_protocol::Request;

use crate::console::Console;
use crate::messages::{self, Message};
use crate::netd::Requests;
use crate::state::unshown::Unshown;
use crate::state::{Run, event_log};
use crate::sys::worker::{Worker, lock};

/// Distinct ones in a run. Each source has a smaller limit of its own.
const MAX_RECORDED: usize = 2000;

pub struct Journal {
    run_dir: PathBuf,
    unshown: Unshown,
    printer: Worker,
    disk: Worker,
    /// Takes stderr's place once the run has left its caller.
    console: OnceLock<Arc<Console>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// netd writes the logs, for as long as it lives.
    netd: Option<Requests>,
    recorded: BTreeSet<String>,
    /// Some came when netd no longer took them.
    late: bool,
    /// Those that have not reached stderr.
    unshown: Vec<String>,
    holding: bool,
    held: Vec<Message>,
}

impl Journal {
    /// Takes over from `output`. It records the warnings that came before the run had a log, and
    /// repeats those that earlier runs in the same place could not show.
    pub fn start(run: &Run, netd: Requests) -> Arc<Self> {
        let journal = Arc::new(Self {
            run_dir: run.dir.clone(),
            unshown: Unshown::of(run),
            printer: Worker::default(),
            disk: Worker::default(),
            console: OnceLock::new(),
            state: Mutex::new(State {
                netd: Some(netd),
                ..State::default()
            }),
        });
        let sink = journal.clone();
        for (text, shown) in messages::divert(Some(Arc::new(move |it| sink.take(it)))) {
            match shown {
                true => journal.record(&text),
                false => messages::warn(text),
            }
        }
        for earlier in journal.unshown.of_earlier_runs() {
            let id = &earlier.run;
            messages::say(format_args!(
                "run {id} ended before it could show these warnings:"
            ));
            earlier.warnings.iter().for_each(messages::warn);
            journal.disk.run(move || earlier.remove());
        }
        journal
    }

    /// Makes an event of a warning, and prints nothing.
    pub fn record(&self, text: &str) {
        let mut state = lock(&self.state);
        if state.recorded.len() < MAX_RECORDED && state.recorded.insert(text.to_owned()) {
            match &state.netd {
                Some(netd) => netd.send(Request::Warning(text.to_owned())),
                None => state.late = true,
            }
        }
    }

    pub fn take(self: &Arc<Self>, message: Message) {
        if let Message::Warning(text) = &message {
            self.record(text);
            self.change_unshown(|all| {
                if all.len() < MAX_RECORDED && !all.contains(text) {
                    all.push(text.clone());
                }
            });
        }
        let mut state = lock(&self.state);
        if state.holding && !matches!(message, Message::Alert(_)) {
            return state.held.push(message);
        }
        drop(state);
        self.print(message);
    }

    fn print(self: &Arc<Self>, message: Message) {
        let journal = self.clone();
        self.printer.run(move || {
            // Nobody may ever read that, so a warning there is still to be shown.
            if let Some(console) = journal.console.get() {
                console.say(&message);
            } else if let (true, Message::Warning(text)) = (messages::write(&message), &message) {
                journal.change_unshown(|all| all.retain(|it| it != text));
            }
        });
    }

    fn change_unshown(self: &Arc<Self>, change: impl FnOnce(&mut Vec<String>)) {
        change(&mut lock(&self.state).unshown);
        let journal = self.clone();
        self.disk.run(move || {
            let warnings = lock(&journal.state).unshown.clone();
            journal.unshown.save(warnings);
        });
    }

    pub fn print_to(&self, console: Arc<Console>) {
        let _ = self.console.set(console);
    }

    /// While this is on, messages are kept for `finish`: they would spoil a full-screen program.
    pub fn hold(&self, holding: bool) {
        lock(&self.state).holding = holding;
    }

    /// Waits for stderr to take what has been printed so far.
    pub fn flush(&self) {
        self.printer.wait();
    }

    /// For when netd is about to close the logs.
    pub fn leave_netd(&self) {
        lock(&self.state).netd = None;
    }

    /// Adds to the run's own log the warnings that netd did not write.
    pub fn complete_log(&self, netd_failed: bool) {
        let state = lock(&self.state);
        if netd_failed || state.late {
            event_log::add_missing_warnings(&self.run_dir, state.recorded.clone());
        }
    }

    /// Prints what was held, with the warnings last and each once, and waits until all is written.
    pub fn release(self: &Arc<Self>) {
        self.hold(false);
        let held = std::mem::take(&mut lock(&self.state).held);
        let (mut warnings, notes): (Vec<_>, Vec<_>) =
            (held.into_iter()).partition(|it| matches!(it, Message::Warning(_)));
        let mut seen = BTreeSet::new();
        warnings.retain(|it| seen.insert(it.to_string()));
        (notes.into_iter().chain(warnings)).for_each(|it| self.print(it));
        self.printer.wait();
        self.disk.wait();
    }

    /// Hands back to `messages`.
    pub fn finish(self: Arc<Self>) {
        self.release();
        messages::divert(None);
    }
}
