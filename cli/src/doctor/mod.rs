//! Finds out whether this host can run fence, by trying.

mod apparmor;
mod deep;
mod host;
mod native;
mod trial;
mod ways;

use fence_config::failure::Failure;
use fence_config::paths::{SYSTEM_PATH, shown};
use fence_protocol::{StepError, exit};
use fence_runtime::backend::container;
use fence_runtime::limits::Resource;

pub use self::apparmor::fix;
use self::trial::Trial;
pub use self::trial::is_trial;
use crate::ui::{output, table};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Probe {
    Namespaces,
    MountApi,
    WaysOut,
}

impl Probe {
    pub fn run(self) -> Result<u8, Failure> {
        match self {
            Self::Namespaces => native::enter_namespaces(),
            Self::MountApi => native::use_mount_api(),
            Self::WaysOut => ways::try_all(),
        }
        .map(|()| 0)
        .map_err(Failure::not_enforced)
    }
}

/// What was found, or else the cause and on further lines the cure.
type Finding = Result<String, StepError>;

/// Prints each finding as it is made.
#[derive(Default)]
pub struct Report {
    unwritten: Option<Failure>,
}

impl Report {
    /// For what a backend cannot do without. Returns whether it holds.
    fn need(&mut self, what: &str, finding: Finding) -> bool {
        self.show("FAIL", what, finding)
    }

    /// For what fence can run without.
    fn want(&mut self, what: &str, finding: Finding) -> bool {
        self.show("warn", what, finding)
    }

    fn show(&mut self, bad: &str, what: &str, finding: Finding) -> bool {
        let (mark, text) = match &finding {
            Ok(text) => ("ok", text.clone()),
            Err(text) => (bad, text.to_string()),
        };
        let line = table::hanging(&format!("{mark:4}  {what:16}  "), &text);
        self.unwritten = self.unwritten.take().or(output::print(line).err());
        finding.is_ok()
    }
}

pub fn examine(report: &mut Report, deep: bool) -> Result<u8, Failure> {
    let trial = Trial::new().map_err(|error| {
        Failure::other(format_args!(
            "cannot make a temporary directory: {error}\nset TMPDIR to one that you can write"
        ))
    })?;
    let native = native::examine(report, &trial);
    let mut working: Vec<_> = native.then(|| "native".to_owned()).into_iter().collect();
    for engine in container::engines() {
        let name = engine.kind.to_string();
        match engine.found {
            Ok(facts) => {
                report.want(&name, Ok(describe(&facts)));
                report.want(&format!("{name} limits"), engine_limits(facts.enforces));
                working.push(name);
            }
            Err(failure) => _ = report.want(&name, Err(failure.to_string().into())),
        }
    }
    let can_record = host::examine(report);
    let holds = !deep || deep::examine(report, &trial, native);
    let verdict = match (working.is_empty(), can_record, holds) {
        (true, ..) => Err("no backend works here".into()),
        (_, false, _) => Err("no run can start without the state directory".into()),
        (.., false) => Err("the policy was not shown to hold".into()),
        _ => Ok(working.join(", ")),
    };
    let works = report.need("backends", verdict);
    (report.unwritten.take()).map_or(Ok(if works { 0 } else { exit::NOT_ENFORCED }), Err)
}

fn describe(facts: &container::EngineFacts) -> String {
    let kind = if facts.rootless {
        "rootless"
    } else {
        "rootful"
    };
    let mut text = format!(
        "{}, {kind}, answers at {}",
        facts.version,
        shown(&facts.socket)
    );
    if facts.is_remote {
        text += "; netd runs in a container of its own";
    }
    text
}

fn engine_limits(enforces: container::Enforces) -> Finding {
    let lacking = Resource::ALL
        .into_iter()
        .filter(|resource| !enforces.has(*resource));
    let lacking: Vec<_> = lacking.map(Resource::name).collect();
    if lacking.is_empty() {
        return Ok("the engine offers memory, cpus and pids".to_owned());
    }
    Err(format!(
        "the engine cannot limit {}\na rootless one needs cgroup v2, and Delegate=cpu memory pids for user@.service",
        lacking.join(", ")
    ).into())
}
