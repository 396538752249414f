//! `fence validate`.

use std::path::PathBuf;

use crate::args::{RunArgs, SandboxArgs};
use crate::config::{self, values};
use crate::failure::Failure;
use crate::output;
use crate::resolve::{self, Mode};

#[derive(clap::Args)]
pub struct Args {
    /// Check this in place of ./Agentfile
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Check the files together with this profile
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    profile: Option<String>,

    /// Print the Agentfile's JSON Schema, for editors
    #[arg(long, exclusive = true)]
    schema: bool,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    if args.schema {
        return output::print(config::schema());
    }
    let args = RunArgs {
        config: args.config,
        sandbox: SandboxArgs {
            profile: args.profile,
            ..SandboxArgs::default()
        },
        ..RunArgs::default()
    };
    let resolved = resolve::resolve(args, Mode::Look)?;
    if resolved.sources.is_empty() {
        resolved.plan.sandbox.warnings.iter().for_each(output::warn);
        return Err(Failure::config(
            "there is no Agentfile or allow file to check\nfence init writes one",
        ));
    }
    let mistakes = crate::files::mistakes(&resolved.plan.sandbox.files);
    if !mistakes.is_empty() {
        let lines: Vec<_> = mistakes.into_iter().map(|it| it.message).collect();
        return Err(Failure::config(lines.join("\n")));
    }
    let (matches, mut warnings) = crate::files::survey_redaction(&resolved.plan.sandbox.files)?;
    warnings.extend(resolved.warnings());
    // A preset that is still to be learned will allow something.
    if !resolved.unlearned.is_empty() {
        warnings.retain(|line| !line.starts_with("warning: no rule allows"));
    }
    warnings.iter().for_each(output::warn);
    output::print(resolved.explain(&matches))
}
