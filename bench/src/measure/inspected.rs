//! HTTPS to a host with a secret, beside the same without inspection, without fence, and through mitmproxy.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::peers::{self, SITE};
use super::rig::Rig;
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

pub fn stream(bench: &mut Bench) -> io::Result<()> {
    compare(bench, Workload::Stream, Unit::Nanoseconds)
}

/// Both subjects have the secret, so the difference is in judging the body.
pub fn provider_tools(bench: &mut Bench) -> io::Result<()> {
    let workload = Workload::Conversation(bench.pick(20, 2));
    let ca = write_ca(bench.rig)?;
    let secret = secret_flag();
    let contenders = vec![
        in_sandbox(
            bench.rig,
            FENCE,
            &[&secret, "--provider-tools=deny"],
            &ca,
            workload,
        )?,
        in_sandbox(bench.rig, UNJUDGED, &[&secret], &ca, workload)?,
    ];
    bench.compare(Unit::Nanoseconds, ROUNDS, contenders)
}

fn compare(bench: &mut Bench, workload: Workload, unit: Unit) -> io::Result<()> {
    let (rig, plain) = (bench.rig, format!("--allow=https://{SITE}:{PORT}"));
    let ca = write_ca(rig)?;
    let mut contenders = vec![
        in_sandbox(rig, FENCE, &[&secret_flag()], &ca, workload)?,
        in_sandbox(rig, UNINSPECTED, &[&plain], &ca, workload)?,
    ];
    let visit = Visit {
        route: Route::new(SITE, Via::Resolver(UPSTREAM)),
        roots: Some(ca.clone()),
        key: Some(KEY.to_owned()),
    };
    let job = Job::Https { visit, workload };
    contenders.push(Contender::of(NO_FENCE, rig.on_host()?, move |_| {
        job.clone()
    }));
    if bench.options.peers {
        let turn = peers::mitmproxy(rig, &ca).map(|(mut peer, visit)| {
            let job = Job::Https { visit, workload };
            move |_| peer.perform(&job)
        });
        contenders.push(Contender::rival(MITMPROXY, turn));
    }
    bench.compare(unit, ROUNDS, contenders)
}

fn secret_flag() -> String {
    format!("--secret={KEY_VARIABLE}@{SITE}:{PORT}")
}

fn write_ca(rig: &Rig) -> io::Result<PathBuf> {
    let ca = rig.new_directory()?.join("ca.pem");
    fs::write(&ca, rig.lab.ca().pem()).map(|()| ca)
}

fn in_sandbox(
    rig: &Rig,
    subject: &'static str,
    flags: &[&str],
    ca: &Path,
    workload: Workload,
) -> io::Result<Contender<'static>> {
    let visit = Visit {
        route: Route::new(SITE, Via::Resolver(UPSTREAM)),
        roots: None,
        key: None,
    };
    let job = Job::Https { workload, visit };
    let (certificate, key) = (ca.to_string_lossy(), format!("{KEY_VARIABLE}={KEY}"));
    let flags = [&["--ca-cert", &certificate, "--env", &key], flags].concat();
    let sandbox = rig.caller(None)?.sandbox_with(&flags, None)?;
    Ok(Contender::of(subject, sandbox, move |_| job.clone()))
}
