//! A file a verb.

mod allow;
mod apply;
#[cfg(target_os = "linux")]
mod attach;
#[cfg(target_os = "linux")]
mod attached;
#[cfg(target_os = "linux")]
mod bench;
mod build;
mod clean;
mod completions;
#[cfg(target_os = "linux")]
mod detach;
mod diff;
mod discard;
#[cfg(target_os = "linux")]
mod doctor;
mod exec;
mod gate;
#[cfg(target_os = "linux")]
mod image;
mod import;
mod init;
mod inspect;
mod k8s;
mod log;
mod login;
mod manual;
mod output;
mod presets;
mod ps;
mod publish;
mod report;
mod resume;
mod run;
mod shell;
#[cfg(target_os = "linux")]
mod sidecar;
mod stop;
mod trace;
mod trust;
mod validate;
mod wait;
mod watch;
mod why;

use fence_config::failure::Failure;
use fence_config::rules::RuleList;

#[derive(clap::Subcommand)]
// Listing every verb's flags would take longer than reading the settings does.
#[command(defer = true)]
pub enum Verb {
    /// Run a command, or the Agentfile's agent, in a sandbox
    Run(run::Args),
    /// Open a shell in a new sandbox with the project's settings
    Shell(shell::Args),
    /// Run with the internet open, and learn which rules were needed
    Trace(trace::Args),
    /// Connect this terminal to a detached run
    Resume(resume::Args),
    /// Print what a detached run has written
    Output(output::Args),
    /// Run a command, or a shell, in a live run's sandbox
    Exec(exec::Args),
    /// Lead a port of the host's to one in a live run's sandbox
    Publish(publish::Args),
    /// Wait for a run to end, and exit with its code
    Wait(wait::Args),
    /// Sum up a run: how it ended, its traffic and its refusals
    Report(report::Args),
    /// Show what a run changed in its private copy
    Diff(diff::Args),
    /// Bring a private copy's changes into the workspace
    Apply(apply::Args),
    /// Remove a run's private copy
    Discard(discard::Args),
    /// Allow a host in a live run
    Allow(allow::Args),
    /// Refuse a host in a live run, and cut its connections
    Deny(allow::Args),
    /// Say whether a destination is allowed, and by which rule
    Why(why::Args),
    /// Show a run's look-ups, connections and warnings
    Log(log::Args),
    /// Watch a live run's traffic, and answer --ask
    Watch(watch::Args),
    /// List presets, and manage the learned ones
    Presets(presets::Args),
    /// Write an Agentfile
    Init(init::Args),
    /// Check the project's files, and say what each rule means
    Validate(validate::Args),
    /// Agree to what the project's files grant
    Trust(trust::Args),
    /// Sign in to an agent, once for all of its sandboxes
    Login(login::Args),
    /// Turn another tool's list of hosts into an allow file
    Import(import::Args),
    /// Build the project's image
    Build(build::Args),
    /// Fence a container that is already running
    #[cfg(target_os = "linux")]
    Attach(attach::Args),
    /// Reopen an attached container
    #[cfg(target_os = "linux")]
    Detach(detach::Args),
    /// Fence the pod or Compose service that this runs in
    #[cfg(target_os = "linux")]
    Sidecar(sidecar::Args),
    /// Print a Kubernetes Job for the Agentfile
    K8s(k8s::Args),
    /// Write fence's own container image, for sidecars
    #[cfg(target_os = "linux")]
    Image(image::Args),
    /// Write the man pages
    #[command(hide = true)]
    Manual(manual::Args),
    /// List runs
    Ps(ps::Args),
    /// Show a run's record
    Inspect(inspect::Args),
    /// End a run
    Stop(stop::Args),
    /// Remove fence's unused containers, images and records
    Clean(clean::Args),
    /// Check that this host can run fence
    #[cfg(target_os = "linux")]
    Doctor(doctor::Args),
    /// Measure what fence costs, in an offline lab
    #[cfg(target_os = "linux")]
    Bench(bench::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    #[command(hide = true)]
    Gate(gate::Args),
}

impl Verb {
    /// Returns the exit code.
    pub fn run(self) -> Result<u8, Failure> {
        match self {
            Self::Run(args) => run::run(args),
            Self::Shell(args) => shell::run(args),
            Self::Trace(args) => trace::run(args),
            Self::Resume(args) => resume::run(args),
            Self::Output(args) => output::run(args),
            Self::Exec(args) => exec::run(args),
            Self::Publish(args) => publish::run(args),
            Self::Wait(args) => wait::run(args),
            Self::Report(args) => report::run(args),
            Self::Diff(args) => diff::run(args),
            Self::Apply(args) => apply::run(args),
            Self::Discard(args) => discard::run(args),
            Self::Allow(args) => allow::run(args, RuleList::Allow),
            Self::Deny(args) => allow::run(args, RuleList::Deny),
            Self::Why(args) => why::run(args),
            Self::Log(args) => log::run(args),
            Self::Watch(args) => watch::run(args),
            Self::Presets(args) => presets::run(args),
            Self::Init(args) => init::run(args),
            Self::Validate(args) => validate::run(args),
            Self::Trust(args) => trust::run(args),
            Self::Login(args) => login::run(args),
            Self::Import(args) => import::run(args),
            Self::Build(args) => build::run(args),
            #[cfg(target_os = "linux")]
            Self::Attach(args) => attach::run(args),
            #[cfg(target_os = "linux")]
            Self::Detach(args) => detach::run(args),
            #[cfg(target_os = "linux")]
            Self::Sidecar(args) => sidecar::run(args),
            Self::K8s(args) => k8s::run(args),
            #[cfg(target_os = "linux")]
            Self::Image(args) => image::run(args),
            Self::Manual(args) => manual::run(args),
            Self::Ps(args) => ps::run(args),
            Self::Inspect(args) => inspect::run(args),
            Self::Stop(args) => stop::run(args),
            Self::Clean(args) => clean::run(args),
            #[cfg(target_os = "linux")]
            Self::Doctor(args) => doctor::run(args),
            #[cfg(target_os = "linux")]
            Self::Bench(args) => bench::run(args),
            Self::Completions(args) => completions::run(args),
            Self::Gate(args) => gate::run(args),
        }
    }
}
