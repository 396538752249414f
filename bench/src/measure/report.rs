//! What a bench found. `--json` prints it: fields may be added, and any other change needs a new `VERSION`.

use std::collections::BTreeMap;
use std::{fs, io, thread};

use hdrhistogram::Histogram;
use serde::Serialize;

use super::targets::Target;

const VERSION: u32 = 1;
const SIGNIFICANT_DIGITS: u8 = 3;

#[derive(Serialize)]
pub struct Report {
    pub v: u32,
    pub fence: &'static str,
    pub optimised: bool,
    pub quick: bool,
    pub kernel: String,
    pub processor: String,
    pub cores: usize,
    pub series: Vec<Series>,
    pub races: Option<Races>,
    pub targets: Vec<Target>,
    pub unmeasured: Vec<Unmeasured>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Unit {
    #[serde(rename = "ns")]
    Nanoseconds,
    #[serde(rename = "1/s")]
    PerSecond,
    #[serde(rename = "1/min")]
    PerMinute,
    #[serde(rename = "Mbit/s")]
    Megabits,
    #[serde(rename = "bytes")]
    Bytes,
}

/// The samples of one subject, such as fence or a peer, in one measure.
#[derive(Serialize)]
pub struct Series {
    pub measure: &'static str,
    pub subject: String,
    pub unit: Unit,
    pub samples: u64,
    pub min: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub max: u64,
    pub histogram: Vec<Bucket>,
}

/// Runs up to the next one. There are two for each doubling.
#[derive(Serialize)]
pub struct Bucket {
    pub from: u64,
    pub count: u64,
}

#[derive(Default, Serialize)]
pub struct Races {
    pub connects: u64,
    /// Those that the kernel refused, though the answer had come.
    pub lost: u64,
}

#[derive(Serialize)]
pub struct Unmeasured {
    pub measure: &'static str,
    pub subject: String,
    pub why: String,
}

impl Report {
    pub(super) fn new(quick: bool) -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let processors = read("/proc/cpuinfo");
        let model = processors
            .lines()
            .find(|line| line.starts_with("model name"));
        let model = model.and_then(|line| line.split_once(": "));
        Self {
            v: VERSION,
            fence: env!("CARGO_PKG_VERSION"),
            optimised: !cfg!(debug_assertions),
            quick,
            kernel: read("/proc/sys/kernel/osrelease").trim().to_owned(),
            processor: model
                .map_or(std::env::consts::ARCH, |(_, name)| name)
                .to_owned(),
            cores: thread::available_parallelism().map_or(1, usize::from),
            series: Vec::new(),
            races: None,
            targets: Vec::new(),
            unmeasured: Vec::new(),
        }
    }

    pub fn find(&self, measure: &str, subject: &str) -> Option<&Series> {
        (self.series.iter()).find(|it| it.measure == measure && it.subject == subject)
    }
}

impl Series {
    pub(super) fn new(
        measure: &'static str,
        subject: &str,
        unit: Unit,
        samples: &[u64],
    ) -> io::Result<Self> {
        let (Some(&min), Some(&max)) = (samples.iter().min(), samples.iter().max()) else {
            return Err(io::Error::other("it gave no sample"));
        };
        let mut all = Histogram::<u64>::new(SIGNIFICANT_DIGITS).map_err(io::Error::other)?;
        let bucket = |sample: u64| (2.0 * (sample.max(1) as f64).log2()) as i32;
        let mut counts: BTreeMap<_, _> = (bucket(min)..=bucket(max)).map(|it| (it, 0)).collect();
        for &sample in samples {
            all.record(sample).map_err(io::Error::other)?;
            *counts.entry(bucket(sample)).or_default() += 1;
        }
        let [p50, p90, p99] = [0.5, 0.9, 0.99].map(|it| all.value_at_quantile(it).min(max));
        let histogram = counts.into_iter().map(|(bucket, count)| Bucket {
            from: (f64::from(bucket) / 2.0).exp2().ceil() as u64,
            count,
        });
        Ok(Self {
            measure,
            subject: subject.to_owned(),
            unit,
            samples: all.len(),
            min,
            p50,
            p90,
            p99,
            max,
            histogram: histogram.collect(),
        })
    }
}
