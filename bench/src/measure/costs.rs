//! Start-up, memory, and the cost of a large policy.

use std::hint::black_box;
use std::io;
use std::time::{Duration, Instant};

use fence_core::name::Name;
use fence_core::policy::{Options, Policy};
use fence_core::rule::Rule;

use super::docker::Image;
use super::peers::SITE;
use super::rig::program;
use super::servers::UPSTREAM;
use super::subjects::*;
use super::{Bench, Contender, Progress, Unit};
use crate::load::streams::{Route, TLS_PORT, Via};
use crate::load::{Job, PROCESS_NAME, raise_descriptor_limit};
use crate::processes::{family, resident};

const CONNECTIONS: u64 = 10_000;
const BATCH: u64 = 100;
const OPEN_WITHIN: Duration = Duration::from_secs(15);
/// With fewer, scaling up would be a guess.
const ENOUGH_TO_SCALE: u64 = 5000;
/// What netd keeps back, besides two for each connection: see docs/reference/limits.md.
const SPARE_DESCRIPTORS: u64 = 1024;
/// A verdict is too quick to time alone.
const VERDICTS_PER_SAMPLE: usize = 1000;

pub fn start_native(bench: &mut Bench) -> io::Result<()> {
    let floor = program("unshare").map(|it| words(&it, "-Urnmpf true"));
    start(bench, 30, "--backend native", UNSHARE, floor)
}

pub fn start_docker(bench: &mut Bench) -> io::Result<()> {
    let image = match Image::assemble(bench.rig) {
        Ok(image) => image,
        Err(why) => return bench.unmeasured(FENCE, why),
    };
    let floor = words(&image.docker, &format!("run --rm {} true", image.tag));
    let flags = format!("--backend docker --image {}", image.tag);
    start(bench, 5, &flags, DOCKER, Ok(floor))
}

fn start(
    bench: &mut Bench,
    rounds: u32,
    flags: &str,
    rival: &'static str,
    floor: io::Result<Vec<String>>,
) -> io::Result<()> {
    let (rig, caller) = (bench.rig, bench.rig.caller(None)?);
    let repeat = |words: Vec<String>| -> io::Result<_> {
        let mut host = rig.generator(caller.fence())?;
        let job = Job::Run {
            commands: vec![words],
        };
        Ok(move |_| host.perform(&job))
    };
    let fence = repeat(words(
        "../fence",
        &format!("run {flags} --allow {SITE} -- true"),
    ));
    let fence = match rival {
        // An engine that cannot run it should not cost the other figures.
        DOCKER => Contender::rival(FENCE, fence),
        _ => Contender::own(FENCE, fence?),
    };
    let contenders = vec![fence, Contender::rival(rival, floor.and_then(repeat))];
    bench.compare(Unit::Nanoseconds, rounds, contenders)
}

pub fn words(program: &str, rest: &str) -> Vec<String> {
    [program]
        .into_iter()
        .chain(rest.split(' '))
        .map(str::to_owned)
        .collect()
}

pub fn memory(bench: &mut Bench) -> io::Result<()> {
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

/// In this process, since a look-up's system calls would hide the difference.
pub fn rules(bench: &mut Bench) -> io::Result<()> {
    let many = bench.pick((MANY_RULES, 100_000), ("1,000 rules", 1000));
    let mut contenders = Vec::new();
    for (subject, count) in [(FEW_RULES, 10), many] {
        let rule = |number: u32| match number % 3 {
            0 => format!("site{number}.test"),
            1 => format!("*.site{number}.test"),
            _ => format!("https://api.site{number}.test"),
        };
        let rules: Result<_, _> = (0..count)
            .map(|number| Rule::parse(&rule(number)))
            .collect();
        let policy = Policy::new(rules.map_err(io::Error::other)?, Options::default());
        let names: Result<Vec<_>, _> = (0..10)
            .flat_map(|number| ["site", "else"].map(|stem| format!("api.{stem}{number}.test")))
            .map(|name| Name::parse(&name))
            .collect();
        let names = names.map_err(io::Error::other)?;
        contenders.push(Contender::own(subject, move |_| {
            let start = Instant::now();
            let allowed = (names.iter().cycle().take(VERDICTS_PER_SAMPLE))
                .filter(|name| black_box(policy.name_port(black_box(name), TLS_PORT)).is_ok())
                .count();
            let time = start.elapsed().as_nanos() as u64 / VERDICTS_PER_SAMPLE as u64;
            match allowed == VERDICTS_PER_SAMPLE / 2 {
                true => Ok(vec![time]),
                false => Err(io::Error::other("a verdict was wrong")),
            }
        }));
    }
    bench.compare(Unit::Nanoseconds, 200, contenders)
}
