//! Calls the user back: with their own command, on the desktop, or on the terminal.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fence_config::spec::{Notify, RunSpec};
use fence_core::text::printable;
use fence_protocol::{Refused, Report};
use serde_json::{Value, json};

use super::journal::Journal;
use crate::host_command;
use crate::messages::{self, Message};
use crate::state::LiveRecord;
use crate::sys::worker::{Worker, lock};

/// Of the JSON that the user's command gets.
const VERSION: u32 = 1;
/// The sandbox chooses what is refused, so it must not be able to bury the user in notifications.
const MAX_REFUSALS: usize = 3;
const MAX_QUESTIONS: usize = 10;
const WITHIN: Duration = Duration::from_secs(600);

pub struct Notifier {
    how: Notify,
    project: PathBuf,
    record: LiveRecord,
    journal: Arc<Journal>,
    worker: Worker,
    told: Mutex<Told>,
}

#[derive(Default)]
struct Told {
    /// netd bounds how many there are.
    targets: HashSet<String>,
    refusals: Vec<Instant>,
    questions: Vec<Instant>,
}

impl Notifier {
    pub fn new(spec: &RunSpec, record: LiveRecord, journal: Arc<Journal>) -> Arc<Self> {
        // With neither, a script started the run, and nobody is waiting for a call.
        let is_personal = record.get().detached || io::stderr().is_terminal();
        Arc::new(Self {
            how: match spec.settings.notify() {
                Notify::Auto if !is_personal => Notify::None,
                how => how,
            },
            project: spec.project.clone(),
            record,
            journal,
            worker: Worker::default(),
            told: Mutex::default(),
        })
    }

    pub fn alert(self: &Arc<Self>, report: Report) {
        let told = &mut *lock(&self.told);
        let (event, refused, recent, most) = match report {
            Report::Asked(it) => ("question", it, &mut told.questions, MAX_QUESTIONS),
            // A question that nobody answered is followed by its refusal.
            Report::FirstRefusal(it) if !told.targets.contains(&it.target) => {
                ("refusal", it, &mut told.refusals, MAX_REFUSALS)
            }
            _ => return,
        };
        told.targets.insert(refused.target.clone());
        recent.retain(|time| time.elapsed() < WITHIN);
        if recent.len() == most {
            return;
        }
        recent.push(Instant::now());
        let Refused {
            target,
            why,
            suggestion,
            program,
            ..
        } = refused;
        let who = program.as_deref().unwrap_or("a program");
        let text = match event {
            "question" => format!("{who} asks for {target}; answer in `fence watch`"),
            _ => format!("{who} was refused {target}: {why}"),
        };
        let facts =
            json!({"event": event, "target": target, "program": program, "suggestion": suggestion});
        self.send(text, facts);
    }

    /// For when the record has the run's end.
    pub fn ended(self: &Arc<Self>) {
        let record = self.record.get();
        let text = format!("it {}", record.ending().unwrap_or_default());
        let facts = json!({"event": "end", "exit_code": record.exit_code, "end": record.end});
        drop(record);
        self.send(text, facts);
    }

    /// Returns once each notification has been delivered or given up.
    pub fn wait(&self) {
        self.worker.wait();
    }

    fn send(self: &Arc<Self>, text: String, mut facts: Value) {
        if self.how == Notify::None {
            return;
        }
        let notifier = self.clone();
        self.worker.run(move || {
            let record = notifier.record.get();
            let title = printable(format!(
                "run {}",
                record.name.as_ref().unwrap_or(&record.id)
            ));
            let text = printable(text);
            for (key, value) in [
                ("v", json!(VERSION)),
                ("run", json!(record.id)),
                ("name", json!(record.name)),
                ("labels", json!(record.labels)),
                ("project", json!(record.project)),
                ("message", json!(format!("{title}: {text}"))),
            ] {
                facts[key] = value;
            }
            drop(record);
            notifier.deliver(&title, &text, &facts);
        });
    }

    fn deliver(&self, title: &str, text: &str, facts: &Value) {
        if let Notify::Command(words) = &self.how {
            if let Err(cause) = host_command::notify(words, &self.project, &format!("{facts}\n")) {
                messages::warn(format_args!(
                    "the notify command {} failed: {cause}",
                    words[0]
                ));
            }
        } else if !on_desktop(title, text)
            && std::env::var_os("TERM").is_some_and(|it| it != "dumb")
        {
            self.journal
                .take(Message::Alert(format!("{title}: {text}")));
        }
    }
}

/// Returns whether it worked.
fn on_desktop(title: &str, text: &str) -> bool {
    // An ssh login has a session bus too, but the user is not at that screen.
    let has_display = ["WAYLAND_DISPLAY", "DISPLAY"]
        .iter()
        .any(|it| std::env::var_os(it).is_some());
    // notify-send reads backslash escapes in the body, and the desktop reads markup.
    let escapes = [("\\", "\\\\"), ("&", "&amp;"), ("<", "&lt;"), (">", "&gt;")];
    let body = (escapes.iter()).fold(text.to_owned(), |body, (from, to)| body.replace(from, to));
    let words = [
        "notify-send",
        "--app-name=fence",
        "--",
        &format!("fence: {title}"),
        &body,
    ];
    has_display && host_command::notify(&words.map(str::to_owned), Path::new("/"), "").is_ok()
}
