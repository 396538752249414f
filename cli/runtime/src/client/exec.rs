//! `fence exec`: a further command in a live sandbox, as a job of this shell.

use std::ffi::OsString;
use std::os::fd::AsFd;

use fence_config::failure::Failure;
use fence_protocol::channel::Channel;
use fence_protocol::handover::{Exec, FromInit, Stream, ToInit};
use fence_protocol::supervisor::ToSupervisor;

use crate::state::Found;
use crate::stdio::{Job, Master, Step, Streams, Ticker};
use crate::sys::signals;

/// `tty` forces a terminal, or none. Returns the command's exit code.
pub fn exec(run: &Found, argv: Vec<OsString>, tty: Option<bool>) -> Result<u8, Failure> {
    let ignored_signals = signals::ignored();
    let mut streams = Streams::inspect(tty)?;
    let init: Channel<ToInit, FromInit> = super::call(run, &ToSupervisor::Exec)?.0.retype();
    let has_terminal = streams.kinds().contains(&Stream::Terminal);
    let exec = Exec {
        argv,
        term: std::env::var_os("TERM").filter(|_| has_terminal),
        ignored_signals,
        streams: streams.kinds(),
    };
    let passed = streams.take_passed();
    // If this fails, init's reason is waiting to be read.
    let _ = init.send_with(
        &ToInit::Exec(exec),
        &Vec::from_iter(passed.iter().map(AsFd::as_fd)),
    );
    drop(passed);
    let master = match init.recv_with() {
        Ok((FromInit::Ready, mut terminal)) => terminal.pop(),
        Ok((FromInit::Failed { code, message }, _)) => return Err(Failure::new(code, message)),
        _ => return Err(lost(run)),
    };
    let mut job = Job::new(init, streams);
    let started = job.start(master.map(|file| Master::new(file, None)));
    let outcome = started.and_then(|()| follow(&mut job, run));
    job.init.close();
    let interrupt = job.release_terminal();
    let outcome = job.finish().and(outcome);
    interrupt.into_iter().for_each(signals::Interrupt::pass_on);
    outcome
}

fn follow(job: &mut Job, run: &Found) -> Result<u8, Failure> {
    let mut ticker = Ticker::start();
    loop {
        let (ready, is_due) = ticker.wait(&mut Vec::from_iter(job.watched()), job.may_rest())?;
        match job.step(&ready)? {
            Step::Exited(code) => return Ok(code),
            Step::Lost => return Err(lost(run)),
            Step::Woke => job.resume(),
            Step::Nothing | Step::Started => {}
        }
        if is_due {
            job.tick();
        }
    }
}

fn lost(run: &Found) -> Failure {
    Failure::other(format_args!(
        "the command has no exit code: the sandbox of run {} ended, or something in it killed fence's process there",
        run.label()
    ))
}
