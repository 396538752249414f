//! What a sandbox holds while it waits.

use std::time::{Duration, Instant};
use std::{io, thread};

use super::peers::SITE;
use super::sandboxes::{self, fence_running};
use super::servers::UPSTREAM;
use super::starts::NATIVE;
use super::subjects::*;
use super::{Bench, Progress, Unit};
use crate::load::streams::{Route, Via};
use crate::load::{Job, PROCESS_NAME, raise_descriptor_limit};
use crate::processes::{Process, family, resident};

const CONNECTIONS: u64 = 10_000;
const BATCH: u64 = 100;
const OPEN_WITHIN: Duration = Duration::from_secs(15);
/// With fewer, scaling up would be a guess.
const ENOUGH_TO_SCALE: u64 = 5000;
/// What netd keeps back, besides two for each connection: see docs/reference/limits.md.
const SPARE_DESCRIPTORS: u64 = 1024;
const IDLE_COMMAND: &str = "cat";
/// Before wake-ups are counted, and for how long they are.
const SETTLE: Duration = Duration::from_millis(1500);
const WINDOW: Duration = Duration::from_secs(4);

/// All wait side by side.
pub fn idle(bench: &mut Bench) -> io::Result<()> {
    let caller = bench.rig.ordinary_caller()?;
    let mut all = vec![(FENCE, caller.idle(&fence_running(NATIVE, IDLE_COMMAND))?)];
    for (subject, words) in sandboxes::running(&caller, IDLE_COMMAND, bench.options.peers) {
        match words.and_then(|words| caller.idle(&words)) {
            Ok(running) => all.push((subject, running)),
            Err(why) => bench.unmeasured(subject, why)?,
        }
    }
    let after = |time| -> io::Result<Vec<Vec<Process>>> {
        thread::sleep(bench.pick(time, time / 50));
        let each = all.iter().map(|it| family(it.1.id(), Some(IDLE_COMMAND)));
        each.collect()
    };
    let total = |processes: &[Process], figure: fn(&Process) -> io::Result<u64>| {
        processes.iter().map(figure).sum::<io::Result<u64>>()
    };
    let settled = after(SETTLE)?;
    let (start, before) = (
        Instant::now(),
        settled.iter().map(|it| total(it, Process::wake_ups)),
    );
    let before = before.collect::<io::Result<Vec<u64>>>()?;
    let (families, minutes) = (after(WINDOW)?, start.elapsed().as_secs_f64() / 60.0);
    for (((subject, _), processes), before) in all.iter().zip(families).zip(before) {
        let woken = total(&processes, Process::wake_ups)?.saturating_sub(before);
        for (what, unit, figure) in [
            ("RSS", Unit::Bytes, Ok(resident(&processes))),
            ("PSS", Unit::Bytes, total(&processes, Process::proportional)),
            (
                "wake-ups",
                Unit::PerMinute,
                Ok((woken as f64 / minutes).round() as u64),
            ),
        ] {
            match figure {
                Ok(figure) => bench.record(&format!("{subject}, {what}"), unit, &[figure])?,
                Err(why) => bench.unmeasured(&format!("{subject}, {what}"), why)?,
            }
        }
    }
    Ok(())
}

pub fn connected(bench: &mut Bench) -> io::Result<()> {
    let limit = raise_descriptor_limit()?;
    let mut fence = (bench.rig.caller(None)?).sandbox(&[&format!("https://{SITE}")], None)?;
    let id = fence.id();
    let used = || family(id, Some(PROCESS_NAME)).map(|it| [resident(&it)]);
    let [idle] = used()?;
    bench.record(IDLE, Unit::Bytes, &[idle])?;

    let room = (limit - SPARE_DESCRIPTORS.min(limit / 2)) / 2;
    let wanted = bench.pick(CONNECTIONS, BATCH).min(room);
    let (start, mut count) = (Instant::now(), 0);
    while count < wanted && start.elapsed() < OPEN_WITHIN {
        (bench.progress)(Progress::Turn)?;
        let route = Route::new(SITE, Via::Resolver(UPSTREAM));
        let more = BATCH.min(wanted - count);
        fence.perform(&Job::Hold { route, count: more })?;
        count += more;
    }
    if count == CONNECTIONS {
        return bench.record(CONNECTED, Unit::Bytes, &used()?);
    }
    if count < wanted {
        let why = format!("only {count} opened within {OPEN_WITHIN:?}");
        bench.unmeasured(CONNECTED, why)?;
    } else if count == room {
        let needed = 2 * CONNECTIONS + SPARE_DESCRIPTORS;
        let why = format!("it needs {needed} descriptors, and ulimit -Hn is {limit}");
        bench.unmeasured(CONNECTED, why)?;
    }
    let [held] = used()?;
    let subject = match count {
        ..1000 => format!("{count} connections"),
        _ => format!("{},{:03} connections", count / 1000, count % 1000),
    };
    bench.record(&subject, Unit::Bytes, &[held])?;
    if count >= ENOUGH_TO_SCALE {
        let scaled = idle + held.saturating_sub(idle) * CONNECTIONS / count;
        bench.record(SCALED, Unit::Bytes, &[scaled])?;
    }
    Ok(())
}
