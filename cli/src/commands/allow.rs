//! `fence allow` and `fence deny`: adds rules to a live run, and to the project's policy.

mod presets;

use std::path::PathBuf;

use fence_config::edit::{self, Addition};
use fence_config::failure::Failure;
use fence_config::layers::{self, Layers, load_rules};
use fence_config::learned::cannot_install;
use fence_config::paths::{self, shown};
use fence_config::problem::first_few;
use fence_config::rules::{RuleList, Source};
use fence_core::name::Name;
use fence_core::policy::{Options, Policy};
use fence_core::rule::{Host, Rule};
use fence_core::uploads::binds_tighter;
use fence_core::verdict::{Reason, RuleText};
use fence_runtime::messages;

use crate::ui::output;
use crate::{live, resolve};

/// How many rules a message names.
const MAX_NAMED: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// A rule, as for `fence run`: example.com, ssh://git.example.com, preset:github
    #[arg(value_name = "RULE", required = true)]
    rules: Vec<String>,

    /// An id prefix or a name [default: this directory's live run]
    #[arg(long)]
    run: Option<String>,

    /// Also add it to the project's policy, for later runs
    #[arg(long)]
    save: bool,

    /// Save to this in place of the file that the run read
    #[arg(short, long, value_name = "FILE", requires = "save")]
    config: Option<PathBuf>,
}

pub fn run(args: Args, list: RuleList) -> Result<u8, Failure> {
    let here = live::here()?;
    let sources: Vec<_> = args.rules.iter().map(|it| list.entries(it)).collect();
    // As they were written, with presets left whole.
    let entries: Vec<_> = sources.iter().flatten().flat_map(Source::parsed).collect();
    let spelled: Vec<_> = entries.iter().map(ToString::to_string).collect();
    let loaded = load_rules(sources)?;
    loaded.remarks.iter().for_each(resolve::tell);
    let mut rules = loaded.policy.rules().to_vec();
    let found = live::find(args.run.as_deref())?;
    let live = found.as_ref().filter(|run| run.scratch.is_some());
    let why_not = match &found {
        Some(run) => format!("run {} has ended", run.label()),
        None => "no run is live in this directory".to_owned(),
    };
    if live.is_none() && !args.save {
        return Err(Failure::usage(format_args!(
            "{why_not}\nname a live one with --run (`fence ps` lists them), or pass --save to change the project's policy"
        )));
    }
    cannot_install(&loaded.learned)
        .iter()
        .for_each(resolve::tell);

    if let Some(run) = live {
        rules.extend(presets::rules(&loaded.learned, run)?);
        // A learned preset with no client has said that it adds nothing.
        if !rules.is_empty() || loaded.learned.is_empty() {
            let added = live::add(run, rules.clone())?;
            output::print(report(&spelled, &run.label(), added.cut))?;
            added
                .taken
                .into_iter()
                .take(MAX_NAMED)
                .for_each(warn_of_taken);
        }
        warn_of_beaten(&rules, live::rules(run)?, "in this run");
    }
    if args.save {
        let project = found.as_ref().map_or(&here, |run| &run.project);
        let of_run = || found.as_ref()?.record.config.as_ref().map(PathBuf::from);
        let config = args.config.map(|path| here.join(path)).or_else(of_run);
        let additions = Vec::from_iter(entries.into_iter().map(|it| Addition::new(it, None)));
        let file = edit::add(project, config.as_deref(), &additions)?;
        let named = first_few(&spelled, MAX_NAMED);
        output::print(format_args!("saved {named} to {}\n", shown(&file)))?;
        if live.is_none() {
            messages::say(format_args!(
                "note: {why_not}, so this holds from the next run"
            ));
        }
        let layers = Layers::with_defaults(layers::project(project, config.as_deref()), project);
        if let Ok(saved) = layers.load(Options::default(), paths::config_dir().as_deref()) {
            warn_of_beaten(&rules, saved.policy.rules().to_vec(), "in the saved policy");
        }
    }
    Ok(0)
}

fn report(entries: &[String], run: &str, cut: usize) -> String {
    let denies = Vec::from_iter(entries.iter().filter_map(|it| it.strip_prefix('!')));
    let allows: Vec<_> = entries.iter().filter(|it| !it.starts_with('!')).collect();
    let mut text = String::new();
    if !allows.is_empty() {
        text += &format!("allowed {} in run {run}\n", first_few(&allows, MAX_NAMED));
    }
    if !denies.is_empty() {
        let cut = match cut {
            0 => "no connection was open".to_owned(),
            1 => "cut 1 connection".to_owned(),
            _ => format!("cut {cut} connections"),
        };
        text += &format!(
            "denied {} in run {run}; {cut}\n",
            first_few(&denies, MAX_NAMED)
        );
    }
    text
}

fn warn_of_taken(port: u16) {
    messages::warn(format_args!(
        "the sandbox has a server of its own on port {port}, but localhost:{port} there now leads to your machine\n\
         `fence deny localhost:{port}` gives the port back; to reach that server from here, use `fence publish {port}` or --publish"
    ));
}

fn warn_of_beaten(added: &[Rule], mut all: Vec<Rule>, place: &str) {
    let bound = (added.iter().filter(|it| it.upload().is_some()))
        .filter_map(|rule| Some((rule, all.iter().find(|other| binds_tighter(other, rule))?)));
    for (rule, other) in bound.take(MAX_NAMED) {
        messages::warn(format_args!(
            "{place}, the rule {other} still limits {rule}: the smaller of two budgets binds"
        ));
    }
    all.retain(Rule::is_deny);
    let denies = Policy::new(all, Options::default());
    let allows = added.iter().filter(|rule| !rule.is_deny());
    let beaten = allows.filter_map(|rule| Some((rule, beaten_by(rule, &denies)?)));
    for (rule, deny) in beaten.take(MAX_NAMED) {
        messages::warn(format_args!(
            "{place}, the rule {deny} still beats {rule}: a deny wins over any allow"
        ));
    }
}

/// Tries the rule's own host. A deny for some name below it is an exception, and no surprise.
fn beaten_by(rule: &Rule, denies: &Policy) -> Option<RuleText> {
    let ports = rule
        .ports()
        .map_or([443, 80], |ports| [ports.first, ports.last]);
    let by_name = |name: &str, port| denies.name_port(&Name::parse(name).ok()?, port).err();
    ports.into_iter().find_map(|port| {
        let reason = match rule.host() {
            Host::Exact(name) | Host::Tree(name) => by_name(name.as_str(), port),
            Host::Below(name) => by_name(&format!("_.{name}"), port),
            Host::Glob { label, parent } => {
                by_name(&format!("{}.{parent}", label.replace('*', "_")), port)
            }
            Host::Net(net) => denies.dial_address((net.addr(), port).into(), &[]).err(),
            Host::Localhost => None,
        };
        match reason? {
            Reason::Denied(deny) => Some(deny),
            _ => None,
        }
    })
}
