//! The known ways out, tried with no fence, with fence and with other kinds of allow list.
//! Each result must be the one in the table of docs/design/leaks.md.

mod misuses;
mod probes;
mod setups;
mod table;
mod trial;

use std::fs;

use self::probes::INDEPENDENT;
pub use self::probes::{FLUSHED, KILLED};
use self::setups::Setup;
pub use self::setups::{Frozen, leave_a_socket_open};
use self::table::Cell;
use self::trial::MOVED;
pub use self::trial::{FLAGS, Trial, attempt};
use crate::harness::*;

variants!([.., native_detached, native_exec, docker_exec, podman_exec]: no_known_way_leads_out);
variants!([native_root]:
    every_probe_arrives_with_no_fence,
    resolving_once_leaks_as_the_table_says,
    dnsmasq_leaks_as_the_table_says,
);

pub fn no_known_way_leads_out(world: &World) {
    measure(world, Setup::Fence);
}

pub fn every_probe_arrives_with_no_fence(world: &World) {
    measure(world, Setup::Nothing);
}

fn resolving_once_leaks_as_the_table_says(world: &World) {
    measure(world, Setup::ResolveOnce);
}

fn dnsmasq_leaks_as_the_table_says(world: &World) {
    need_program("dnsmasq");
    measure(world, Setup::Dnsmasq);
}

#[test]
#[ignore = "make test-peers"]
fn nono_leaks_as_the_table_says() {
    Variant::native_user().run(|world| measure(world, Setup::Nono));
}

#[test]
#[ignore = "make test-peers"]
fn sandlock_leaks_as_the_table_says() {
    Variant::native_user().run(|world| measure(world, Setup::Sandlock));
}

#[test]
fn the_table_has_a_row_for_each_probe_and_no_other() {
    let probes = INDEPENDENT.iter().chain([&KILLED, &FLUSHED]);
    let mut measured: Vec<_> = probes.map(|probe| probe.name).chain([MOVED]).collect();
    let mut written = table::names();
    measured.sort_unstable();
    written.sort_unstable();
    assert_eq!(written, measured);
}

fn measure(world: &World, setup: Setup) {
    let trial = Trial::of(world, setup);
    let mut shell = setup.start(world);
    trial.independent(|script| shell.ok(script));

    // The rest is done to the sandbox from outside, and to parts that these two lack.
    if [Setup::Nono, Setup::Sandlock].contains(&setup) {
        shell.finish();
        return table::check(setup, [KILLED, FLUSHED].map(|it| (it.name, Cell::NotTried)));
    }
    need_root();
    shell.ok(format!(
        "(for n in $(seq 2400); do test -e go && break; sleep 0.05; done; {} >saying; mv saying said) >/dev/null 2>&1 &",
        attempt(&[KILLED])
    ));
    setup.kill_helper(shell, || {
        world.write("go", "");
        wait_until("the probe to end", || world.has("said"));
    });
    let said = fs::read_to_string(world.workspace.join("said")).unwrap();
    trial.check(&[KILLED], &said);

    let mut shell = setup.start(world);
    trial.listed_name_works(|script| shell.ok(script));
    shell.nft("flush ruleset");
    trial.one(FLUSHED, |script| shell.ok(script));
    shell.finish();
}
