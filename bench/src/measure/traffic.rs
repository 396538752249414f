//! Connections through the gate, the proxies and the kernel.

use std::io;

use super::peers::{self, Peer, SITE, Work};
use super::rig::Rig;
use super::servers::UPSTREAM;
use super::subjects::*;
use super::{Bench, Contender, Unit};
use crate::load::Job;
use crate::load::streams::{Route, Via};

type Start = fn(&Rig, Work) -> io::Result<(Peer, Via)>;

const PROXIES: [(&str, Start); 3] = [
    (HAPROXY, peers::haproxy),
    (NGINX, peers::nginx),
    (SQUID, peers::squid),
];
/// Many, since a turn's rate depends on which cores its threads happen to get.
const ROUNDS: u32 = 15;

pub fn bulk(bench: &mut Bench) -> io::Result<()> {
    compare(bench, Work::Bulk, Unit::Megabits)
}

pub fn connections(bench: &mut Bench) -> io::Result<()> {
    compare(bench, Work::Connections, Unit::PerSecond)
}

/// The bound is close, so this takes many short rounds.
pub fn upload(bench: &mut Bench) -> io::Result<()> {
    let job = Job::Upload {
        route: Route::new(SITE, Via::Resolver(UPSTREAM)),
        time: bench.turn_time() / 4,
    };
    let mut contenders = Vec::new();
    for (subject, option) in [(FENCE, " upload=1024T"), (NO_BUDGET, "")] {
        let rule = format!("https://{SITE}{option}");
        let sandbox = bench.rig.caller(None)?.sandbox(&[&rule], None)?;
        contenders.push(Contender::of(subject, sandbox, |_| job.clone()));
    }
    bench.compare(Unit::Megabits, 4 * ROUNDS, contenders)
}

fn compare(bench: &mut Bench, work: Work, unit: Unit) -> io::Result<()> {
    let (rig, time, direct) = (bench.rig, bench.turn_time(), Via::Resolver(UPSTREAM));
    let job = move |via| {
        let route = Route::new(SITE, via);
        match work {
            Work::Bulk => Job::Download { route, time },
            Work::Connections => Job::Connect { route, time },
        }
    };
    let mut fence = (rig.caller(None)?).sandbox(&[&format!("https://{SITE}")], None)?;
    let mut contenders = vec![Contender::own(FENCE, move |_| fence.perform(&job(direct)))];
    if bench.options.peers {
        for (subject, start) in PROXIES {
            let turn = start(rig, work).map(|(mut peer, via)| move |_| peer.perform(&job(via)));
            contenders.push(Contender::rival(subject, turn));
        }
        let turn = rig
            .routed()
            .map(|mut guest| move |_| guest.perform(&job(direct)));
        contenders.push(Contender::rival(FORWARDING, turn));
    }
    bench.compare(unit, ROUNDS, contenders)
}
