//! `fence apply`.

use fence_config::failure::Failure;
use fence_config::paths::{self, shown};
use fence_copy::apply::{Checkout, Plan};
use fence_copy::review::Snapshot;
use fence_protocol::exit;
use fence_runtime::messages;
use fence_runtime::workspace::copy::kept::{self, counted};
use fence_runtime::workspace::copy::snapshot;

use super::diff::{Target, callout_lines};
use crate::ui::prompt;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// Only make the branch fence/RUN, and leave your files alone
    #[arg(long, conflicts_with_all = ["paths", "more_paths"])]
    branch: bool,

    /// Apply the files that are called out, without asking
    #[arg(short, long)]
    yes: bool,

    /// Reverse the last apply in this workspace
    #[arg(long, conflicts_with_all = ["run", "more_paths", "branch"])]
    undo: bool,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    if args.undo {
        return undo();
    }
    let (_, copy) = args.target.find()?;
    let checkout = Checkout::lock(copy.workspace())?;
    kept::say_if_restored(checkout.was_restored);
    let mut snapshot = snapshot(&copy)?;
    snapshot.select(&args.target.selection(&copy, args.branch)?)?;
    for it in &snapshot.left_behind {
        messages::warn(format_args!("{} is left out: {}", it.path, it.why));
    }
    if snapshot.is_empty() {
        messages::say(match args.branch {
            true => "the copy has no commits to apply",
            false => "the copy has no changes to apply",
        });
        return Ok(0);
    }
    let plan = checkout.plan(&snapshot)?;
    if !args.yes {
        confirm(&snapshot)?;
    }
    plan.carry_out(Some(&snapshot))?;
    say_done(&plan, "set", copy.workspace());
    messages::say("`fence apply --undo` reverses this");
    if !args.branch && plan.branches().next().is_some() {
        messages::say(
            "to merge the branch instead of having its changes uncommitted, undo this and apply with --branch",
        );
    }
    kept::review(&copy).unwrap_or_else(messages::warn);
    Ok(0)
}

fn confirm(snapshot: &Snapshot) -> Result<(), Failure> {
    let lines = callout_lines(snapshot).join("\n  ");
    if lines.is_empty() {
        return Ok(());
    }
    let refuse = |message: String| Err(Failure::new(exit::FOUND_SOMETHING, message));
    match prompt::confirm(format_args!(
        "check these first:\n  {lines}\napply them too?"
    )) {
        Some(true) => Ok(()),
        Some(false) => refuse("nothing was applied".into()),
        None => refuse(format!(
            "nothing was applied, because these need a yes, and there is no terminal to ask on:\n  {lines}\n\
             read them with `fence diff`, and then pass --yes, or name only the other paths"
        )),
    }
}

fn undo() -> Result<u8, Failure> {
    let here = paths::current_dir()?;
    let nothing = || {
        Failure::usage("there is no apply to undo here\nrun this in the workspace that was changed")
    };
    let workspace = Checkout::around(&here).ok_or_else(nothing)?;
    let checkout = Checkout::lock(workspace)?;
    if checkout.was_restored {
        kept::say_if_restored(true);
        return Ok(0);
    }
    let plan = checkout.plan_undo()?.ok_or_else(nothing)?;
    plan.carry_out(None)?;
    say_done(&plan, "took back", workspace);
    Ok(0)
}

fn say_done(plan: &Plan, verb: &str, workspace: &std::path::Path) {
    messages::say(format_args!(
        "changed {} in {}",
        counted(plan.files(), "file"),
        shown(workspace)
    ));
    for (name, tree) in plan.branches() {
        let place = tree
            .strip_prefix(workspace)
            .ok()
            .filter(|_| tree != workspace);
        let place = place.map_or(String::new(), |it| format!(" in {}", shown(it)));
        messages::say(format_args!("{verb} the branch {name}{place}"));
    }
}
