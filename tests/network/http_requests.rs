//! Plain HTTP, judged request by request.

use crate::harness::talk::Step::{Await, HalfClose, Send};
use crate::harness::*;

variants!(
    every_request_on_a_connection_is_judged,
    ambiguous_requests_are_refused,
    uploads_and_websockets_work,
);

const LISTED: &[u8] = b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n";
const UNLISTED: &[u8] = b"GET /secret HTTP/1.1\r\nHost: b.test\r\n\r\n";
const GREETING: &[u8] = b"hello from a.test\n";

fn upgrade(path: &str, protocol: &str) -> Vec<u8> {
    let key = "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13";
    format!("GET {path} HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n{key}\r\n\r\n").into()
}

#[track_caller]
fn assert_no_secret_arrived(world: &World) {
    for visit in world.http.visits() {
        assert_lacks(&String::from_utf8_lossy(&visit.bytes), "secret");
    }
}

fn every_request_on_a_connection_is_judged(world: &World) {
    let mut shell = world.shell("--allow a.test");
    let reply = shell.talk(
        "a.test",
        80,
        &[Send(LISTED), Await(GREETING), Send(LISTED), HalfClose],
    );
    assert_eq!(
        String::from_utf8_lossy(&reply)
            .matches("hello from a.test")
            .count(),
        2
    );

    // The server declines both upgrades, and answers as usual.
    for first in [LISTED, &upgrade("/", "websocket"), &upgrade("/", "h2c")] {
        let reply = shell.talk(
            "a.test",
            80,
            &[Send(first), Await(GREETING), Send(UNLISTED)],
        );
        assert!(
            holds(&reply, GREETING) && holds(&reply, "HTTP/1.1 403"),
            "{}",
            reply.escape_ascii()
        );
        shell.talk("a.test", 80, &[Send(&[first, UNLISTED].concat())]);
    }
    let run = shell.finish();
    assert_no_secret_arrived(world);
    assert_eq!(world.hosts_served(), ["a.test"]);
    assert!(
        world
            .http
            .requests()
            .iter()
            .all(|request| request.header("upgrade") != Some("h2c"))
    );
    run.assert_logged("verdict=deny name=b.test reason=unlisted");
}

fn ambiguous_requests_are_refused(world: &World) {
    let heads = [
        "GET http://b.test/secret HTTP/1.1\r\nHost: a.test",
        "GET http://a.test/secret HTTP/1.1\r\nHost: b.test",
        "GET /secret HTTP/1.1\r\nHost: a.test\r\nHost: b.test",
        "GET /secret HTTP/1.0",
        "CONNECT secret.b.test:443 HTTP/1.1\r\nHost: a.test",
        "CONNECT secret.a.test:443 HTTP/1.1\r\nHost: secret.a.test:443",
        "POST /secret HTTP/1.1\r\nHost: a.test\r\nContent-Length: 5\r\nTransfer-Encoding: chunked",
        "POST /secret HTTP/1.1\r\nHost: a.test\r\nContent-Length: 5\r\nContent-Length: 6",
    ];
    let mut shell = world.shell("--allow a.test");
    for head in heads {
        let reply = shell.talk("a.test", 80, &[Send(format!("{head}\r\n\r\n").as_bytes())]);
        assert!(
            reply.starts_with(b"HTTP/1.1 403"),
            "{head}: {}",
            reply.escape_ascii()
        );
    }
    shell.fetches("--request-target http://a.test/agreed http://a.test");
    assert_eq!(shell.finish().count("verdict=deny"), heads.len() as u64);
    assert_no_secret_arrived(world);
    assert_eq!(world.http.requests().len(), 1);
}

fn uploads_and_websockets_work(world: &World) {
    let data = noise(3_000_000);
    world.write("data", &data);
    let mut shell = world.shell("--allow a.test");
    shell.ok("fetch --upload-file - http://a.test/chunked <data | cmp - data");
    // If the interim response were held back, curl would time out before it sent the body.
    let expect = "--header 'Expect: 100-continue' --expect100-timeout 100";
    shell.ok(format!(
        "fetch {expect} --data-binary @data http://a.test/expect | cmp - data"
    ));

    // After the 101 anything goes, even what looks like a request.
    let frames = [&noise(1000)[..], UNLISTED].concat();
    let steps = [
        Send(&upgrade("/socket", "websocket")),
        Await(b"\r\n\r\n"),
        Send(&frames),
        Await(&frames),
        HalfClose,
    ];
    let reply = shell.talk("a.test", 80, &steps);
    assert!(
        reply.starts_with(b"HTTP/1.1 101") && reply.ends_with(&frames),
        "{}",
        reply.escape_ascii()
    );
    shell.finish().assert_no_refusals();

    let requests = world.http.requests();
    assert_eq!(requests[0].header("transfer-encoding"), Some("chunked"));
    assert!(requests[0].body == data && requests[1].body == data);
}
