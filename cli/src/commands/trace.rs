//! `fence trace`.

use std::path::{Path, PathBuf};

use fence_config::edit::Slot;
use fence_config::failure::Failure;
use fence_config::paths::{self, Route, shown};
use fence_config::spec::RunSpec;
use fence_config::trust::{self, Grants, Reach};
use fence_core::policy::Policy;
use fence_protocol::event::{Entry, Kind, Reader};
use fence_protocol::exit;
use fence_runtime::messages::{say, warn};
use fence_runtime::{state, supervisor};

use crate::args::RunArgs;
use crate::resolve::{self, Mode};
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
        return super::run::print(request, &args.run.print);
    }
    if request.flags.settings.net.is_some() && args.from.is_none() {
        return Err(Failure::usage(
            "a trace opens the public internet, whatever --net says\ndrop --net, or use fence run",
        ));
    }
    if request.flags.settings.detach() {
        return Err(Failure::usage(
            "a trace opens the public internet, so it is not left running unseen\ndrop --detach",
        ));
    }
    let mode = args.from.as_ref().map_or(Mode::Trace, |_| Mode::Look);
    let resolved = resolve::resolve(request, mode)?;
    let proxied = resolved.spec.network.proxy.proxies()?.is_some();
    let open = |path: PathBuf| open_output(&path, &resolved.spec).map(|slot| (path, slot));
    let output = args.output.map(open).transpose()?;
    let own = args.write.then(|| resolved.own_policy()).transpose()?;
    let mut plan = resolved.spec;
    let tracing = Policy::tracing(plan.policy.rules().to_vec(), plan.policy.options());
    let tracing = tracing.inspecting(plan.policy.inspected().to_vec());
    let given = std::mem::replace(&mut plan.policy, tracing);
    let wanted = TraceOptions {
        output,
        write: own.map(|own| own.behind_proxy(proxied)),
        check: args.check.then_some(given.behind_proxy(proxied)),
        project: plan.project.clone(),
        config: plan.config.clone(),
        presets: Presets::load(),
        quiet: plan.quiet,
    };
    if let Some(from) = args.from {
        return wanted.carry_out(&recall(from.as_deref(), args.write)?, true);
    }

    warn(
        "a trace does not contain: the command can reach every public\nhost, and send it whatever it can read",
    );
    ask_first(&resolved.grants, resolved.request.trust)?;
    plan.policy_summary = TRACING.to_owned();
    let mut finished = supervisor::run(&plan)?;
    // If the command never started, an empty result must not replace a good one.
    let started = !matches!(
        finished.outcome,
        Err(_) | Ok(exit::NOT_FOUND | exit::CANNOT_EXECUTE)
    );
    if started || has_traffic(&finished.dir) {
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

fn open_output(path: &Path, spec: &RunSpec) -> Result<Slot, Failure> {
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
    let mut exposed = Vec::from_iter(spec.files.mounts.iter().map(|it| it.source.clone()));
    exposed.extend(spec.files.workspace.iter().map(|it| it.path.clone()));
    exposed.extend(
        paths::real_state_dir()
            .into_iter()
            .chain([spec.project.clone()]),
    );
    let is_exposed = |link: &&Path| exposed.iter().any(|dir| link.starts_with(dir));
    if let Some(link) = route.link_places().find(is_exposed) {
        let cause = format!("{} is a link that a sandbox can change", shown(link));
        return Err(problem(&cause));
    }
    let mut policy_files = paths::POLICY_FILES
        .iter()
        .map(Path::new)
        .chain(spec.config.as_deref());
    if policy_files.any(|file| paths::real(file).is_ok_and(|file| file == route.end)) {
        return Err(Failure::usage(format_args!(
            "-o {}: that is the project's policy\nto add to it, use --write",
            shown(path)
        )));
    }
    Slot::open(&route.end).map_err(|cause| problem(&cause))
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
    if to_trust && Route::to(file).is_ok_and(|route| trust::was_writable(&route)) {
        return Err(Failure::config(format_args!(
            "a sandbox could have written {}, so --write will not trust it\nname the run itself, or use -o FILE and read that",
            shown(file)
        )));
    }
    Seen::read(file, None)
}
