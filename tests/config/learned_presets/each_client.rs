//! What has to hold for pip, cargo, npm and apt alike.

use super::LEARNING;
use super::clients::{Client, SECRET, User, rules_in};
use super::registry::{FILES, INDEX, LOCKED, OTHER};
use crate::harness::{assert_has, assert_lacks};

macro_rules! each_client {
    ($($test:ident),+) => {$(
        mod $test {
            each_client!(@one $test: pip Pip, cargo Cargo, npm Npm, apt Apt);
        }
    )+};
    (@one $test:ident: $($name:ident $client:ident),+) => {$(
        #[test]
        fn $name() {
            crate::harness::Variant::native_user()
                .run(|world| super::$test(&super::User::new(world, super::Client::$client)));
        }
    )+};
}

each_client!(
    the_first_run_probes_and_pins_and_later_ones_probe_nothing,
    a_mirror_that_needs_a_login_is_pinned_and_its_password_stays_outside,
    a_trace_gives_rules_that_suffice_and_are_each_needed
);

fn the_first_run_probes_and_pins_and_later_ones_probe_nothing(user: &User) {
    user.configure(INDEX, false);
    let run = format!("run --preset {}", user.client.preset());
    let first = user.fetch(&run).exits(0);
    first.assert_no_refusals();
    assert_has(&first.stderr, LEARNING);
    assert_has(&first.stderr, &format!("is {FILES}, {INDEX}\n"));
    assert_eq!(user.pinned(), [FILES, INDEX]);
    assert_has(&user.registry.take_requests(), user.client.probed());

    let script = format!("{} && ! curl -sk {OTHER}/", user.client.script());
    let second = user.sh(&run, &script).exits(0);
    second.assert_logged("verdict=deny name=other.test");
    assert_lacks(&second.stderr, LEARNING);
    let requests = user.registry.take_requests();
    assert_has(&requests, "/files/wanted");
    assert_lacks(&requests, "other.test");
    assert_lacks(&requests, user.client.probed());
}

fn a_mirror_that_needs_a_login_is_pinned_and_its_password_stays_outside(user: &User) {
    user.configure(LOCKED, true);
    let run = format!("run --preset {}", user.client.preset());
    let look = "env; find /.fence-presets /.cargo -type f -exec cat {} +";
    let outcome = user
        .sh(&run, &format!("{look}; ! ({})", user.client.script()))
        .exits(0);
    assert_has(&outcome.stderr, "for want of a password");
    assert_eq!(user.pinned(), [LOCKED]);
    // The client was told of the mirror, and got as far as its door.
    outcome.assert_no_refusals();
    assert_has(&outcome.text(), LOCKED);
    outcome.assert_logged("kind=connect verdict=allow name=locked.test");
    assert_lacks(&(outcome.text() + &outcome.stderr), SECRET);
    let requests = user.registry.take_requests().to_lowercase();
    assert_has(&requests, "host: locked.test");
    assert_lacks(&requests, "authorization:");
    let kept = format!("grep -rl {SECRET} ~/.config/fence \"$XDG_STATE_HOME\"");
    user.world.on_host(&kept).exits(1);

    // With credentials that the user chooses to give it, the run gets in.
    let given = format!("curl -fsk -u me:{SECRET} {LOCKED}/cargo/config.json");
    let second = user.sh(&run, &given).exits(0);
    assert_lacks(&second.stderr, LEARNING);
}

fn a_trace_gives_rules_that_suffice_and_are_each_needed(user: &User) {
    let config = user.configure(INDEX, false);
    let mut flags = format!("--mount {}:ro", user.world.outside("etc").display());
    flags += &match user.client {
        Client::Apt => " --env APT_CONFIG".to_owned(),
        _ => format!(" --mount {}:ro", config.display()),
    };
    user.fetch(&format!("trace -o found {flags}")).exits(0);
    let rules = rules_in(&user.world.workspace.join("found"));
    assert_eq!(rules, [FILES, INDEX]);
    let contained = user.fetch(&format!("run --fail-on-deny --allow-file found {flags}"));
    contained.exits(0).assert_no_refusals();

    for rule in &rules {
        let others: Vec<_> = rules.iter().filter(|it| *it != rule).cloned().collect();
        user.world.write("fewer", others.join("\n"));
        user.registry.take_requests();
        let outcome = user.fetch(&format!("run --allow-file fewer {flags}"));
        assert!(!outcome.status.success(), "{}", outcome.stderr);
        let host = rule
            .trim_start_matches("https://")
            .trim_end_matches(":8443");
        outcome.assert_logged(&format!("verdict=deny name={host}"));
        assert_lacks(&user.registry.take_requests(), host);
    }
}
