//! Calls the user back: with their own command, on the desktop, or on the terminal.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fence_config::paths::{self, Route};
use fence_config::spec::{Notify, RunSpec};
use fence_config::trust;
use fence_core::text::printable;
use fence_protocol::{Context, Refused, Report, StepError};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::journal::Journal;
use crate::messages::{self, Message};
use crate::state::LiveRecord;
use crate::sys::worker::{Worker, lock};

/// Of the JSON that the user's command gets.
const VERSION: u32 = 1;
const TIME_TO_NOTIFY: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(5);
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
            if let Err(cause) = run(words, &self.project, &format!("{facts}\n")) {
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
    has_display && run(&words.map(str::to_owned), Path::new("/"), "").is_ok()
}

/// `base` is where a relative path starts. The program runs outside, so no sandbox may have written it.
fn run(words: &[String], base: &Path, input: &str) -> Result<(), StepError> {
    let search_path = trust::host_path();
    let program = match words[0].strip_prefix("~/").zip(paths::home()) {
        Some((rest, home)) => home.join(rest),
        None if words[0].contains('/') => base.join(&words[0]),
        None => (std::env::split_paths(&search_path).map(|dir| dir.join(&words[0])))
            .find(|path| paths::is_program(path))
            .ok_or("it is not on the PATH, outside the places that a sandbox could write")?,
    };
    if trust::was_writable(&Route::to(&program).context("finding it")?) {
        return Err(
            "a sandbox could have written it, so it was not run; keep it outside your workspaces"
                .into(),
        );
    }
    let mut command = Command::new(program);
    command
        .args(&words[1..])
        .env("PATH", search_path)
        .current_dir("/");
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // SAFETY: the closure only makes a system call.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
    let mut child = command.process_group(0).spawn().context("starting it")?;
    // It need not read them. From a thread, since labels may be more than a pipe holds.
    let (stdin, input) = (child.stdin.take(), input.to_owned());
    let _ = std::thread::Builder::new()
        .spawn(move || stdin.map(|mut it| it.write_all(input.as_bytes())));
    let started = Instant::now();
    while started.elapsed() < TIME_TO_NOTIFY {
        match child.try_wait().context("waiting for it")? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(format!("it ended with {status}").into()),
            None => std::thread::sleep(POLL),
        }
    }
    let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
    let _ = child.wait();
    Err(format!(
        "it took more than {} s, and was killed",
        TIME_TO_NOTIFY.as_secs()
    )
    .into())
}
