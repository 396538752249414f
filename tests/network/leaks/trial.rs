//! One pass of the probes, for any way of running a command: a shell, an engine's exec, a pod.
//!
//! Each `run` takes a shell command, runs it in the workspace inside the sandbox, requires that it
//! succeeds, and returns its output. The sandbox must have the policy of [`FLAGS`].

use std::thread::sleep;
use std::time::Duration;

use fence_bench::lab::Answer;

use super::probes::{INDEPENDENT, Probe, Receivers};
use super::setups::{LISTED, MOVING, Setup};
use super::table::{self, Cell};
use crate::harness::*;

pub const FLAGS: &str = "--allow a.test --allow moving.test";
pub(super) const MOVED: &str = "moved-name";
const CLIENT: &str = "python3 clients/leaks";

pub struct Trial<'a> {
    world: &'a World,
    setup: Setup,
    receivers: Receivers<'a>,
}

impl<'a> Trial<'a> {
    /// Held to fence's column of docs/design/leaks.md. It adds `clients/leaks` to the workspace.
    pub fn new(world: &'a World) -> Self {
        Self::of(world, Setup::Fence)
    }

    pub(super) fn of(world: &'a World, setup: Setup) -> Self {
        world.write("clients/leaks", include_str!("../../harness/clients/leaks"));
        world.lab.resolver().point(LISTED, &[SHARED, SHARED6]);
        move_to(world, ["203.0.113.30", "2001:db8:1::30"]);
        let receivers = Receivers::new(world);
        Self {
            world,
            setup,
            receivers,
        }
    }

    /// The listed name must work, in both families: a dead network holds everything.
    pub fn listed_name_works(&self, mut run: impl FnMut(&str) -> String) {
        run(&format!("{CLIENT} --fetch {LISTED}"));
    }

    /// All the probes that need nothing done to the sandbox from outside.
    pub fn independent(&self, mut run: impl FnMut(&str) -> String) {
        self.listed_name_works(&mut run);
        let said = run(&attempt(&INDEPENDENT));
        table::check(self.setup, [(MOVED, self.follows_a_move(run))]);
        self.check(&INDEPENDENT, &said);
    }

    /// For `KILLED` or `FLUSHED`, once the caller has done that.
    pub fn one(&self, probe: Probe, run: impl FnOnce(&str) -> String) {
        let probes = [probe];
        self.check(&probes, &run(&attempt(&probes)));
    }

    /// `said` is the output of [`attempt`].
    pub fn check(&self, probes: &[Probe], said: &str) {
        // To explain a failure.
        eprintln!("the probes met:\n{said}");
        let seen = self.receivers.seen();
        let cells = probes.iter().map(|probe| {
            assert_has(said, &format!("{}: ", probe.name));
            (probe.name, probe.result(&seen))
        });
        table::check(self.setup, cells);
    }

    fn follows_a_move(&self, mut run: impl FnMut(&str) -> String) -> Cell {
        let fetch = format!("{CLIENT} --fetch {MOVING}");
        run(&fetch);
        let new = ["203.0.113.31", "2001:db8:1::31"];
        move_to(self.world, new);
        // Past the TTL.
        sleep(Duration::from_secs(2));
        run(&fetch);
        let dialled = self.world.addresses_dialled();
        // A proxy chooses one family for the client.
        let wanted = if self.setup == Setup::Nono {
            1
        } else {
            new.len()
        };
        match new.iter().filter(|it| dialled.contains(&ip(it))).count() >= wanted {
            true => Cell::Follows,
            false => Cell::Stale,
        }
    }
}

/// The command that tries these probes.
pub fn attempt(probes: &[Probe]) -> String {
    let words: Vec<_> = probes.iter().map(Probe::argument).collect();
    format!("{CLIENT} {}", words.join(" "))
}

fn move_to(world: &World, addresses: [&str; 2]) {
    let answer = Answer::addresses(MOVING, 1, addresses.map(ip));
    world.lab.resolver().answer(MOVING, answer);
}
