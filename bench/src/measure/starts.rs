//! The time to run a command that does nothing.

use std::io;

use super::docker::Image;
use super::rig::{Caller, program, words};
use super::sandboxes::{self, Words, fence_running};
use super::subjects::*;
use super::{Bench, Contender, Unit};
use crate::load::Job;

pub const NATIVE: &str = "--backend native";
const ROUNDS: u32 = 30;

pub fn native(bench: &mut Bench) -> io::Result<()> {
    let (caller, own) = (bench.rig.caller(None)?, fence_running(NATIVE, "true"));
    let floor = program("unshare").map(|it| words(&it, "-Urnmpf true"));
    compare(bench, &caller, own, vec![(UNSHARE, floor)])
}

pub fn as_user(bench: &mut Bench) -> io::Result<()> {
    let caller = bench.rig.ordinary_caller()?;
    let rivals = sandboxes::running(&caller, "true", bench.options.peers);
    compare(bench, &caller, fence_running(NATIVE, "true"), rivals)
}

pub fn exec(bench: &mut Bench) -> io::Result<()> {
    let caller = bench.rig.ordinary_caller()?;
    let _run = caller.idle(&fence_running(NATIVE, "cat"))?;
    let rivals = sandboxes::running(&caller, "true", false);
    compare(bench, &caller, words("../fence", "exec -- true"), rivals)
}

pub fn docker(bench: &mut Bench) -> io::Result<()> {
    let image = match Image::assemble(bench.rig) {
        Ok(image) => image,
        Err(why) => return bench.unmeasured(FENCE, why),
    };
    let caller = bench.rig.caller(None)?;
    let own = fence_running(&format!("--backend docker --image {}", image.tag), "true");
    let floor = words(&image.docker, &format!("run --rm {} true", image.tag));
    // Both as rivals, since an engine that cannot run them should not cost the other figures.
    let contenders = [(FENCE, own), (DOCKER, floor)]
        .map(|(subject, words)| Contender::rival(subject, repeat(&caller, words)));
    bench.compare(Unit::Nanoseconds, 5, contenders.into())
}

fn compare(
    bench: &mut Bench,
    caller: &Caller,
    own: Vec<String>,
    rivals: Vec<(&'static str, Words)>,
) -> io::Result<()> {
    let mut contenders = vec![Contender::own(FENCE, repeat(caller, own)?)];
    for (subject, words) in rivals {
        let turn = words.and_then(|words| repeat(caller, words));
        contenders.push(Contender::rival(subject, turn));
    }
    bench.compare(Unit::Nanoseconds, ROUNDS, contenders)
}

fn repeat(
    caller: &Caller,
    words: Vec<String>,
) -> io::Result<impl FnMut(u32) -> io::Result<Vec<u64>> + use<>> {
    let (mut host, commands) = (caller.on_host()?, vec![words]);
    let job = Job::Run { commands };
    Ok(move |_| host.perform(&job))
}
