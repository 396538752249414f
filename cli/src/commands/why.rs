//! `fence why`.

use fence_config::failure::Failure;
use fence_config::learned;
use fence_core::why::{Explanation, explain};
use fence_protocol::control::{Request, Response};
use fence_runtime::state::Found;

use crate::args::{ProjectFiles, SettingFlags, selection};
use crate::live;
use crate::resolve::{self, Mode};
use crate::ui::{output, table};

#[derive(clap::Args)]
pub struct Args {
    /// A name, an address or a URL, with or without a port
    target: String,

    /// An id prefix or a name [default: this directory's live run, or else its policy]
    #[arg(long, conflicts_with_all = POLICY_FLAGS, conflicts_with_all = ["config", "no_config"])]
    run: Option<String>,

    /// Print the verdict as a JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten, next_help_heading = HEADING)]
    project: ProjectFiles,

    #[command(flatten)]
    settings: SettingFlags<PolicyFlags>,
}

const HEADING: &str = "To ask about a run that these flags would start";
const POLICY_FLAGS: [&str; 8] = [
    "--allow",
    "--deny",
    "--preset",
    "--allow-file",
    "--allow-private",
    "--no-gate",
    "--net",
    "--profile",
];

selection!(
    PolicyFlags,
    |flag| POLICY_FLAGS.contains(&flag.name),
    |arg| arg.help_heading(HEADING)
);

pub fn run(args: Args) -> Result<u8, Failure> {
    let names_files = args.project.config.is_some() || args.project.no_config;
    let run = match args.settings.is_empty() && !names_files {
        true => live::find(args.run.as_deref())?,
        false => None,
    };
    let Explanation {
        allowed,
        rule,
        line,
    } = match &run {
        Some(run) => of_run(run, args.target.clone())?,
        None => of_files(args.project.request(&args.settings)?, &args.target)?,
    };
    output::print(match args.json {
        true => table::json(&serde_json::json!({
            "target": args.target,
            "allowed": allowed,
            "rule": rule,
            "message": line,
            "run": run.map(|it| it.id),
        })),
        false => format!("{line}\n"),
    })?;
    Ok(u8::from(!allowed))
}

fn of_run(run: &Found, target: String) -> Result<Explanation, Failure> {
    let Response::Why(mut explanation) = live::call(run, &Request::Why { target })? else {
        return Err(live::unexpected());
    };
    explanation.line += &format!("\n  in the live run {}", run.label());
    Ok(explanation)
}

fn of_files(mut request: resolve::Request, target: &str) -> Result<Explanation, Failure> {
    request.quiet = true;
    let resolved = resolve::resolve(request, Mode::Look)?;
    let policy = &resolved.spec.policy;
    // The guard keeps these closed, so the verdict on one depends on knowing them.
    let own = fence_protocol::machine::addresses().unwrap_or_default();
    let mut explanation = explain(policy, target, &own).map_err(Failure::usage)?;
    let mut rules = policy.rules().iter().zip(&resolved.origins);
    let decided = explanation.rule.as_deref();
    if let Some((_, place)) = rules.find(|(rule, _)| Some(&*rule.to_string()) == decided) {
        explanation.line += &format!("\n  from {place}");
    }
    for name in &resolved.unlearned {
        explanation.line += &format!("\n  this may change: {}", learned::unlearned(name));
    }
    Ok(explanation)
}
