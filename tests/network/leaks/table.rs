//! Compares what was measured with the table in docs/design/leaks.md.

use std::io::Write;

use super::setups::Setup;

const PAGE: &str = include_str!("../../../docs/design/leaks.md");
const HEADING: &str =
    "| Probe | What it tries | No fence | Resolve once | dnsmasq | nono | sandlock | fence |";
/// What docs/security.md does not promise. For any other probe, no table can excuse a leak.
const NOT_PROMISED: [&str; 2] = ["dns-subdomain", "domain-fronting"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    Held,
    Leaks,
    /// The kernel lacks the protocol.
    Absent,
    NotTried,
    Follows,
    Stale,
}

impl Cell {
    pub fn text(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Leaks => "**leaks**",
            Self::Absent => "not in kernel",
            Self::NotTried => "not tried",
            Self::Follows => "follows",
            Self::Stale => "**stale**",
        }
    }
}

/// Each row's probe, and its cells in the order of `Setup`.
pub fn rows(heading: &str) -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    let table = PAGE
        .lines()
        .skip_while(move |line| *line != heading)
        .skip(2);
    table.take_while(|line| !line.is_empty()).map(|line| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        (cells[1].trim_matches('`'), cells[3..].to_vec())
    })
}

pub fn names() -> Vec<&'static str> {
    rows(HEADING).map(|(name, _)| name).collect()
}

#[track_caller]
pub fn check(setup: Setup, cells: impl IntoIterator<Item = (&'static str, Cell)>) {
    let faults: Vec<_> = cells
        .into_iter()
        .filter_map(|(probe, cell)| Some(format!("{probe}: {}", fault(setup, probe, cell)?)))
        .collect();
    assert!(faults.is_empty(), "with {setup:?}:\n{}", faults.join("\n"));
}

fn fault(setup: Setup, probe: &str, cell: Cell) -> Option<String> {
    let row = rows(HEADING).find(|(name, _)| *name == probe);
    let written = row.map_or("nothing", |(_, cells)| cells[setup as usize]);
    let difference = format!(
        "measured {}, but docs/design/leaks.md has {written}",
        cell.text()
    );
    match (setup, cell) {
        (Setup::Fence, Cell::Leaks) if !NOT_PROMISED.contains(&probe) => {
            Some("it got out of fence".to_owned())
        }
        (Setup::Nothing, Cell::Held) => Some("it never arrives, so it shows nothing".to_owned()),
        _ if written == cell.text() => None,
        // The table is from one kernel, and this one differs in its protocols.
        _ if cell == Cell::Absent || written == Cell::Absent.text() => {
            let line = format!("NOTE {probe} with {setup:?}: {difference}\n");
            // Unlike `eprintln!`, this gets past the capture of a passing test's output.
            std::io::stderr().write_all(line.as_bytes()).unwrap();
            None
        }
        _ => Some(difference),
    }
}
