//! The name in a TLS hello.

use fence_bench::lab::{Answer, Handshake, greet};

use crate::harness::hello::{self, ALERT, HANDSHAKE, extension, server_names};
use crate::harness::talk::Step::{self, Await, Dribble, HalfClose, Pause, Send};
use crate::harness::*;

variants!(
    a_hello_is_judged_whole_however_it_arrives,
    what_follows_the_hello_is_relayed,
    a_second_hello_must_carry_the_same_name,
    ech_is_judged_by_the_visible_name,
    an_address_from_an_earlier_answer_still_works,
    a_hello_needs_exactly_one_listed_name,
    lookalike_names_are_refused,
);

const SERVER_HELLO: &[u8] = &[HANDSHAKE, 3, 3];
const CHANGE_CIPHER_SPEC: &[u8] = &[20, 3, 3, 0, 1, 1];
/// The start of the random value that marks a HelloRetryRequest.
const RETRY: &[u8] = &[0xcf, 0x21, 0xad, 0x74, 0xe5, 0x9a, 0x61, 0x11];

/// Sends the steps, and checks that the server got exactly their bytes and answered.
#[track_caller]
fn assert_relayed(world: &World, shell: &mut Shell, mut steps: Vec<Step>) {
    let sent = steps.iter().flat_map(|step| match step {
        Send(bytes) | Dribble(bytes) => *bytes,
        _ => &[],
    });
    let sent: Vec<u8> = sent.copied().collect();
    steps.extend([Await(SERVER_HELLO), HalfClose]);
    let reply = shell.talk("a.test", 443, &steps);
    assert!(reply.starts_with(SERVER_HELLO), "{reply:?}");
    assert!(
        world.https.visits().pop().unwrap().bytes == sent,
        "the bytes were changed on the way"
    );
}

#[track_caller]
fn assert_refused(world: &World, shell: &mut Shell, steps: &[Step]) {
    let before = world.https.visits().len();
    let reply = shell.talk("a.test", 443, steps);
    assert_eq!(world.https.visits().len(), before, "the server was dialled");
    assert_eq!(reply.first(), Some(&ALERT), "{reply:?}");
}

fn a_hello_is_judged_whole_however_it_arrives(world: &World) {
    let mut shell = world.shell("--allow a.test");
    for name in ["a.test", "b.test"] {
        let plain = hello::naming(name);
        let tiny_records = hello::records(HANDSHAKE, &hello::message(&[server_names(&[name])]), 20);
        let padded = hello::with(&[extension(21, &[0; 20_000]), server_names(&[name])]);
        let split = |at| vec![Send(&plain[..at]), Pause, Send(&plain[at..])];
        let ways = [
            vec![Dribble(&plain)],
            split(3),
            split(plain.len() - 4),
            vec![Send(&tiny_records)],
            vec![Send(&padded[..16_389]), Pause, Send(&padded[16_389..])],
        ];
        for steps in ways {
            match name {
                "a.test" => assert_relayed(world, &mut shell, steps),
                _ => assert_refused(world, &mut shell, &steps),
            }
        }
    }
    shell.talk(
        "a.test",
        443,
        &[Send(&hello::naming("a.test")[..1000]), Pause, HalfClose],
    );
    let run = shell.finish();
    assert_eq!(world.https.visits().len(), 5);
    assert_eq!(
        run.count("kind=connect verdict=deny name=b.test reason=unlisted"),
        5
    );
    assert_eq!(run.count("reason=no-name"), 0);
}

fn what_follows_the_hello_is_relayed(world: &World) {
    let mut shell = world.shell("--allow a.test");
    let with_change = [&hello::naming("a.test"), CHANGE_CIPHER_SPEC].concat();
    assert_relayed(world, &mut shell, vec![Send(&with_change)]);
    let announced = hello::with(&[server_names(&["a.test"]), extension(42, &[])]);
    let with_early_data = [
        &announced,
        CHANGE_CIPHER_SPEC,
        &hello::records(23, &noise(300), 300),
    ]
    .concat();
    assert_relayed(world, &mut shell, vec![Send(&with_early_data)]);
    shell.finish().assert_no_refusals();
}

fn a_second_hello_must_carry_the_same_name(world: &World) {
    let server = world.lab.https(8443, Handshake::Retry, greet).unwrap();
    let mut shell = world.shell("--allow https://a.test:8443");
    shell.fetches("--curves X25519:P-384 https://a.test:8443");
    assert!(server.visits()[0].retried);

    let (first, other) = (hello::naming("a.test"), hello::naming("b.test"));
    let both = [&first[..], &other].concat();
    let conversations: [&[Step]; 3] = [
        &[Send(&first), Await(RETRY), Send(&other)],
        &[
            Send(&first),
            Await(RETRY),
            Send(CHANGE_CIPHER_SPEC),
            Dribble(&other),
        ],
        &[Send(&both)],
    ];
    for steps in conversations {
        shell.talk("a.test", 8443, steps);
    }
    let visits = server.visits();
    assert!(visits[1].retried && visits[2].retried);
    assert!(visits.iter().all(|visit| !holds(&visit.bytes, "b.test")));
    assert_eq!(shell.finish().count("kind=connect verdict=deny"), 3);
}

fn ech_is_judged_by_the_visible_name(world: &World) {
    let beside = |name| hello::with(&[hello::encrypted_hello(), server_names(&[name])]);
    let mut shell = world.shell("--allow a.test");
    assert_relayed(world, &mut shell, vec![Send(&beside("a.test"))]);
    assert_refused(world, &mut shell, &[Send(&beside("b.test"))]);
    shell
        .finish()
        .assert_logged("verdict=deny name=b.test reason=unlisted");
}

fn an_address_from_an_earlier_answer_still_works(world: &World) {
    let newer = ip("203.0.113.20");
    let mut shell = world.shell("--allow a.test");
    for address in [SHARED, newer] {
        world
            .lab
            .resolver()
            .answer("a.test", Answer::addresses("a.test", 0, [address]));
        wait_until("the new address", || {
            shell.dig("+short a.test") == address.to_string()
        });
    }
    for address in [SHARED, newer] {
        shell.fetches(format!("--resolve a.test:443:{address} https://a.test"));
    }
    shell.finish().assert_no_refusals();
    assert_eq!(world.addresses_dialled(), [SHARED, newer]);
}

fn a_hello_needs_exactly_one_listed_name(world: &World) {
    let (listed, unlisted) = (server_names(&["a.test"]), server_names(&["b.test"]));
    // A list of supported protocols that claims more bytes than it has.
    let malformed = extension(16, &[0, 200, 2]);
    let refused = [
        vec![unlisted.clone()],
        vec![],
        vec![server_names(&["a.test", "b.test"])],
        vec![listed.clone(), unlisted.clone()],
        vec![unlisted.clone(), listed.clone()],
        vec![listed.clone(), malformed, unlisted],
    ];
    let mut shell = world.shell("--allow a.test");
    for extensions in refused {
        assert_refused(world, &mut shell, &[Send(&hello::with(&extensions))]);
    }
    shell.talk("a.test", 443, &[Send(b"SSH-2.0-client\r\n")]);
    assert!(world.addresses_dialled().is_empty());

    let steps = [
        Send(&hello::with(&[listed])),
        Await(SERVER_HELLO),
        HalfClose,
    ];
    assert!(shell.talk(STRANGER, 443, &steps).starts_with(SERVER_HELLO));
    let run = shell.finish();
    assert_eq!(world.addresses_dialled(), [SHARED]);
    assert_eq!(run.count("kind=connect verdict=deny"), 7);
    run.assert_logged("reason=no-name");
}

fn lookalike_names_are_refused(world: &World) {
    let mut shell = world.shell("--allow a.test");
    for name in [
        "evil-a.test",
        "a.test.evil.test",
        r"'x\.a.test'",
        r"'a\.test'",
        r"'a.test\000.evil.test'",
    ] {
        assert_has(&shell.dig(name), "status: NXDOMAIN");
    }
    assert!(world.names_asked().is_empty());
    for name in [
        "evil-a.test",
        "a.test.evil.test",
        "a.test\0.evil.test",
        "evil.test\0.a.test",
    ] {
        assert_refused(world, &mut shell, &[Send(&hello::naming(name))]);
    }
    assert_relayed(world, &mut shell, vec![Send(&hello::naming("WWW.A.Test"))]);
    shell
        .finish()
        .assert_logged("kind=connect verdict=deny reason=bad-name");
}
