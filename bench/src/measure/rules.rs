//! The cost of a large policy.

use std::hint::black_box;
use std::io;
use std::time::Instant;

use fence_core::name::Name;
use fence_core::policy::{Options, Policy};
use fence_core::rule::Rule;

use super::subjects::*;
use super::{Bench, Contender, Unit};
use crate::load::streams::TLS_PORT;

/// A verdict is too quick to time alone.
const VERDICTS_PER_SAMPLE: usize = 1000;

/// In this process, since a look-up's system calls would hide the difference.
pub fn by_size(bench: &mut Bench) -> io::Result<()> {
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
