//! Following bodies to their end.

use fence_core::http::{Body, Framing, MAX_CHUNK_LINE, MAX_HEAD, Side};
use fence_core::verdict::Reason;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Where a chunked body ends, when it arrives `step` bytes at a time.
fn end_by(step: usize, bytes: &[u8], side: Side) -> Result<Option<usize>, Reason> {
    let mut body = Body::new(Framing::Chunked, side);
    let (mut cleared, mut arrived) = (0, 0);
    while arrived < bytes.len() {
        arrived = bytes.len().min(arrived + step);
        cleared += body.scan(&bytes[cleared..arrived])?;
    }
    Ok(body.is_done().then_some(cleared))
}

fn end(text: &str, side: Side) -> Result<Option<usize>, Reason> {
    let whole = end_by(text.len(), text.as_bytes(), side);
    assert_eq!(end_by(1, text.as_bytes(), side), whole);
    whole
}

#[test]
fn extensions_and_trailers_belong_to_the_body() {
    let body = "0A ; a=\"b\\\";\";c\r\n0\r\n\r\n\n\r567\r\n0;z\r\nSum: 1\r\n\r\n";
    assert_eq!(
        end(&format!("{body}GET"), Side::Client),
        Ok(Some(body.len()))
    );
}

#[test]
fn chunks_that_servers_read_differently_are_refused() {
    for text in [
        "\r\n",
        "+1\r\n",
        "0x1\r\n",
        " 1\r\n",
        "1 \r\n",
        "1\nx",
        "1;a\rb\r\n",
        "1;a=\"b\r\n",
        "10000000000000001\r\n",
        "1\r\nxy",
        "1\r\nx\n",
        "0\r\n\n",
        "0\r\nHost: b.test\r\n",
        "0\r\ncontent-length: 1\r\n",
        "0\r\nX: y\r\n folded\r\n",
        "0\r\nGET / HTTP/1.1\r\n",
    ] {
        assert!(
            matches!(end(text, Side::Client), Err(Reason::Protocol(_))),
            "{text:?}"
        );
    }
}

#[test]
fn a_servers_sloppy_chunks_are_followed() {
    let body = "1  \r\nx\n0\nHost: a.test\n\n";
    assert_eq!(end(body, Side::Server), Ok(Some(body.len())));
}

#[test]
fn lines_and_trailers_are_bounded() {
    let line = format!("1;{}", "x".repeat(MAX_CHUNK_LINE));
    let trailers = format!("0\r\n{}", "X: y\r\n".repeat(MAX_HEAD / 5));
    for text in [line, trailers] {
        assert!(matches!(end(&text, Side::Client), Err(Reason::Limit(_))));
    }
}

#[test]
fn data_may_go_by_unscanned() {
    let mut body = Body::new(Framing::Length(10), Side::Client);
    assert_eq!(body.scan(b"abc"), Ok(3));
    body.skip(5);
    assert_eq!(body.data_ahead(), 2);
    assert_eq!(body.scan(b"ijGET"), Ok(2));
    assert!(body.is_done());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_chunks_end_where_they_were_made_to(
        chunks in prop::collection::vec("[0a\r\n]{1,40}", 0..6),
        step in 1..50usize,
    ) {
        let encode = |chunk: &String| format!("{:x}\r\n{chunk}\r\n", chunk.len());
        let body = chunks.iter().map(encode).collect::<String>() + "0\r\n\r\n";
        let stream = format!("{body}{body}");
        prop_assert_eq!(end_by(step, stream.as_bytes(), Side::Client), Ok(Some(body.len())));
    }
}
