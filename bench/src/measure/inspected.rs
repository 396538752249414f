//! HTTPS to a host with a secret, beside the same without inspection and through mitmproxy.

use std::fs;
use std::io;

use super::peers::{self, SITE};
use super::servers::UPSTREAM;
use super::subjects::*;
use super::{Bench, Contender, Unit};
use crate::load::Job;
use crate::load::https::{KEY, KEY_VARIABLE, PORT, Visit, Workload};
use crate::load::streams::{Route, Via};

const ROUNDS: u32 = 7;

pub fn bulk(bench: &mut Bench) -> io::Result<()> {
    compare(bench, Workload::Download(bench.turn_time()), Unit::Megabits)
}

pub fn request(bench: &mut Bench) -> io::Result<()> {
    compare(bench, Workload::Kept(bench.pick(100, 3)), Unit::Nanoseconds)
}

pub fn connect(bench: &mut Bench) -> io::Result<()> {
    compare(bench, Workload::Fresh(bench.pick(20, 2)), Unit::Nanoseconds)
}

fn compare(bench: &mut Bench, workload: Workload, unit: Unit) -> io::Result<()> {
    let rig = bench.rig;
    let ca = rig.new_directory()?.join("ca.pem");
    fs::write(&ca, rig.lab.ca().pem())?;
    let in_sandbox = Job::Https {
        workload,
        visit: Visit {
            route: Route::new(SITE, Via::Resolver(UPSTREAM)),
            roots: None,
            key: None,
        },
    };
    let (certificate, key) = (ca.to_string_lossy(), format!("{KEY_VARIABLE}={KEY}"));
    let mut contenders = Vec::new();
    for (subject, flag) in [
        (FENCE, format!("--secret={KEY_VARIABLE}@{SITE}:{PORT}")),
        (UNINSPECTED, format!("--allow=https://{SITE}:{PORT}")),
    ] {
        let flags = ["--ca-cert", &certificate, "--env", &key, &flag];
        let sandbox = rig.caller(None)?.sandbox_with(&flags, None)?;
        contenders.push(Contender::of(subject, sandbox, |_| in_sandbox.clone()));
    }
    if bench.options.peers {
        let turn = peers::mitmproxy(rig, &ca).map(|(mut peer, visit)| {
            let job = Job::Https { visit, workload };
            move |_| peer.perform(&job)
        });
        contenders.push(Contender::rival(MITMPROXY, turn));
    }
    bench.compare(unit, ROUNDS, contenders)
}
