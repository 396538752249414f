//! Telling the protocol, and judging request and response heads.

use fence_core::http::{
    Framing, HeadScanner, Kind, MAX_HEAD, Protocol, Request, Response, Side, Sniffer,
};
use fence_core::verdict::Reason;

/// The head's length, which must be the same whole and byte by byte.
fn scan(bytes: &[u8], side: Side) -> Result<Option<usize>, Reason> {
    let whole = HeadScanner::new(side).scan(bytes);
    let mut scanner = HeadScanner::new(side);
    let trickled = (0..=bytes.len())
        .map(|end| scanner.scan(&bytes[..end]))
        .find(|found| *found != Ok(None));
    assert_eq!(trickled.unwrap_or(Ok(None)), whole);
    whole
}

/// A bar stands for a line ending.
fn head(lines: &str) -> Vec<u8> {
    format!("{lines}||").replace('|', "\r\n").into_bytes()
}

fn request(lines: &str) -> Result<Request, Reason> {
    let bytes = head(lines);
    assert_eq!(scan(&bytes, Side::Client)?, Some(bytes.len()));
    Request::parse(&bytes)
}

fn assert_breaks_protocol(lines: &str) {
    let found = request(lines);
    assert!(
        matches!(found, Err(Reason::Protocol(_))),
        "{lines:?}: {found:?}"
    );
}

#[test]
fn the_protocol_is_told_at_the_first_byte_that_can_tell() {
    let cases: [(&[u8], _); 9] = [
        (b"\x16\x03", Some(Protocol::Tls)),
        (b"GET / HTTP/", Some(Protocol::Http)),
        (b"PRI * HTTP/", Some(Protocol::Http)),
        (b"SSH-2.0-OpenSSH_9.6\r", None),
        (b"SSH-2.0-OpenSSH_9.6 Debian-2\r", None),
        (b"GET key\r", None),
        (b"OPTIONS * R", None),
        (b"\x16\x09", None),
        (b"\0", None),
    ];
    for (bytes, protocol) in cases {
        let mut sniffer = Sniffer::default();
        for end in 0..bytes.len() {
            assert_eq!(sniffer.scan(&bytes[..end]), Ok(None));
        }
        assert_eq!(sniffer.scan(bytes).ok(), protocol.map(Some));
    }
}

#[test]
fn ordinary_requests_are_forwarded_as_they_came() {
    let none = Framing::Length(0);
    for (lines, framing) in [
        ("GET / HTTP/1.1|Host: a.test", none),
        ("GET /x?u=http://b.test HTTP/1.0|hOsT:\tA.Test.:8080 ", none),
        ("GET HTTP://A.test:80?x HTTP/1.1|Host: a.test", none),
        ("OPTIONS * HTTP/1.1|Host: a.test", none),
        (
            "PUT / HTTP/1.1|Host: a.test|Content-Length: 7|Content-Length: 7",
            Framing::Length(7),
        ),
        (
            "PUT / HTTP/1.1|Transfer-Encoding: Chunked|Host: a.test",
            Framing::Chunked,
        ),
    ] {
        let found = request(lines).unwrap();
        assert_eq!((found.name.as_str(), found.framing), ("a.test", framing));
        assert_eq!((found.head, found.kind), (head(lines), Kind::Plain));
    }
}

#[test]
fn a_missing_or_invalid_host_is_reported_as_such() {
    assert_eq!(request("GET http://a.test/ HTTP/1.0"), Err(Reason::NoName));
    let with = |host| request(&format!("GET / HTTP/1.1|Host: {host}"));
    for host in [
        "",
        "203.0.113.7",
        "203.0.113.7:80",
        "[2001:db8::1]",
        "[2001:db8::1]:80",
    ] {
        assert_eq!(with(host), Err(Reason::NoName));
    }
    for host in [
        "a.test b.test",
        "a.test,b.test",
        "a.test:80@b.test",
        "a.test:+80",
        "[a.test]",
    ] {
        assert_eq!(with(host), Err(Reason::bad_name(host.as_bytes())));
    }
}

#[test]
fn a_request_line_cannot_name_another_host() {
    for line in [
        "GET http://b.test/ HTTP/1.1",
        "GET http://a.test:81/ HTTP/1.1",
        "GET http://a.test@b.test/ HTTP/1.1",
        "GET http://a.test#@b.test/ HTTP/1.1",
        "GET http://a.test\\@b.test/ HTTP/1.1",
        "GET @b.test/ HTTP/1.1",
        "CONNECT a.test:80 HTTP/1.1",
        "connect / HTTP/1.1",
        "PRI * HTTP/2.0",
    ] {
        assert_breaks_protocol(&format!("{line}|Host: a.test"));
    }
}

#[test]
fn headers_that_servers_read_differently_are_refused() {
    for headers in [
        "Host: a.test",
        "Host : b.test",
        "X: y\nHost: b.test",
        "X: y\rZ: z",
        "X: y| folded",
        "X: \0",
        "Content-Length: 1|Content-Length: 2",
        "Content-Length: 1, 1",
        "Content-Length: +1",
        "Content-Length:",
        "Content-Length: 9223372036854775808",
        "Content_Length: 1",
        "Content-Length: 1|Transfer-Encoding: chunked",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: identity",
        "Transfer-Encoding: chunked|Transfer-Encoding: chunked",
        "Connection: close, HOST",
        "Connection: content-length",
    ] {
        assert_breaks_protocol(&format!("PUT / HTTP/1.1|Host: a.test|{headers}"));
    }
    assert_breaks_protocol("PUT / HTTP/1.0|Host: a.test|Transfer-Encoding: chunked");
}

#[test]
fn a_head_may_fill_its_limit_and_no_more() {
    let start = "GET / HTTP/1.1|Host: a.test|X: ";
    let fill = MAX_HEAD - head(start).len();
    let padded = |len| request(&format!("{start}{}", "x".repeat(len)));
    assert!(padded(fill).is_ok());
    assert!(matches!(padded(fill + 1), Err(Reason::Limit(_))));
}

#[test]
fn only_an_offer_of_websocket_survives() {
    let websocket = "|Upgrade: websocket|Connection: Upgrade";
    let firefox = "|Connection: keep-alive, Upgrade|Upgrade: WebSocket";
    let h2c = "|Connection: Upgrade, HTTP2-Settings, close|Upgrade: h2c|HTTP2-Settings: AA|X: y";
    for (method, sent, forwarded, kind) in [
        ("GET", firefox, firefox, Kind::WebSocket),
        (
            "GET",
            "|Connection: upgrade|Upgrade: h2c, websocket",
            websocket,
            Kind::WebSocket,
        ),
        ("GET", h2c, "|X: y|Connection: close", Kind::Plain),
        ("GET", "|Upgrade: websocket", "", Kind::Plain),
        ("HEAD", websocket, "", Kind::Head),
    ] {
        let start = format!("{method} / HTTP/1.1|Host: a.test");
        let found = request(&format!("{start}{sent}")).unwrap();
        assert_eq!(
            (found.head, found.kind),
            (head(&format!("{start}{forwarded}")), kind)
        );
    }
}

#[test]
fn a_response_ends_where_its_status_and_request_say() {
    use Response::{Body, Interim, Unasked, UntilClose, WebSocket};
    let empty = Body(Framing::Length(0));
    for (lines, kind, expected) in [
        (
            "200 OK|Content-Length: 5",
            Kind::Plain,
            Body(Framing::Length(5)),
        ),
        ("200 OK|Content-Length: 5", Kind::Head, empty),
        ("204|Content-Length: 5", Kind::Plain, empty),
        ("304 Same|Transfer-Encoding: chunked", Kind::Plain, empty),
        (
            "200 OK|Content-Length: 5|Transfer-Encoding: gzip, chunked",
            Kind::Plain,
            Body(Framing::Chunked),
        ),
        ("200 OK|Transfer-Encoding: gzip", Kind::Plain, UntilClose),
        ("200 OK\nX : y\n folded", Kind::Plain, UntilClose),
        ("103 Hints", Kind::Head, Interim),
        ("101 Go|Upgrade: websocket", Kind::WebSocket, WebSocket),
        ("101 Go|Upgrade: h2c", Kind::WebSocket, Unasked),
        ("101 Go|Upgrade: websocket", Kind::Plain, Unasked),
    ] {
        let bytes = head(&format!("HTTP/1.1 {lines}"));
        assert_eq!(scan(&bytes, Side::Server), Ok(Some(bytes.len())));
        assert_eq!(Response::parse(&bytes, kind), Ok(expected), "{lines}");
    }
    assert!(Response::parse(&head("HTTP/1.1 200 OK|Content-Length: x"), Kind::Plain).is_err());
}
