//! Set updates. netd times its own in every run, and these read its log.

use std::io;
use std::net::SocketAddrV4;

use fence_init::nftables::Key;

use super::answers::{ROUNDS, RULE, SET, TABLE, ZONE, look_up, make_set, numbers};
use super::docker::Image;
use super::rig::{Caller, program};
use super::servers::UPSTREAM;
use super::subjects::*;
use super::{Bench, Contender, Unit};
use crate::load::streams::TLS_PORT;
use crate::load::{Job, dns};

const FILLER_ZONE: &str = "filler.test";
/// Above the numbers that are timed.
const FIRST_FILLER: u32 = 10_000;

pub fn direct(bench: &mut Bench) -> io::Result<()> {
    let (rig, batch) = (bench.rig, bench.pick(200, 20));
    let caller = rig.caller(None)?;
    let job = move |round| look_up(UPSTREAM, round, batch);
    let mut contenders = vec![Contender::of(FENCE, caller.sandbox(&[RULE], None)?, job)];

    make_set(rig, Key::IPV4.and_port())?;
    let element = |number| SocketAddrV4::new(dns::address(number), TLS_PORT);
    let add = move |round| Job::Add {
        table: TABLE.to_owned(),
        set: SET.to_owned(),
        elements: numbers(round, batch).map(element).collect(),
    };
    contenders.push(Contender::of(NETLINK, rig.on_host()?, add));
    if bench.options.peers {
        let mut host = rig.on_host()?;
        let turn = program("nft").map(|nft| {
            move |round| {
                let add = |number| {
                    let address = dns::address(FIRST_FILLER + number);
                    vec![
                        nft.clone(),
                        format!("add element inet {TABLE} {SET} {{ {address} . {TLS_PORT} }}"),
                    ]
                };
                host.perform(&Job::Run {
                    commands: numbers(round, 5).map(add).collect(),
                })
            }
        });
        contenders.push(Contender::rival(NFT, turn));
    }
    for (subject, samples) in bench.interleave(ROUNDS, contenders)? {
        match subject {
            FENCE => record_logged(bench, subject, &caller, samples.len())?,
            _ => bench.record(subject, Unit::Nanoseconds, &samples)?,
        }
    }
    Ok(())
}

pub fn relayed(bench: &mut Bench) -> io::Result<()> {
    let (rig, batch) = (bench.rig, bench.pick(100, 20));
    let (user, image) = match Image::assemble(rig).and_then(|it| Ok((it.relayed_caller()?, it))) {
        Ok(found) => found,
        Err(why) => return bench.unmeasured(FENCE, why),
    };
    let caller = rig.caller(user)?;
    let turn = (caller.sandbox(&[RULE], Some(&image.tag)))
        .map(|mut fence| move |round| fence.perform(&look_up(UPSTREAM, round, batch)));
    // As a rival, since an engine that cannot run it should not cost the other figures.
    for (subject, samples) in bench.interleave(ROUNDS, vec![Contender::rival(FENCE, turn)])? {
        record_logged(bench, subject, &caller, samples.len())?;
    }
    Ok(())
}

pub fn by_leases(bench: &mut Bench) -> io::Result<()> {
    let rig = bench.rig;
    // Small, since each sample adds a lease.
    let batch = 20;
    let many = bench.pick((MANY_LEASES, 50_000), ("500 leases", 500));
    let callers = [rig.caller(None)?, rig.caller(None)?];
    let mut contenders = Vec::new();
    for ((subject, leases), caller) in [(FEW_LEASES, 10), many].into_iter().zip(&callers) {
        let mut fence = caller.sandbox(&[RULE, &format!("https://*.{FILLER_ZONE}")], None)?;
        let names = (0..leases)
            .step_by(dns::MAX_ADDRESSES as usize)
            .map(|done| {
                let count = dns::MAX_ADDRESSES.min(leases - done);
                dns::name(FIRST_FILLER + done, count, FILLER_ZONE)
            });
        fence.perform(&Job::LookUp {
            server: UPSTREAM,
            names: names.collect(),
        })?;
        let job = move |round| look_up(UPSTREAM, round, batch);
        contenders.push(Contender::of(subject, fence, job));
    }
    let results = bench.interleave(ROUNDS, contenders)?;
    for ((subject, samples), caller) in results.into_iter().zip(&callers) {
        record_logged(bench, subject, caller, samples.len())?;
    }
    Ok(())
}

/// Records what netd logged for the last `count` new names, which leaves out the warm-up.
fn record_logged(
    bench: &mut Bench,
    subject: &str,
    caller: &Caller,
    count: usize,
) -> io::Result<()> {
    let events = caller.events()?;
    let is_timed = |event: &&serde_json::Value| {
        event["kind"] == "dns" && event["name"].as_str().is_some_and(|it| it.ends_with(ZONE))
    };
    let latest = events.iter().rev().filter(is_timed).take(count);
    let times: Vec<_> = latest
        .filter_map(|event| event["set_ns"].as_u64())
        .collect();
    if times.len() < count {
        let why = format!("netd logged set_ns for {} of {count} answers", times.len());
        return bench.unmeasured(subject, why);
    }
    bench.record(subject, Unit::Nanoseconds, &times)
}
