//! The measurements behind `fence bench`. docs/design/performance.md gives the method of each.

mod answers;
mod copies;
mod docker;
mod inspected;
mod jobs;
mod memory;
mod peers;
mod report;
mod rig;
mod rules;
mod sandboxes;
mod servers;
mod starts;
mod targets;
mod traffic;
mod updates;

use std::io;
use std::time::Duration;

pub use report::{Report, Series, Unit};
pub use targets::Target;

use crate::load::Job;
use report::Unmeasured;
use rig::{Generator, Rig};

/// The names under which figures are reported.
pub mod subjects {
    pub const FENCE: &str = "fence";
    pub const NO_FENCE: &str = "no fence";
    pub const NETLINK: &str = "bare netlink add";
    pub const NFT: &str = "nft process";
    pub const DNSMASQ: &str = "dnsmasq";
    pub const DNSMASQ_NFTSET: &str = "dnsmasq --nftset";
    pub const HAPROXY: &str = "haproxy";
    pub const NGINX: &str = "nginx";
    pub const SQUID: &str = "squid";
    pub const MITMPROXY: &str = "mitmproxy";
    pub const UNINSPECTED: &str = "fence, uninspected";
    pub const NO_BUDGET: &str = "fence, no budget";
    pub const UNJUDGED: &str = "fence, unjudged";
    pub const FORWARDING: &str = "kernel forwarding";
    pub const UNSHARE: &str = "unshare";
    pub const BUBBLEWRAP: &str = "bubblewrap";
    pub const NONO: &str = "nono";
    pub const SANDLOCK: &str = "sandlock";
    pub const CODEX: &str = "codex sandbox";
    pub const DOCKER: &str = "docker run";
    pub const WORKTREE: &str = "git worktree add";
    pub const STATUS: &str = "git status";
    /// For the usual repository, and for one that is ten times as large.
    pub const START_TIME: [&str; 2] = ["start", "start, 10×"];
    pub const DIFF_TIME: [&str; 2] = ["diff", "diff, 10×"];
    pub const START_MEMORY: [&str; 2] = ["start memory", "start memory, 10×"];
    pub const DIFF_MEMORY: [&str; 2] = ["diff memory", "diff memory, 10×"];
    pub const RSS: &str = "fence, RSS";
    pub const WAKE_UPS: &str = "fence, wake-ups";
    pub const IDLE: &str = "idle";
    pub const CONNECTED: &str = "10,000 connections";
    pub const SCALED: &str = "scaled to 10,000";
    pub const FEW_RULES: &str = "10 rules";
    pub const MANY_RULES: &str = "100,000 rules";
    pub const FEW_LEASES: &str = "10 leases";
    pub const MANY_LEASES: &str = "50,000 leases";
}

pub struct Measure {
    pub name: &'static str,
    pub about: &'static str,
    run: fn(&mut Bench) -> io::Result<()>,
}

impl Measure {
    /// It takes a minute or more, so it runs only when it is named.
    pub fn is_slow(&self) -> bool {
        self.name.starts_with("copy-") || JOBS.contains(&self.name)
    }
}

const JOBS: [&str; 3] = ["pip-install", "npm-ci", "git-clone"];

#[rustfmt::skip]
pub const MEASURES: [Measure; 27] = [
    Measure { name: "pip-install", run: jobs::pip, about: "50 packages, with fence's start" },
    Measure { name: "npm-ci", run: jobs::npm, about: "50 packages, with fence's start" },
    Measure { name: "git-clone", run: jobs::git, about: "200 MB, with fence's start" },
    Measure { name: "set-update", run: updates::direct, about: "from the upstream answer to the kernel's acknowledgement" },
    Measure { name: "relay", run: updates::relayed, about: "a set update on rootful Docker, for a caller who is not root" },
    Measure { name: "first-answer", run: answers::first, about: "a look-up of a new name, set write included" },
    Measure { name: "first-connect", run: answers::connect, about: "from the query for a new name to the server's first byte" },
    Measure { name: "cached", run: answers::cached, about: "cached answers a second" },
    Measure { name: "bulk", run: traffic::bulk, about: "one TLS stream" },
    Measure { name: "upload-budget", run: traffic::upload, about: "one TLS upload, under a rule with a budget" },
    Measure { name: "connections", run: traffic::connections, about: "new connections a second, name checked" },
    Measure { name: "secret-bulk", run: inspected::bulk, about: "one HTTPS download from a host with a secret" },
    Measure { name: "secret-request", run: inspected::request, about: "time to its first byte, on an open connection" },
    Measure { name: "secret-connect", run: inspected::connect, about: "time to its first byte, on a new connection" },
    Measure { name: "secret-stream", run: inspected::stream, about: "the delay of each event in a model's streamed reply" },
    Measure { name: "provider-tools", run: inspected::provider_tools, about: "a request of 1 MB to a model, with its body judged" },
    Measure { name: "start-native", run: starts::native, about: "fence run -- true" },
    Measure { name: "start-user", run: starts::as_user, about: "fence run -- true, for an ordinary user with the system's PATH" },
    Measure { name: "exec", run: starts::exec, about: "fence exec -- true" },
    Measure { name: "start-docker", run: starts::docker, about: "fence run -- true, on Docker" },
    Measure { name: "copy-start", run: copies::start, about: "fence run --copy -- true, on 5,000 files and 100,000 ignored" },
    Measure { name: "copy-diff", run: copies::diff, about: "fence diff there, after ten files have changed" },
    Measure { name: "copy-scale", run: copies::scale, about: "both again, with ten times the files" },
    Measure { name: "idle", run: memory::idle, about: "memory and wake-ups, while the command waits" },
    Measure { name: "memory", run: memory::connected, about: "resident, in all of fence's processes" },
    Measure { name: "rules", run: rules::by_size, about: "a verdict on a name, by the policy's size" },
    Measure { name: "leases", run: updates::by_leases, about: "a set update, by the lease table's size" },
];

pub struct Options {
    pub peers: bool,
    /// Too few samples for figures, and enough to see that every measure works.
    pub quick: bool,
    /// Names of measures. Empty means all.
    pub only: Vec<String>,
}

pub enum Progress<'a> {
    /// With its number from 1, and the total.
    Measure(&'a Measure, usize, usize),
    Turn,
}

/// An error from `progress` ends the bench.
pub fn run(options: &Options, progress: &dyn Fn(Progress) -> io::Result<()>) -> io::Result<Report> {
    let chosen = |it: &&Measure| match options.only.is_empty() {
        true => !it.is_slow(),
        false => options.only.iter().any(|name| name == it.name),
    };
    let measures: Vec<_> = MEASURES.iter().filter(chosen).collect();
    let mut report = Report::new(options.quick);
    for (index, measure) in measures.iter().enumerate() {
        progress(Progress::Measure(measure, index + 1, measures.len()))?;
        let name = measure.name;
        // Each has a new lab, so that none meets what another left in the kernel's tables.
        let (rig, report) = (&Rig::new()?, &mut report);
        (measure.run)(&mut Bench {
            rig,
            options,
            name,
            report,
            progress,
        })
        .map_err(|error| io::Error::other(format!("{name}: {error}")))?;
        let targets = targets::judge(report, name);
        report.targets.extend(targets);
    }
    Ok(report)
}

/// One measure, under way.
struct Bench<'a> {
    rig: &'a Rig,
    options: &'a Options,
    name: &'static str,
    report: &'a mut Report,
    progress: &'a dyn Fn(Progress) -> io::Result<()>,
}

/// One subject's part in a measure.
struct Contender<'a> {
    subject: &'static str,
    /// Takes a round's number, and gives its samples. Round 0 warms up, and does not count.
    turn: Box<dyn FnMut(u32) -> io::Result<Vec<u64>> + 'a>,
    /// A rival's failure is reported; fence's ends the bench.
    is_rival: bool,
}

impl<'a> Contender<'a> {
    fn own(subject: &'static str, turn: impl FnMut(u32) -> io::Result<Vec<u64>> + 'a) -> Self {
        Self {
            subject,
            turn: Box::new(turn),
            is_rival: false,
        }
    }

    /// For a generator that performs one job in each round.
    fn of(subject: &'static str, mut client: Generator, job: impl Fn(u32) -> Job + 'a) -> Self {
        Self::own(subject, move |round| client.perform(&job(round)))
    }

    /// `turn` is an error if the rival could not be set up.
    fn rival(
        subject: &'static str,
        turn: io::Result<impl FnMut(u32) -> io::Result<Vec<u64>> + 'a>,
    ) -> Self {
        let contender = match turn {
            Ok(turn) => Self::own(subject, turn),
            Err(error) => Self::own(subject, move |_| Err(io::Error::other(error.to_string()))),
        };
        Self {
            is_rival: true,
            ..contender
        }
    }
}

impl Bench<'_> {
    fn pick<T>(&self, full: T, quick: T) -> T {
        if self.options.quick { quick } else { full }
    }

    /// How long one sample of a rate takes.
    fn turn_time(&self) -> Duration {
        Duration::from_millis(self.pick(200, 20))
    }

    /// Gives all a turn in each round, so that the machine's moods touch them alike. Returns the
    /// samples of those that finished.
    fn interleave(
        &mut self,
        rounds: u32,
        contenders: Vec<Contender>,
    ) -> io::Result<Vec<(&'static str, Vec<u64>)>> {
        let mut all: Vec<_> = contenders
            .into_iter()
            .map(|it| (it, Some(Vec::new())))
            .collect();
        for round in 0..=self.pick(rounds, 1) {
            for place in 0..all.len() {
                (self.progress)(Progress::Turn)?;
                let index = (place + round as usize) % all.len();
                let (contender, kept) = &mut all[index];
                let Some(samples) = kept else { continue };
                match (contender.turn)(round) {
                    Ok(_) if round == 0 => {}
                    Ok(more) => samples.extend(more),
                    Err(error) if contender.is_rival => {
                        *kept = None;
                        self.unmeasured(contender.subject, error)?;
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(all
            .into_iter()
            .filter_map(|(it, samples)| Some((it.subject, samples?)))
            .collect())
    }

    fn compare(&mut self, unit: Unit, rounds: u32, contenders: Vec<Contender>) -> io::Result<()> {
        let results = self.interleave(rounds, contenders)?;
        (results.iter()).try_for_each(|(subject, samples)| self.record(subject, unit, samples))
    }

    fn record(&mut self, subject: &str, unit: Unit, samples: &[u64]) -> io::Result<()> {
        self.report
            .series
            .push(Series::new(self.name, subject, unit, samples)?);
        Ok(())
    }

    fn unmeasured(&mut self, subject: &str, why: impl ToString) -> io::Result<()> {
        self.report.unmeasured.push(Unmeasured {
            measure: self.name,
            subject: subject.to_owned(),
            why: why.to_string(),
        });
        Ok(())
    }
}
