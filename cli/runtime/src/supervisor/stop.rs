//! Ends a run from outside, by signals alone, so that it works whatever state the run is in.

use std::time::Duration;

use fence_protocol::{Context, StepError};
use rustix::process::Signal;

use crate::sys::process::Process;

/// For fence to record the end once the sandbox is gone. netd delivers what was written for 10 s.
const TIME_TO_FINISH: Duration = Duration::from_secs(12);
/// For netd to write out the log once fence is gone.
const TIME_TO_FLUSH: Duration = Duration::from_secs(3);
/// For a process that has been killed.
const TIME_TO_GO: Duration = Duration::from_secs(30);

impl Process {
    /// fence passes both signals on. A job that is suspended could not act on the first.
    pub fn ask_to_end(&self) -> std::io::Result<()> {
        self.signal(Signal::TERM).and(self.signal(Signal::CONT))
    }
}

/// Returns "stopped" if the run ended when asked, and "killed" if not.
pub fn stop(fence: &Process, grace: Duration) -> Result<&'static str, StepError> {
    let send = |process: &Process, signal| process.signal(signal).context("signalling it");
    let mut children = fence.children();
    fence.ask_to_end().context("signalling it")?;
    let asked = fence.ends_within(grace);
    if !asked {
        children.extend(fence.children());
        // A fence that outlives its sandbox restores the terminal and completes the record.
        let init = children.iter().find(|child| child.is_init());
        let ended = init.is_some_and(|init| {
            send(init, Signal::KILL).is_ok() && fence.ends_within(TIME_TO_FINISH)
        });
        if !ended {
            send(fence, Signal::KILL)?;
        }
    }
    for child in children.iter().filter(|it| !it.ends_within(TIME_TO_FLUSH)) {
        send(child, Signal::KILL)?;
    }
    let mut all = [fence].into_iter().chain(&children);
    if !all.all(|process| process.ends_within(TIME_TO_GO)) {
        return Err(
            "a process of the run is still there after SIGKILL\nlook for a hung disk or mount"
                .into(),
        );
    }
    Ok(if asked { "stopped" } else { "killed" })
}
