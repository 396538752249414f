//! `fence trace`.

use std::path::{Path, PathBuf};

use fence_config::edit::Slot;
use fence_config::failure::Failure;
use fence_config::learned::Learner;
use fence_config::paths::{self, Route, shown};
use fence_config::spec::Files;
use fence_config::trust::{self, Grants, Reach};
use fence_core::inspected::Inspected;
use fence_core::policy::{Options, Policy};
use fence_protocol::event::{Entry, Kind, Reader};
use fence_protocol::exit;
use fence_runtime::messages::{say, warn};
use fence_runtime::{state, supervisor};

use crate::args::RunArgs;
use crate::resolve::{self, Mode, Resolved};
use crate::trace::{Presets, Seen, TraceOptions};
use crate::ui::prompt;

/// The policy in a few words, for the start line and the run's record.
const TRACING: &str = "tracing";

#[derive(clap::Args)]
pub struct Args {
    /// Write the rules that were needed to an allow file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Add the rules that the project's policy lacks to it
    #[arg(long, conflicts_with_all = ["check", "no_config"])]
    write: bool,

    /// Exit 79 if the command succeeded, but needed more than the policy gives
    #[arg(long)]
    check: bool,

    /// Run nothing: read an earlier run, or a log file [default: this directory's latest]
    #[arg(long, value_name = "RUN", conflicts_with = "words")]
    from: Option<Option<PathBuf>>,

    #[command(flatten)]
    run: RunArgs,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let mut request = args.run.request()?;
    if args.run.only_prints() {
        request.exec |= !request.words.is_empty();
        return super::run::run_or_print(request, &args.run.print);
    }
    if request.flags.settings.net.is_some() && args.from.is_none() {
        return Err(Failure::usage(
            "a trace opens the public internet, whatever --net says\ndrop --net, or use fence run",
        ));
    }
    let (agreed, config) = (request.trust, request.config.clone());
    let flagged = request.flags.settings.inspect.clone();
    let mode = args.from.as_ref().map_or(Mode::Trace, |_| Mode::Look);
    let Resolved {
        spec: mut plan,
        grants,
        learner,
        ..
    } = resolve::resolve(request, mode)?;
    let project = std::env::current_dir().map_err(Failure::other)?;
    let (rules, options) = (plan.policy.rules().to_vec(), plan.policy.options());
    let tracing = Policy::tracing(rules, options).inspecting(plan.policy.inspected().to_vec());
    let given = std::mem::replace(&mut plan.policy, tracing);
    let proxied = plan.network.proxy.proxies()?.is_some();
    let given = given.behind_proxy(proxied);
    let policy_files = paths::POLICY_FILES.into_iter().map(PathBuf::from);
    let policy_files: Vec<_> = policy_files.chain(config.clone()).collect();
    let open =
        |path: PathBuf| open_output(&path, &plan.files, &policy_files).map(|slot| (path, slot));
    let own = || {
        own_policy(&project, config.as_deref(), options, &learner, &flagged)
            .map(|own| own.behind_proxy(proxied))
    };
    let wanted = TraceOptions {
        output: args.output.map(open).transpose()?,
        write: args.write.then(own).transpose()?,
        check: args.check.then_some(given),
        project,
        config,
        presets: Presets::load(),
        quiet: plan.quiet,
    };
    if let Some(from) = args.from {
        return wanted.carry_out(&recall(from.as_deref(), args.write)?, true);
    }

    warn(
        "a trace does not contain: the command can reach every public\nhost, and send it whatever it can read",
    );
    ask_first(&grants, agreed)?;
    plan.policy_summary = TRACING.to_owned();
    let mut finished = supervisor::run(&plan)?;
    // If the command never started, an empty result must not replace a good one.
    if finished
        .outcome
        .as_ref()
        .is_ok_and(|&code| code != exit::NOT_FOUND && code != exit::CANNOT_EXECUTE)
        || has_traffic(&finished.dir)
    {
        let succeeded = matches!(finished.outcome, Ok(0));
        let seen = Seen::read(&finished.dir, Some(true));
        match seen.and_then(|seen| wanted.carry_out(&seen, succeeded)) {
            outcome if succeeded => finished.outcome = outcome,
            Ok(_) => say("note: the command did not succeed, so it may need more than this"),
            Err(failure) => say(failure),
        }
    }
    finished.exit()
}

fn has_traffic(run_dir: &Path) -> bool {
    let is_traffic = |entry: Entry| !matches!(entry.kind, Kind::Run | Kind::Warning);
    Reader::of_run(run_dir)
        .map_while(Result::ok)
        .any(is_traffic)
}

/// The user trusted these grants, if at all, for a sandbox that contains them.
fn ask_first(grants: &Grants, agreed: bool) -> Result<(), Failure> {
    let handed: String = (grants.granted.iter())
        .filter(|grant| grant.reach == Reach::HandsOver)
        .map(|grant| format!("\n  {}", grant.text))
        .collect();
    if handed.is_empty() || agreed {
        return Ok(());
    }
    let list = format!("with the internet open, the project's files would also:{handed}");
    let cause = match prompt::confirm(format_args!("{list}\ntrace all the same?")) {
        Some(true) => return Ok(()),
        Some(false) => "nothing was run".to_owned(),
        None => format!("{list}\nthere is no terminal to ask on; to agree, pass --trust"),
    };
    Err(Failure::config(format_args!(
        "{cause}\n--no-config traces without the project's files"
    )))
}

fn open_output(path: &Path, files: &Files, policy_files: &[PathBuf]) -> Result<Slot, Failure> {
    let problem = |cause: &dyn std::fmt::Display| {
        Failure::config(format_args!(
            "-o {}: {cause}\nname a file that you can write",
            shown(path)
        ))
    };
    if path == Path::new("-") {
        return Err(problem(&"stdout is the command's"));
    }
    let route = Route::to(path).map_err(|error| problem(&error))?;
    // What this run may only read, an earlier one may have written.
    let mounts = files.mounts.iter().map(|mount| mount.source.clone());
    let exposed: Vec<_> = mounts
        .chain(
            files
                .workspace
                .iter()
                .map(|workspace| workspace.path.clone()),
        )
        .chain(std::env::current_dir())
        .chain(paths::real_state_dir())
        .collect();
    let mut links = route.links.iter().map(|link| &link.at);
    if let Some(link) = links.find(|link| exposed.iter().any(|dir| link.starts_with(dir))) {
        let cause = format!("{} is a link that a sandbox can change", shown(link));
        return Err(problem(&cause));
    }
    let is_target = |file: &PathBuf| Route::to(file).is_ok_and(|file| file.end == route.end);
    if policy_files.iter().any(is_target) {
        return Err(Failure::usage(format_args!(
            "-o {}: that is the project's policy\nto add to it, use --write",
            shown(path)
        )));
    }
    Slot::open(&route.end).map_err(|cause| problem(&cause))
}

/// Whoever names a host in `flagged` wants rules for its requests, even if the project takes them all.
fn own_policy(
    project: &Path,
    config: Option<&Path>,
    options: Options,
    learner: &Learner,
    flagged: &[Inspected],
) -> Result<Policy, Failure> {
    let own = fence_config::resolve::own_policy(project, config, learner)?;
    let options = Options {
        allow_private: options.allow_private,
        ..Options::default()
    };
    let mut inspected = own.inspected().to_vec();
    inspected.retain(|host| !flagged.contains(host));
    Ok(Policy::new(own.rules().to_vec(), options).inspecting(inspected))
}

/// A run comes before a file of the same name, which a sandbox could have left.
fn recall(from: Option<&Path>, to_trust: bool) -> Result<Seen, Failure> {
    let selector = from.map(Path::to_string_lossy);
    let file = match (state::find(selector.as_deref()), from) {
        // What it is refused after you have looked would be trusted too.
        (Ok(run), _) if to_trust && state::is_live(&run.id) => {
            return Err(Failure::usage(format_args!(
                "run {} is live, and can still add to what --write would trust\nname the rules: fence allow --save RULE",
                run.label()
            )));
        }
        (Ok(run), _) => {
            let was_trace = run.record.policy.summary == TRACING;
            return Seen::read(&run.dir, Some(was_trace));
        }
        (Err(_), Some(path)) if path.exists() || path.components().count() > 1 => path,
        (Err(failure), _) => return Err(failure),
    };
    let route = Route::to(file).ok().filter(|_| to_trust);
    if let Some(route) = route
        && (route.links.iter().map(|link| &link.at).chain([&route.end]))
            .any(|at| trust::once_writable_around(at).is_some())
    {
        return Err(Failure::config(format_args!(
            "a sandbox could have written {}, so --write will not trust it\nname the run itself, or use -o FILE and read that",
            shown(file)
        )));
    }
    Seen::read(file, None)
}
