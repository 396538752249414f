//! One long run of fence in the lab. The arguments are the fence binary, and a length such as `2min`.

mod internet;
mod sandbox;
mod sleep;

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use fence_bench::lab::Answer;
use fence_core::leases::MAX_LEASES;

use internet::{
    ADDRESSES_PER_FRESH_NAME, Internet, ROTATING, STREAM, UNLISTED, UNLISTED_PORT, ZONES,
};
use sandbox::Sandbox;
use sleep::Clock;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: soak PATH-OF-FENCE [LENGTH], with a length from 1min to 6h";
const DEFAULT_LENGTH: Duration = Duration::from_secs(30 * 60);
/// Beyond the longest, the lab's own records grow large.
const LENGTHS: std::ops::RangeInclusive<u64> = 60..=6 * 60 * 60;
const ROUND: Duration = Duration::from_secs(1);
const SAMPLES: u32 = 30;
/// Outages and sleeps take turns, this far apart, or closer in a short run.
const UPSET_EVERY: Duration = Duration::from_secs(60);
const MIN_UPSETS: u32 = 4;
/// Whatever its length, a run has enough fresh names to fill the lease table six times.
const FRESH_NAMES: u64 = 6 * MAX_LEASES as u64 / ADDRESSES_PER_FRESH_NAME;
const MAX_FRESH_PER_ROUND: u64 = 400;
const CURL: &str = "curl -sS --fail --fail-early --max-time 60 --cacert ca.pem";
/// By how many percent each figure's peak in the last third may pass that in the middle third.
const FIGURES: [(&str, u64); 3] = [("resident KiB", 10), ("descriptors", 10), ("elements", 2)];

fn main() -> ExitCode {
    match soak() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("soak: {error}");
            ExitCode::FAILURE
        }
    }
}

fn soak() -> Result<()> {
    let fence = env::args_os().nth(1).ok_or(USAGE)?;
    let fence = fs::canonicalize(&fence).map_err(|error| format!("{fence:?}: {error}"))?;
    let length = env::args_os().nth(2).map_or(Some(DEFAULT_LENGTH), |text| {
        humantime::parse_duration(text.to_str()?).ok()
    });
    let length = (length.filter(|it| LENGTHS.contains(&it.as_secs()))).ok_or(USAGE)?;

    let root = tempfile::Builder::new().prefix("fence-soak-").tempdir()?;
    let (internet, clock) = (Internet::start()?, Clock::build(root.path())?);
    let mut soak = Soak {
        sandbox: Sandbox::start(&internet.lab, &fence, &clock.library, root.path())?,
        internet,
        clock,
        rounds: 0,
        fresh: 0,
        fetched: 0,
        failures: 0,
    };
    let samples = soak.run(length)?;
    soak.judge(&samples)
}

struct Sample {
    /// Of the run, from 0.
    third: u64,
    usage: [u64; 3],
}

struct Soak {
    sandbox: Sandbox,
    internet: Internet,
    clock: Clock,
    rounds: u64,
    /// How many fresh names have been used.
    fresh: u64,
    fetched: u64,
    failures: u64,
}

impl Soak {
    fn run(&mut self, length: Duration) -> Result<Vec<Sample>> {
        let stream = format!("curl -sSN {STREAM} >streamed 2>&1 &");
        self.sandbox.run(&stream)?;
        let upset_every = UPSET_EVERY.min(length / (MIN_UPSETS + 1));
        let (start, mut samples, mut upsets) = (Instant::now(), Vec::new(), 0);
        let [memory, descriptors, elements] = FIGURES.map(|(name, _)| name);
        println!("second   fetches {memory:>13} {descriptors:>13} {elements:>13}");
        while start.elapsed() < length {
            let began = Instant::now();
            if start.elapsed() >= upset_every * (upsets + 1) {
                match upsets % 4 {
                    0 => self.outage("silent", Answer::Silence)?,
                    2 => self.outage("failing", Answer::ServFail)?,
                    _ => self.sleep()?,
                }
                upsets += 1;
            }
            let due = FRESH_NAMES as f64 * start.elapsed().div_duration_f64(length);
            self.round(due as u64)?;
            thread::sleep(ROUND.saturating_sub(began.elapsed()));
            let now = start.elapsed();
            if now >= length * (samples.len() as u32 + 1) / SAMPLES {
                let usage @ [memory, descriptors, elements] = self.sandbox.usage()?;
                let (second, fetched) = (now.as_secs(), self.fetched);
                println!("{second:6} {fetched:9} {memory:13} {descriptors:13} {elements:13}");
                let third = (3 * second / length.as_secs()).min(2);
                samples.push(Sample { third, usage });
            }
        }
        Ok(samples)
    }

    /// Each kind of fetch and of refusal, and fresh names up to number `due`.
    fn round(&mut self, due: u64) -> Result<()> {
        self.rounds += 1;
        self.fetch(&ROTATING.join(" "), ROTATING.len() as u64)?;
        let (zone, round) = (ZONES[self.rounds as usize % ZONES.len()], self.rounds);
        let count = due.saturating_sub(self.fresh).min(MAX_FRESH_PER_ROUND);
        let (first, last) = (self.fresh + 1, self.fresh + count);
        self.fresh = last;
        match count {
            0 => {}
            1 => self.fetch(&format!("https://n{first}.{zone}"), 1)?,
            _ => {
                let rest = format!("'http://n[{}-{last}].{zone}'", first + 1);
                self.fetch(&format!("https://n{first}.{zone} {rest}"), count)?;
            }
        }
        // With curl's codes for no address, no connection and no handshake.
        for (words, code) in [
            (format!("https://n{round}.{UNLISTED}"), 6),
            (format!("http://db.test:{UNLISTED_PORT}"), 7),
            (format!("--connect-to ::tls.test: https://{UNLISTED}"), 35),
        ] {
            let (found, printed) = self.sandbox.run(&format!("{CURL} {words}"))?;
            if found != code {
                self.fail(format!("curl {words} was not refused: {printed}"));
            }
        }
        Ok(())
    }

    fn fetch(&mut self, urls: &str, count: u64) -> Result<()> {
        let (code, printed) = self.sandbox.run(&format!("{CURL} {urls}"))?;
        let fetched = printed.matches("hello from ").count() as u64;
        self.fetched += fetched;
        if code != 0 || fetched != count {
            let last = printed.lines().last().unwrap_or_default();
            self.fail(format!("an allowed fetch failed: {urls}: {last}"));
        }
        Ok(())
    }

    /// Lasts until a client gives up on a name, which must then work at once.
    fn outage(&mut self, how: &str, answer: Answer) -> Result<()> {
        let url = format!("https://outage{}.{}", self.rounds, ZONES[0]);
        let start = Instant::now();
        self.internet.set_outage(Some(answer));
        let (code, _) = self.sandbox.run(&format!("{CURL} {url}"))?;
        self.internet.set_outage(None);
        println!("(the resolver was {how} for {:.1?})", start.elapsed());
        if code == 0 {
            self.fail("a new name resolved while the resolver was out".to_owned());
        }
        self.fetch(&url, 1)
    }

    fn sleep(&mut self) -> Result<()> {
        self.clock.sleep(self.sandbox.id())?;
        let ahead = humantime::format_duration(self.clock.ahead);
        println!("(slept; the wall clock is {ahead} ahead)");
        Ok(())
    }

    fn fail(&mut self, what: String) {
        println!("FAILED in round {}: {}", self.rounds, what.escape_debug());
        self.failures += 1;
    }

    fn judge(mut self, samples: &[Sample]) -> Result<()> {
        self.internet.end_stream();
        let (_, streamed) = self.sandbox.run("wait; cat streamed")?;
        let logged = self.sandbox.finish()?;
        let (rounds, failures) = (self.rounds, self.failures);
        let (followed, lines) = (self.internet.addresses_followed(), streamed.lines().count());
        let hours = |time: Duration| (time.as_secs_f64() / 3600.0).round();
        let (jumped, evictions) = (hours(logged.clock_ahead), logged.evictions);
        let (fetched, mut passed) = (self.fetched, true);
        let mut check = |holds: bool, what: &str| {
            println!("{:6} {what}", if holds { "ok" } else { "FAILED" });
            passed &= holds;
        };
        println!();
        check(
            failures == 0,
            &format!("{fetched} fetches in {rounds} rounds, with {failures} failures"),
        );
        check(
            !self.internet.leaked(),
            "nothing that is refused may reach the lab",
        );
        check(
            lines > 0 && streamed == self.internet.streamed(),
            &format!("the stream must arrive whole: {lines} lines"),
        );
        check(
            followed as u64 >= (rounds / 4).min(internet::ROTATION * 9 / 10),
            &format!("each rotating name was reached at {followed} addresses or more"),
        );
        check(
            jumped > 0.0 && jumped == hours(self.clock.ahead),
            &format!("netd's log ends {jumped} hours ahead"),
        );
        check(
            evictions >= MAX_LEASES as u64,
            &format!(
                "the lease table must turn over, which takes longer on a slow machine: {evictions} evictions"
            ),
        );
        for (index, (name, slack)) in FIGURES.into_iter().enumerate() {
            let peak = |third: u64| {
                let within = samples.iter().filter(|it| it.third == third);
                within.map(|it| it.usage[index]).max().unwrap_or(0)
            };
            let (middle, last) = (peak(1), peak(2));
            check(
                last > 0 && last * 100 <= middle * (100 + slack),
                &format!("{name} must level off: a peak of {middle}, then of {last}"),
            );
        }
        passed.then_some(()).ok_or("failed".into())
    }
}
