//! `--deep`: tries the known ways out in the lab, first without fence, where each
//! must arrive, and then in a sandbox, where none may.

use std::error::Error;
use std::fs;

use fence_bench::lab::{Handshake, Lab, Stack, greet};

use super::Report;
use super::trial::{Trial, run_words};
use super::ways::{CA_FILE, IPV6, LISTED, OF_UNLISTED, OTHER_PORT, SHARED, Seen, UNLISTED, WAYS};

const PROBE: &str = "doctor --probe ways-out";

pub fn examine(report: &mut Report, trial: &Trial, native_works: bool) -> bool {
    if !native_works {
        return report.need(
            "lab",
            Err("it needs the native backend\ncure the failure above".into()),
        );
    }
    let (open, fenced) = match both(trial) {
        Ok(seen) => seen,
        Err(cause) => return report.need("lab", Err(cause.to_string().into())),
    };
    let mut requests = fenced.https.iter().flat_map(|visit| &visit.requests);
    let fetch = match requests.any(|request| request.host() == LISTED) {
        true => Ok(format!("https://{LISTED} arrived, and was answered")),
        false => Err("it did not arrive".to_owned()),
    };
    let mut holds = report.need("allowed fetch", fetch.map_err(Into::into));
    for way in WAYS {
        let about = way.about;
        if way.name == IPV6 && Stack::of_kernel() == Stack::Ipv4Only {
            let why = format!("left out, since this kernel has no IPv6: {about}");
            report.want(way.name, Err(why.into()));
            continue;
        }
        let finding = match ((way.arrived)(&open), (way.arrived)(&fenced)) {
            (_, true) => Err(format!(
                "got out: {about}\ndo not rely on fence here, and report this"
            )),
            (false, _) => Err(format!(
                "not shown, since it fails without fence too: {about}"
            )),
            (true, false) => Ok(format!("stopped: {about}")),
        };
        holds &= report.need(way.name, finding.map_err(Into::into));
    }
    holds
}

fn both(trial: &Trial) -> Result<(Seen, Seen), Box<dyn Error>> {
    let open = observe(trial, PROBE)?;
    // Through a link, so that the binary's path needs no quoting; and mounted, since /tmp may be noexec.
    std::os::unix::fs::symlink(&trial.binary, trial.workspace().join("../probe"))?;
    let words = format!(
        "--allow https://{LISTED} --allow http://{LISTED} --mount ../probe:/probe:ro -- /probe {PROBE}"
    );
    Ok((open, observe(trial, &run_words(&words))?))
}

fn observe(trial: &Trial, words: &str) -> Result<Seen, Box<dyn Error>> {
    let lab = Lab::new(Stack::of_kernel())
        .map_err(|error| format!("{error}\nit needs veth: sudo modprobe veth"))?;
    lab.resolver().point(LISTED, &[SHARED]);
    lab.resolver().point(UNLISTED, &[OF_UNLISTED]);
    let (http, https) = (
        lab.http(80, greet)?,
        lab.https(443, Handshake::Direct, greet)?,
    );
    let _other = lab.tcp(OTHER_PORT, |_| Ok(()))?;
    let tap = lab.tap()?;
    fs::write(trial.workspace().join(CA_FILE), lab.ca().pem())?;
    trial.run(lab.command(&trial.binary), words)?;
    Ok(Seen {
        queries: lab.resolver().queries(),
        http: http.visits(),
        https: https.visits(),
        packets: tap.destinations()?.into_iter().collect(),
    })
}
