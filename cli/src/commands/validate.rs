//! `fence validate`.

mod explain;

use std::path::PathBuf;

use fence_config::failure::Failure;
use fence_config::settings::agentfile;
use fence_runtime::messages;

use crate::args::{SettingFlags, selection};
use crate::resolve::{self, Mode, Request};
use crate::ui::output;

#[derive(clap::Args)]
pub struct Args {
    /// Check this in place of ./Agentfile
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    settings: SettingFlags<Profile>,

    /// Print the Agentfile's JSON Schema, for editors
    #[arg(long, exclusive = true)]
    schema: bool,
}

selection!(Profile, |flag| flag.name == "--profile", |arg| arg
    .help_heading(None)
    .help("Check the files together with this profile"));

pub fn run(args: Args) -> Result<u8, Failure> {
    if args.schema {
        return output::print(agentfile::schema());
    }
    let request = Request {
        config: args.config,
        ..args.settings.request()?
    };
    let resolved = resolve::resolve(request, Mode::Look)?;
    if resolved.sources.is_empty() {
        resolved.spec.warnings.iter().for_each(messages::warn);
        return Err(Failure::config(
            "there is no Agentfile or allow file to check\nfence init writes one",
        ));
    }
    let mistakes = fence_runtime::workspace::mistakes(&resolved.spec.files);
    if !mistakes.is_empty() {
        let lines: Vec<_> = mistakes.into_iter().map(|it| it.to_string()).collect();
        return Err(Failure::config(lines.join("\n")));
    }
    let (matches, mut warnings) = fence_runtime::workspace::survey_redaction(&resolved.spec.files)?;
    warnings.extend(explain::warnings(&resolved));
    warnings.iter().for_each(messages::warn);
    output::print(explain::explain(&resolved, &matches))
}
