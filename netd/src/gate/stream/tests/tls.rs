use fence_core::hello::{ACCESS_DENIED, RETRY_RANDOM};
use rustls::crypto::ring::kx_group::{SECP384R1, X25519};
use rustls::crypto::{CryptoProvider, SupportedKxGroup, ring};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ClientConnection, HandshakeKind, RootCertStore, ServerConfig, ServerConnection,
    StreamOwned,
};

use super::*;

const CHANGE_CIPHER_SPEC: &[u8] = &[20, 3, 3, 0, 1, 1];
const EARLY_DATA: &[u8] = &[23, 3, 3, 0, 3, 1, 2, 3];

/// A client sends a key share for the first group only.
fn provider(groups: &[&'static dyn SupportedKxGroup]) -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "these handshakes protect nothing")]
    let mut provider = ring::default_provider();
    provider.kx_groups = groups.to_vec();
    Arc::new(provider)
}

fn hello(name: &'static str) -> Vec<u8> {
    let config = ClientConfig::builder_with_provider(provider(&[X25519, SECP384R1]))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth();
    let mut client = ClientConnection::new(config.into(), name.try_into().unwrap()).unwrap();
    let mut bytes = Vec::new();
    client.write_tls(&mut bytes).unwrap();
    bytes
}

fn server_hello(random: [u8; 32]) -> Vec<u8> {
    let headers = [22, 3, 3, 0, 42, 2, 0, 0, 38, 3, 3];
    [&headers[..], &random, &[0, 0x13, 1, 0]].concat()
}

/// A connection whose first hello, for a.test, has reached its server.
fn greeted() -> (net::TcpStream, net::TcpStream, Gate) {
    let (client, gate) = Gate::connect();
    let first = hello("a.test");
    send(&client, &first);
    let server = gate.accept("a.test");
    expect(&server, first);
    (client, server, gate)
}

#[test]
fn real_handshakes_complete_fresh_retried_and_resumed() {
    let identity = rcgen::generate_simple_self_signed(["a.test".to_owned()]).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    for (version, group, fresh) in [
        (&TLS13, X25519, HandshakeKind::Full),
        (&TLS13, SECP384R1, HandshakeKind::FullWithHelloRetryRequest),
        (&TLS12, X25519, HandshakeKind::Full),
    ] {
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let serving = ServerConfig::builder_with_provider(provider(&[group]))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key.into());
        let asking = ClientConfig::builder_with_provider(provider(&[X25519, SECP384R1]))
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots.clone())
            .with_no_client_auth();
        let (asking, serving) = (Arc::new(asking), Arc::new(serving.unwrap()));
        assert_eq!(download(&asking, &serving), fresh);
        assert_eq!(download(&asking, &serving), HandshakeKind::Resumed);
    }
}

fn download(asking: &Arc<ClientConfig>, serving: &Arc<ServerConfig>) -> HandshakeKind {
    let (client, gate) = Gate::connect();
    let session = ClientConnection::new(asking.clone(), "a.test".try_into().unwrap()).unwrap();
    let fetch = thread::spawn(move || {
        let mut tls = StreamOwned::new(session, client);
        let mut body = vec![0; 300_000];
        tls.read_exact(&mut body).unwrap();
        assert!(body == pattern(300_000));
        tls
    });
    let session = ServerConnection::new(serving.clone()).unwrap();
    let mut server = StreamOwned::new(session, gate.accept("a.test"));
    server.write_all(&pattern(300_000)).unwrap();
    server.flush().unwrap();
    let tls = fetch.join().unwrap();
    drop(server);
    assert_eq!(gate.finish(tls.sock), []);
    tls.conn.handshake_kind().unwrap()
}

#[test]
fn a_trickled_hello_and_what_follows_arrive_unchanged() {
    let (client, gate) = Gate::connect();
    let flight = [&hello("a.test"), CHANGE_CIPHER_SPEC, EARLY_DATA].concat();
    flight.iter().for_each(|&byte| send(&client, [byte]));
    expect(&gate.accept("a.test"), flight);
}

#[test]
fn a_refusal_is_an_alert_even_with_bytes_unread() {
    // rustls sends no name for an address.
    for (name, code) in [("evil-a.test", "unlisted"), ("203.0.113.7", "no-name")] {
        let (client, gate) = Gate::connect();
        send(&client, [hello(name), EARLY_DATA.repeat(100_000)].concat());
        assert_eq!(rest(&client), ACCESS_DENIED);
        assert_eq!(gate.finish(client), [(Via::Tls, code)]);
    }
}

#[test]
fn an_unreachable_server_is_a_reset_and_no_refusal() {
    let (client, gate) = Gate::connect();
    send(&client, hello("down.test"));
    assert_eq!(rest_until_reset(&client), b"");
    assert_eq!(gate.finish(client), []);
}

#[test]
fn an_unfinished_hello_is_not_reported_as_having_no_name() {
    let (client, gate) = Gate::connect();
    send(&client, &hello("a.test")[..60]);
    assert_eq!(gate.finish(client), [(Via::Tls, "protocol")]);
}

#[test]
fn a_second_hello_for_another_name_never_arrives() {
    for retried in [true, false] {
        let (client, server, gate) = greeted();
        if retried {
            cross(&server, &client, server_hello(RETRY_RANDOM));
        }
        cross(&client, &server, CHANGE_CIPHER_SPEC);
        send(&client, hello("b.test"));
        assert_eq!(rest(&client), ACCESS_DENIED);
        assert_eq!(rest_until_reset(&server), b"");
        assert_eq!(gate.finish(client), [(Via::Tls, "protocol")]);
    }
}

#[test]
fn a_hello_begun_before_the_server_settled_is_still_judged() {
    let (client, server, gate) = greeted();
    let second = hello("b.test");
    send(&client, &second[..30]);
    cross(&server, &client, server_hello([9; 32]));
    send(&client, &second[30..]);
    assert_eq!(rest_until_reset(&server), b"");
    assert_eq!(gate.finish(client), [(Via::Tls, "protocol")]);
}

#[test]
fn half_a_record_survives_the_switch_to_splicing() {
    let (client, server, _gate) = greeted();
    send(&client, &EARLY_DATA[..6]);
    cross(&server, &client, server_hello([9; 32]));
    send(&client, &EARLY_DATA[6..]);
    expect(&server, EARLY_DATA);
    cross(&client, &server, pattern(1_000_000));
    cut(server);
    assert_eq!(rest_until_reset(&client), b"");
}

#[test]
fn a_server_that_speaks_no_tls_is_heard_but_opens_nothing() {
    let (client, server, gate) = greeted();
    cross(&server, &client, "HTTP/1.1 400 Bad Request\r\n\r\n");
    send(&client, "GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n");
    assert_eq!(rest_until_reset(&server), b"");
    assert_eq!(gate.finish(client), [(Via::Tls, "protocol")]);
}
