//! The command line.

mod passed;
#[cfg(all(test, target_os = "linux"))]
mod released;

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};

pub use self::passed::Passed;
use crate::commands::Verb;
use crate::config::values;
use crate::failure::Failure;
use crate::network::Publish;
use crate::output;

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

/// As if the words followed `fence run`.
pub fn parse_run(words: &[&str]) -> Result<RunArgs, Failure> {
    let all = ["fence", "run"].iter().chain(words).map(OsString::from);
    match parse_words(all.collect()) {
        Ok(Verb::Run(args)) => Ok(args),
        Ok(_) => unreachable!("the verb was given above"),
        Err(error) => Err(Failure::usage(error.render())),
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

#[derive(clap::Args, Default)]
#[command(args_override_self = true)]
pub struct RunArgs {
    /// The command and its arguments, or more arguments for the configured agent
    #[arg(value_name = "WORDS", trailing_var_arg = true)]
    pub words: Vec<OsString>,

    #[arg(skip)]
    pub passed: Passed,

    /// Whether the Agentfile's other keys are passed over, since no sandbox will be made.
    #[arg(skip)]
    pub network_only: bool,

    #[command(flatten)]
    pub network: NetworkArgs,

    #[command(flatten)]
    pub files: FileArgs,

    #[command(flatten)]
    pub sandbox: SandboxArgs,

    /// Run WORDS in place of the configured agent
    #[arg(long, help_heading = "Other")]
    pub exec: bool,

    /// Run a shell in place of the configured agent
    #[arg(long, help_heading = "Other", conflicts_with = "exec")]
    pub shell: bool,

    /// Refuse an unknown flag, rather than pass it to the agent
    #[arg(long, help_heading = "Other")]
    pub strict_args: bool,

    /// Read this in place of ./Agentfile
    #[arg(short, long, value_name = "FILE", help_heading = "Other")]
    pub config: Option<PathBuf>,

    /// Ignore the project's Agentfile and allow files
    #[arg(long, help_heading = "Other", conflicts_with = "config")]
    pub no_config: bool,

    /// Agree to what the project's files grant
    #[arg(long, help_heading = "Other")]
    pub trust: bool,

    /// Print the mounts, the variables' names and the engine's request, and run nothing
    #[arg(long, help_heading = "Other", group = "print")]
    pub dry_run: bool,

    /// Print the policy as key=value lines, and run nothing
    #[arg(long, help_heading = "Other", group = "print")]
    pub print_policy: bool,

    /// Print the sandbox's nftables ruleset, and run nothing
    #[arg(long, help_heading = "Other", group = "print")]
    pub print_ruleset: bool,

    /// Print the steps that come before the command, and run nothing
    #[arg(long, help_heading = "Other", group = "print")]
    pub print_entrypoint: bool,

    /// Print the Containerfile that the image is built from, and run nothing
    #[arg(long, help_heading = "Other", group = "print")]
    pub print_containerfile: bool,

    /// Print each step, with its time
    #[arg(long, help_heading = "Other")]
    pub debug: bool,

    /// Print only warnings, refusals and errors
    #[arg(short, long, help_heading = "Other")]
    pub quiet: bool,
}

impl RunArgs {
    /// Whether a flag asks to print something and run nothing.
    pub fn only_prints(&self) -> bool {
        self.dry_run
            || self.print_policy
            || self.print_ruleset
            || self.print_entrypoint
            || self.print_containerfile
    }
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Network")]
pub struct NetworkArgs {
    /// Allow a host: example.com, https://api.example.com, ssh://git.example.com, 10.20.0.5:5432
    #[arg(long, value_name = "RULE")]
    pub allow: Vec<String>,

    /// Refuse a host, whatever allows it
    #[arg(long, value_name = "RULE")]
    pub deny: Vec<String>,

    /// Allow a preset's hosts, such as github or anthropic
    #[arg(long, value_name = "NAME")]
    pub preset: Vec<String>,

    /// Read rules from a file
    #[arg(long, value_name = "FILE")]
    pub allow_file: Vec<PathBuf>,

    /// Let every listed name resolve to a private address
    #[arg(long)]
    pub allow_private: bool,

    /// Check no SNI or Host: a listed name's address is open to every site that it serves
    #[arg(long)]
    pub no_gate: bool,

    /// What the sandbox can reach [default: allow]
    #[arg(long, value_name = "MODE")]
    pub net: Option<NetMode>,

    /// Go out through http://HOST:PORT or socks5://HOST:PORT, or `none` [default: your proxy variables]
    #[arg(long, value_name = "URL")]
    pub proxy: Option<String>,

    /// Ask this resolver in place of the host's
    #[arg(long, value_name = "ADDR", value_delimiter = ',', value_parser = values::resolver)]
    pub dns: Vec<IpAddr>,

    /// Trust this certificate authority too, in the sandbox and in image builds
    #[arg(long, value_name = "FILE")]
    pub ca_cert: Vec<PathBuf>,

    /// End this host's TLS, so that rules can name its methods and paths
    #[arg(long, value_name = "HOST")]
    pub inspect: Vec<String>,

    /// Give the sandbox a placeholder for this variable, and swap the value in on the way to HOST
    #[arg(long, value_name = "NAME@HOST")]
    pub secret: Vec<String>,

    /// Lead a port of the host's loopback, or of ADDR, to one in the sandbox
    #[arg(long, value_name = "[ADDR:][HOSTPORT:]PORT", value_parser = Publish::parse)]
    pub publish: Vec<Publish>,

    /// Hold an unlisted destination while you decide, in `fence watch`
    #[arg(long)]
    pub ask: bool,

    /// How long a question waits for its answer [default: 50s]
    #[arg(long, value_name = "TIME", value_parser = values::ask_timeout)]
    pub ask_timeout: Option<Duration>,

    /// Exit 79 if the command succeeded but something unlisted was refused
    #[arg(long)]
    pub fail_on_deny: bool,

    /// Append every look-up and connection to a file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Files and environment")]
pub struct FileArgs {
    /// The directory that the command may change [default: the current one]
    #[arg(short, long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,

    /// Give the sandbox no workspace
    #[arg(long, conflicts_with = "workspace")]
    pub no_cwd: bool,

    /// Make the workspace read-only
    #[arg(long)]
    pub read_only: bool,

    /// Show a file or directory of the host's, writable unless :ro follows
    #[arg(long, value_name = "SRC[:DST][:ro]")]
    pub mount: Vec<OsString>,

    /// Start with an empty home, and drop it afterwards
    #[arg(long)]
    pub ephemeral_home: bool,

    /// Let the command use your ssh agent
    #[arg(long)]
    pub ssh_agent: bool,

    /// Pass a variable, or set it
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,

    /// Set variables from a file of NAME=VALUE lines
    #[arg(long, value_name = "FILE")]
    pub env_file: Vec<PathBuf>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Sandbox")]
pub struct SandboxArgs {
    /// Run a well-known agent, such as claude-code, codex or pi
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    pub profile: Option<String>,

    /// How the sandbox is made [default: auto]
    #[arg(long, value_name = "BACKEND")]
    pub backend: Option<BackendChoice>,

    /// Run in a container of this image
    #[arg(long, value_parser = values::image)]
    pub image: Option<String>,

    /// Build the image on this one [default: Debian, with git, curl and jq]
    #[arg(long, value_name = "IMAGE", value_parser = values::image, conflicts_with = "image")]
    pub base_image: Option<String>,

    /// Install a system package in the image
    #[arg(long, value_name = "PKG", value_parser = values::packages)]
    pub install: Vec<values::Packages>,

    /// Build the image even if it is there
    #[arg(long)]
    pub rebuild: bool,

    /// Cap memory, as in 512m or 2G [default: three quarters of the host's]
    #[arg(long, value_name = "SIZE", value_parser = values::memory)]
    pub memory: Option<u64>,

    /// Cap processor time, in cores [default: all]
    #[arg(long, value_name = "N", value_parser = values::cpus)]
    pub cpus: Option<f64>,

    /// Cap processes and threads [default: 4096]
    #[arg(long, value_name = "N", value_parser = values::pids)]
    pub pids: Option<u64>,

    /// The size of /dev/shm [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = values::shm_size)]
    pub shm_size: Option<u64>,

    /// End the command after this long, as in 90s or 1h30m, and exit 124
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub timeout: Option<Duration>,

    /// Give the command a terminal, even if fence has none
    #[arg(long, overrides_with = "no_tty")]
    pub tty: bool,

    /// Give the command no terminal
    #[arg(long)]
    pub no_tty: bool,

    /// Name the run, for inspect and stop
    #[arg(long, value_parser = values::name)]
    pub name: Option<String>,

    /// Label the run and its container
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::label)]
    pub label: Vec<(String, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum NetMode {
    /// What the rules name
    Allow,
    /// Nothing
    None,
    /// Everything but the host itself
    Full,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum BackendChoice {
    /// A container if an image, a build script or packages are asked for, and native otherwise
    Auto,
    /// Namespaces, with the host's own tools
    Native,
    /// A Docker container
    Docker,
    /// A rootless Podman container
    Podman,
}
