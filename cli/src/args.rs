//! The command line.

mod passed;
#[cfg(all(test, target_os = "linux"))]
mod released;
mod settings;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Parser;

pub use self::settings::{Selection, SettingFlags};
use crate::commands::Verb;
use crate::config::resolve::{AgentFlags, Request};
use crate::config::settings::Flag;
use crate::failure::Failure;
use crate::{output, probe};

/// Runs a command so that it reaches only the hosts that a policy names
#[derive(Parser)]
#[command(name = "fence", version)]
struct Args {
    #[command(subcommand)]
    verb: Verb,
}

/// Nothing, if help or the version was asked for and has been printed.
pub fn parse() -> Result<Option<Verb>, Failure> {
    match parse_words(std::env::args_os().collect()) {
        Ok(verb) => Ok(Some(verb)),
        Err(error) if error.use_stderr() => Err(Failure::usage(error.render())),
        Err(help) => output::print(help.render()).map(|_| None),
    }
}

fn parse_words(mut words: Vec<OsString>) -> Result<Verb, clap::Error> {
    let passed = passed::split(&mut words);
    let mut verb = Args::try_parse_from(words)?.verb;
    if let Verb::Run(args) = &mut verb {
        args.passed = passed;
    }
    Ok(verb)
}

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct RunArgs {
    /// The command and its arguments, or more arguments for the configured agent
    #[arg(value_name = "WORDS", trailing_var_arg = true)]
    words: Vec<OsString>,

    #[arg(skip)]
    passed: AgentFlags,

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

struct Every;

impl Selection for Every {
    fn has(_: &Flag) -> bool {
        true
    }
}

impl RunArgs {
    /// Whether a flag asks to print something and run nothing.
    pub fn only_prints(&self) -> bool {
        self.print != Print::default()
    }

    pub fn request(&self) -> Result<Request, Failure> {
        if self.debug {
            output::start_debugging();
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
