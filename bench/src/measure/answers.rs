//! Look-ups, as the client feels them.

use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use fence_init::nftables::Key;

use super::peers::{dnsmasq, local};
use super::report::Races;
use super::rig::Rig;
use super::servers::UPSTREAM;
use super::subjects::*;
use super::{Bench, Contender, Unit};
use crate::lab::Side;
use crate::load::streams::OPAQUE_PORT;
use crate::load::{Job, dns};
use crate::sets::Sets;

pub const ZONE: &str = "new.test";
/// One port, so that each answer is one element, as it is for dnsmasq.
pub const RULE: &str = "https://*.new.test";
/// Where the peers write.
pub const TABLE: &str = "bench";
pub const SET: &str = "allowed";
pub const ROUNDS: u32 = 20;
const SET_TIMEOUT: Duration = Duration::from_secs(6 * 60 * 60);

/// Numbers that no other round has.
pub fn numbers(round: u32, batch: u32) -> Range<u32> {
    round * batch..(round + 1) * batch
}

/// New names, each with a new address.
fn names(round: u32, batch: u32) -> Vec<String> {
    numbers(round, batch)
        .map(|number| dns::name(number, 1, ZONE))
        .collect()
}

pub fn look_up(server: SocketAddr, round: u32, batch: u32) -> Job {
    Job::LookUp {
        server,
        names: names(round, batch),
    }
}

pub fn make_set(rig: &Rig, key: Key) -> io::Result<Sets> {
    let sets = rig.lab.within(Side::Host, Sets::here)?;
    sets.create(TABLE, SET, key, SET_TIMEOUT)?;
    Ok(sets)
}

pub fn first(bench: &mut Bench) -> io::Result<()> {
    let (rig, batch) = (bench.rig, bench.pick(200, 20));
    let fence = rig.caller(None)?.sandbox(&[RULE], None)?;
    let job = move |round| look_up(UPSTREAM, round, batch);
    let mut contenders = vec![
        Contender::of(FENCE, fence, job),
        Contender::of(NO_FENCE, rig.on_host()?, job),
    ];
    if bench.options.peers {
        let (sets, server) = (make_set(rig, Key::IPV4)?, local(5301));
        let turn = dnsmasq(rig, server, Some((TABLE, SET))).map(|mut peer| {
            move |round| {
                let times = peer.perform(&look_up(server, round, batch))?;
                // It answers all the same when it cannot write.
                match sets.count(TABLE, SET)? >= numbers(round, batch).end.into() {
                    true => Ok(times),
                    false => Err(io::Error::other("it did not fill its set")),
                }
            }
        });
        contenders.push(Contender::rival(DNSMASQ_NFTSET, turn));
        let server = local(5302);
        let turn = dnsmasq(rig, server, None)
            .map(|mut peer| move |round| peer.perform(&look_up(server, round, batch)));
        contenders.push(Contender::rival(DNSMASQ, turn));
    }
    bench.compare(Unit::Nanoseconds, ROUNDS, contenders)
}

/// On an opaque port, since only there does a connect depend on the set.
pub fn connect(bench: &mut Bench) -> io::Result<()> {
    let (rig, batch) = (bench.rig, bench.pick(100, 20));
    let job = |round| Job::Reach {
        server: UPSTREAM,
        names: names(round, batch),
    };
    let mut fence = (rig.caller(None)?).sandbox(&[&format!("*.{ZONE}:{OPAQUE_PORT}")], None)?;
    let (mut bare, mut races) = (rig.on_host()?, Races::default());
    let through_fence = |round| {
        let mut times = fence.perform(&job(round))?;
        times.retain(|&time| time > 0);
        races.connects += u64::from(batch);
        races.lost += u64::from(batch) - times.len() as u64;
        Ok(times)
    };
    let contenders = vec![
        Contender::own(FENCE, through_fence),
        Contender::own(NO_FENCE, |round| bare.perform(&job(round))),
    ];
    bench.compare(Unit::Nanoseconds, ROUNDS, contenders)?;
    bench.report.races = Some(races);
    Ok(())
}

pub fn cached(bench: &mut Bench) -> io::Result<()> {
    let (rig, time) = (bench.rig, bench.turn_time());
    let job = move |server| Job::Flood {
        server,
        names: names(0, dns::WINDOW as u32),
        time,
    };
    let mut fence = (rig.caller(None)?).sandbox(&[RULE], None)?;
    let mut contenders = vec![Contender::own(FENCE, move |_| {
        fence.perform(&job(UPSTREAM))
    })];
    if bench.options.peers {
        let server = local(5302);
        let turn = dnsmasq(rig, server, None).map(|mut peer| move |_| peer.perform(&job(server)));
        contenders.push(Contender::rival(DNSMASQ, turn));
    }
    bench.compare(Unit::PerSecond, 7, contenders)
}
