//! The command line.

mod settings;

use std::ffi::OsString;
use std::path::PathBuf;

use fence_config::failure::Failure;
use fence_config::resolve::{AgentFlags, Request};
use fence_runtime::messages;

pub(crate) use self::settings::{Selection, SettingFlags, selection};
use crate::probe;

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct RunArgs {
    /// The command and its arguments, or more arguments for the configured agent
    #[arg(value_name = "WORDS", trailing_var_arg = true)]
    words: Vec<OsString>,

    #[arg(skip)]
    pub passed: AgentFlags,

    #[command(flatten)]
    settings: SettingFlags<Every>,

    /// Run WORDS in place of the configured agent
    #[arg(long, help_heading = "Other")]
    exec: bool,

    /// Run a shell in place of the configured agent
    #[arg(long, help_heading = "Other", conflicts_with = "exec")]
    shell: bool,

    /// Refuse an unknown flag, rather than pass it to the agent
    #[arg(long, help_heading = "Other")]
    strict_args: bool,

    #[command(flatten, next_help_heading = "Other")]
    project: ProjectFiles,

    /// Agree to what the project's files grant
    #[arg(long, help_heading = "Other")]
    trust: bool,

    #[command(flatten)]
    pub print: Print,

    /// Print each step, with its time
    #[arg(long, help_heading = "Other")]
    debug: bool,

    /// Print only warnings, refusals and errors
    #[arg(short, long, help_heading = "Other")]
    quiet: bool,
}

#[derive(clap::Args)]
pub struct ProjectFiles {
    /// Read this in place of ./Agentfile
    #[arg(short, long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Ignore the project's Agentfile and allow files
    #[arg(long, conflicts_with = "config")]
    pub no_config: bool,
}

#[derive(clap::Args, Default, PartialEq)]
#[group(multiple = false)]
pub struct Print {
    /// Print the mounts, the variables' names and the engine's request, and run nothing
    #[arg(long, help_heading = "Other")]
    pub dry_run: bool,

    /// Print the policy as key=value lines, and run nothing
    #[arg(long, help_heading = "Other")]
    pub print_policy: bool,

    /// Print the sandbox's nftables ruleset, and run nothing
    #[arg(long, help_heading = "Other")]
    pub print_ruleset: bool,

    /// Print the steps that come before the command, and run nothing
    #[arg(long, help_heading = "Other")]
    pub print_entrypoint: bool,

    /// Print the Containerfile that the image is built from, and run nothing
    #[arg(long, help_heading = "Other")]
    pub print_containerfile: bool,
}

selection!(Every, |_| true, |arg| arg);

impl RunArgs {
    /// Whether a flag asks to print something and run nothing.
    pub fn only_prints(&self) -> bool {
        self.print != Print::default()
    }

    pub fn request(&self) -> Result<Request, Failure> {
        if self.debug {
            messages::start_debugging();
        }
        Ok(Request {
            no_defaults: probe::is_probe(),
            trust: self.trust,
            words: self.words.clone(),
            agent_flags: self.passed.clone(),
            exec: self.exec,
            shell: self.shell,
            dry_run: self.print.dry_run,
            quiet: self.quiet,
            ..self.project.request(&self.settings)?
        })
    }
}

impl ProjectFiles {
    pub fn request<S: Selection>(&self, flags: &SettingFlags<S>) -> Result<Request, Failure> {
        Ok(Request {
            config: self.config.clone(),
            no_config: self.no_config,
            ..flags.request()?
        })
    }
}
