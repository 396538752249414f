//! `fence wait`.

use fence_config::failure::Failure;
use fence_copy::PrivateCopy;
use fence_runtime::messages::{self, Message};
use fence_runtime::state::unshown::Earlier;
use fence_runtime::state::{self, EndReason, Found};
use fence_runtime::workspace::copy::kept;

use crate::ui::output;

#[derive(clap::Args)]
pub struct Args {
    /// An id prefix or a name [default: this directory's live run, or else its latest]
    run: Option<String>,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let run = state::find(args.run.as_deref())?;
    let code = until_end(&run);
    if let Ok(Some(copy)) = PrivateCopy::of_run(&run.id)
        && copy.has_work()
    {
        messages::say(kept::next_steps(args.run.as_deref().unwrap_or(&run.id)));
    }
    code
}

/// Says what the run could not say itself, and returns its exit code.
pub fn until_end(run: &Found) -> Result<u8, Failure> {
    let run = run.wait()?;
    let (label, record) = (run.label(), &run.record);
    show_warnings(&run).into_iter().for_each(Earlier::remove);
    if record
        .end
        .as_ref()
        .is_some_and(|it| it.reason != EndReason::Exit)
    {
        messages::say(format_args!(
            "run {label} {}",
            record.ending().unwrap_or_default()
        ));
    }
    record.exit_code.ok_or_else(|| {
        Failure::other(format_args!(
            "run {label} has no exit code, since fence was killed or the host went down"
        ))
    })
}

/// Those that the run has had nobody to show to. Returns them if they have reached stderr.
pub fn show_warnings(run: &Found) -> Option<Earlier> {
    let show = |text: &String| output::write(&Message::Warning(text.clone()));
    Earlier::of(&run.id).filter(|unshown| unshown.warnings.iter().all(show))
}
