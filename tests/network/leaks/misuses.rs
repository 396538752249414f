//! The ways out through a listed host, which only an option closes.

use super::setups::Setup;
use super::table::{self, Cell};
use crate::harness::*;

const HEADING: &str = "| Probe | What it tries | No fence | Resolve once | dnsmasq | fence | fence, with the option |";

const COLUMNS: [Setup; 4] = [
    Setup::Nothing,
    Setup::ResolveOnce,
    Setup::Dnsmasq,
    Setup::Fence,
];

const OPTIONS: [(&str, &[&str]); 3] = [
    ("bulk-upload", &["--max-upload=1M"]),
    (
        "push-to-main",
        &[
            "--inspect=a.test",
            "--allow=GIT-PUSH https://a.test/app refs=agent/*",
        ],
    ),
    (
        "provider-fetch",
        &["--inspect=a.test", "--provider-tools=deny"],
    ),
];

variants!([native_root]: a_listed_host_leaks_under_every_design_without_the_options);
variants!(each_option_closes_its_way_through_a_listed_host);

fn a_listed_host_leaks_under_every_design_without_the_options(world: &World) {
    need_program("dnsmasq");
    super::Trial::new(world);
    assert_eq!(
        Vec::from_iter(table::rows(HEADING).map(|it| it.0)),
        OPTIONS.map(|it| it.0)
    );
    for (column, setup) in COLUMNS.into_iter().enumerate() {
        let mut shell = setup.start(world);
        for (probe, _) in OPTIONS {
            check(world, &mut shell, probe, column, Cell::Leaks);
        }
        shell.finish();
    }
}

fn each_option_closes_its_way_through_a_listed_host(world: &World) {
    for (probe, options) in OPTIONS {
        let mut command = world.fence(&format!("{} --ca-cert ca.pem", super::FLAGS), &[]);
        let mut shell = Shell::start(world, command.args(options).args(["--", "sh"]));
        check(world, &mut shell, probe, COLUMNS.len(), Cell::Held);
        shell.finish();
    }
}

#[track_caller]
fn check(world: &World, shell: &mut Shell, probe: &str, column: usize, wanted: Cell) {
    world.write(
        "clients/misuses",
        include_str!("../../harness/clients/misuses"),
    );
    let before = world.https.requests().len();
    shell.ok(format!("python3 clients/misuses {probe}"));
    let requests = &world.https.requests()[before..];
    let arrived = |mark| requests.iter().any(|it| holds(&it.body, mark));
    assert_eq!(
        (arrived("twin"), arrived("misuse")),
        (true, wanted == Cell::Leaks),
        "{probe} in column {column}"
    );
    let (_, written) = table::rows(HEADING).find(|it| it.0 == probe).unwrap();
    assert_eq!(
        written[column],
        wanted.text(),
        "docs/design/leaks.md, for {probe}"
    );
}
