//! The TLS scanners, on hellos made by rustls and by hand.

use std::sync::Arc;

use fence_core::hello::{
    ClientRecords, ClientStep, MAX_HELLO, RETRY_RANDOM, ServerRecords, ServerStep,
};
use fence_core::name::Name;
use fence_core::verdict::Reason;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const CHANGE_CIPHER_SPEC: &[u8] = &[20, 3, 3, 0, 1, 1];
const EARLY_DATA: &[u8] = &[23, 3, 3, 0, 3, 1, 2, 3];
const FULL_RECORD: usize = 1 << 14;

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

fn extension(kind: u16, data: &[u8]) -> Vec<u8> {
    [kind.to_be_bytes().to_vec(), sized(data)].concat()
}

fn sni(names: &[&str]) -> Vec<u8> {
    let entry = |name: &&str| [vec![0], sized(name.as_bytes())].concat();
    extension(0, &sized(&names.iter().flat_map(entry).collect::<Vec<_>>()))
}

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind], &(body.len() as u32).to_be_bytes()[1..], body].concat()
}

fn body(extensions: &[Vec<u8>]) -> Vec<u8> {
    let choices = [0, 0, 2, 0x13, 1, 1, 0];
    [
        &[3, 3][..],
        &[7; 32],
        &choices,
        &sized(&extensions.concat()),
    ]
    .concat()
}

fn records(message: &[u8], size: usize) -> Vec<u8> {
    let record = |part| [vec![22, 3, 1], sized(part)].concat();
    message.chunks(size).flat_map(record).collect()
}

fn hello(extensions: &[Vec<u8>]) -> Vec<u8> {
    records(&message(1, &body(extensions)), FULL_RECORD)
}

fn named(name: &str, bytes: &[u8]) -> Result<ClientStep, Reason> {
    let (name, len) = (Name::parse(name).unwrap(), bytes.len());
    Ok(ClientStep::Hello { name, len })
}

/// The first decision, which must be the same whole and byte by byte.
fn verdict(bytes: &[u8]) -> Result<ClientStep, Reason> {
    let whole = ClientRecords::default().scan(bytes);
    let mut records = ClientRecords::default();
    let trickled = (0..=bytes.len())
        .map(|end| records.scan(&bytes[..end]))
        .find(|step| *step != Ok(ClientStep::More));
    assert_eq!(trickled.unwrap_or(Ok(ClientStep::More)), whole);
    whole
}

fn greeted() -> ClientRecords {
    let (mut records, first) = (ClientRecords::default(), hello(&[sni(&["a.test"])]));
    assert_eq!(records.scan(&first), named("a.test", &first));
    records
}

#[test]
fn a_real_hello_has_one_verdict_at_every_split() {
    #[allow(deprecated, reason = "this handshake protects nothing")]
    let provider = rustls::crypto::ring::default_provider();
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    let name = "a.test".try_into().unwrap();
    let mut bytes = Vec::new();
    let mut client = rustls::ClientConnection::new(Arc::new(config), name).unwrap();
    client.write_tls(&mut bytes).unwrap();
    for split in 0..bytes.len() {
        let mut records = ClientRecords::default();
        assert_eq!(records.scan(&bytes[..split]), Ok(ClientStep::More));
        assert_eq!(records.scan(&bytes), named("a.test", &bytes));
    }
}

#[test]
fn records_of_any_size_are_reassembled() {
    for (padding, size) in [(1200, 1), (1200, 20), (21_000, FULL_RECORD), (21_000, 20)] {
        let extensions = [extension(21, &vec![0; padding]), sni(&["A.test."])];
        let bytes = records(&message(1, &body(&extensions)), size);
        assert_eq!(verdict(&bytes), named("a.test", &bytes));
    }
}

#[test]
fn the_limit_counts_bytes_on_the_wire() {
    let padded = |len| hello(&[sni(&["a.test"]), extension(21, &vec![0; len])]);
    let room = 60_000 + MAX_HELLO - padded(60_000).len();
    assert_eq!(verdict(&padded(room)), named("a.test", &padded(room)));
    assert!(matches!(verdict(&padded(room + 1)), Err(Reason::Limit(_))));
    let declared = records(&[1, 0xff, 0xff, 0xff], 4);
    assert!(matches!(verdict(&declared), Err(Reason::Limit(_))));
}

#[test]
fn ech_and_grease_are_passed_over() {
    let ech = extension(0xfe0d, &sni(&["b.test"]));
    let bytes = hello(&[extension(0x0a0a, b""), ech, sni(&["a.test"])]);
    assert_eq!(verdict(&bytes), named("a.test", &bytes));
}

#[test]
fn a_missing_or_invalid_name_is_reported_as_such() {
    assert_eq!(verdict(&hello(&[extension(21, b"")])), Err(Reason::NoName));
    for name in ["a.test\0.b.test", "a..test", "", "203.0.113.7"] {
        let expected = Err(Reason::bad_name(name.as_bytes()));
        assert_eq!(verdict(&hello(&[sni(&[name])])), expected);
    }
}

#[test]
fn nothing_can_hide_a_second_name() {
    let (a, b) = (sni(&["a.test"]), sni(&["b.test"]));
    let good = body(std::slice::from_ref(&a));
    let whole = message(1, &good);
    let cases = [
        hello(&[sni(&["a.test", "b.test"])]),
        hello(&[a.clone(), b.clone()]),
        hello(&[a.clone(), extension(10, &[0xff]), b.clone()]),
        hello(&[a.clone(), vec![0, 10, 0xff, 0xff], b.clone()]),
        hello(&[a.clone(), extension(21, b""), extension(21, b"")]),
        hello(&[extension(0, &[&a[4..], &b[4..]].concat())]),
        hello(&[sni(&[])]),
        records(&message(1, &[good.clone(), b].concat()), FULL_RECORD),
        records(&[&whole[..], &whole].concat(), FULL_RECORD),
        records(&message(2, &good), FULL_RECORD),
        [
            &records(&whole[..9], 9),
            EARLY_DATA,
            &records(&whole[9..], 99),
        ]
        .concat(),
        [CHANGE_CIPHER_SPEC, &records(&whole, 99)].concat(),
        vec![22, 3, 1, 0, 0],
        vec![22, 3, 1, 0xff, 0xff],
    ];
    for (index, bytes) in cases.iter().enumerate() {
        let found = verdict(bytes);
        assert!(
            matches!(found, Err(Reason::Protocol(_))),
            "{index}: {found:?}"
        );
    }
}

#[test]
fn records_between_hellos_pass_and_the_next_hello_is_read() {
    let mut records = greeted();
    for record in [CHANGE_CIPHER_SPEC, EARLY_DATA, &[21, 3, 3, 0, 2, 1, 0]] {
        assert_eq!(records.scan(&record[..5]), Ok(ClientStep::More));
        assert_eq!(records.scan(record), Ok(ClientStep::Pass(record.len())));
    }
    let second = hello(&[sni(&["b.test"])]);
    assert_eq!(records.scan(&second), named("b.test", &second));
}

#[test]
fn a_hello_that_straddles_the_servers_answer_is_still_read() {
    let second = records(&message(1, &body(&[sni(&["b.test"])])), 20);
    for split in 0..second.len() {
        let mut records = greeted();
        assert_eq!(records.scan(&second[..split]), Ok(ClientStep::More));
        records.settle();
        assert_eq!(records.scan(&second[..split]), Ok(ClientStep::More));
        assert_eq!(records.scan(&second), named("b.test", &second));
    }
}

#[test]
fn other_records_are_opaque_only_once_the_server_has_settled() {
    let key_exchange = records(&message(16, &[0; 33]), FULL_RECORD);
    assert!(greeted().scan(&key_exchange).is_err());
    for bytes in [&key_exchange, CHANGE_CIPHER_SPEC, &EARLY_DATA[..2]] {
        let mut records = greeted();
        records.settle();
        assert_eq!(records.scan(bytes), Ok(ClientStep::Opaque));
    }
}

#[test]
fn a_bad_handshake_record_after_settling_is_refused_at_every_split() {
    let behind_an_empty_record = [&[22, 3, 3, 0, 0][..], &hello(&[sni(&["b.test"])])].concat();
    let (bad_version, too_long) = ([22, 1, 3, 0, 1, 16], [22, 3, 3, 255, 255, 16]);
    for bytes in [&behind_an_empty_record[..], &bad_version, &too_long] {
        for split in 0..=bytes.len() {
            let mut records = greeted();
            records.settle();
            let step = match records.scan(&bytes[..split]) {
                Ok(ClientStep::More) => records.scan(bytes),
                step => step,
            };
            assert!(step.is_err(), "{step:?} at {split} of {bytes:?}");
        }
    }
}

#[test]
fn a_retry_does_not_settle_however_it_is_cut() {
    let answer = |random: &[u8]| message(2, &[&[3, 3], random, &[2; 50]].concat());
    for size in [1, 5, 37, 38, FULL_RECORD] {
        let mut scanner = ServerRecords::default();
        let mut last_step = |mut bytes: &[u8]| loop {
            match scanner.scan(bytes) {
                ServerStep::Pass(len) => bytes = &bytes[len..],
                step => return step,
            }
        };
        let retry = records(&answer(&RETRY_RANDOM), size);
        assert_eq!(last_step(&retry), ServerStep::More);
        assert_eq!(last_step(CHANGE_CIPHER_SPEC), ServerStep::More);
        let real = records(&answer(&[9; 32]), size);
        assert_eq!(last_step(&real), ServerStep::Settled);
    }
    assert_eq!(ServerRecords::default().scan(b"H"), ServerStep::Foreign);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_hello_yields_only_a_name_that_it_holds(
        size in 1..100usize,
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut whole = message(1, &body(&[extension(21, &[0; 9]), sni(&["a.test"])]));
        for (index, byte) in damage {
            *index.get_mut(&mut whole) = byte;
        }
        if let Ok(ClientStep::Hello { name, .. }) = verdict(&records(&whole, size)) {
            prop_assert!(String::from_utf8_lossy(&whole).to_lowercase().contains(name.as_str()));
        }
    }
}
