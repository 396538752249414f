use super::*;

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const SWITCHED: &str = "HTTP/1.1 101 Go\r\nUpgrade: websocket\r\n\r\n";
const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
const CHUNKED: &str = "Transfer-Encoding: chunked\r\n";

fn request(method: &str, host: &str, headers: &str) -> String {
    format!("{method} / HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n")
}

fn get(host: &str) -> String {
    request("GET", host, "")
}

/// Sends `first` and `behind` in one write; `first` must reach a.test.
fn begin(first: &str, behind: &str) -> (net::TcpStream, net::TcpStream, Gate) {
    let (client, gate) = Gate::connect();
    send(&client, format!("{first}{behind}"));
    let server = gate.accept("a.test");
    expect(&server, first);
    (client, server, gate)
}

/// The body of the response that ends the connection.
#[track_caller]
fn last_response(client: &net::TcpStream, status: &str) -> String {
    let text = String::from_utf8(rest(client)).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    assert!(head.starts_with(&format!("HTTP/1.1 {status} ")), "{text}");
    assert!(head.contains(&format!(
        "Content-Length: {}\r\nConnection: close",
        body.len()
    )));
    body.to_owned()
}

#[test]
fn every_kind_of_response_leaves_the_connection_in_step() {
    let (client, server, gate) = begin(&get("a.test"), "");
    cross(&server, &client, OK);
    for (method, response) in [
        ("HEAD", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"),
        ("GET", "HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n"),
        ("GET", "HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 204 None\r\n\r\n"),
        (
            "GET",
            &format!("HTTP/1.1 200 OK\r\n{CHUNKED}\r\n1;x\r\na\r\n0\r\nSum: 1\r\n\r\n"),
        ),
    ] {
        cross(&client, &server, request(method, "a.test", ""));
        cross(&server, &client, response);
    }
    send(&client, get("evil.test"));
    assert_eq!(
        last_response(&client, "403"),
        "fence: refused evil.test:80: no rule lists it; to allow it: --allow http://evil.test\n"
    );
    assert_eq!(rest(&server), b"");
    assert_eq!(gate.finish(client), [(Via::Http, "unlisted")]);
}

#[test]
fn a_pipelined_refusal_waits_its_turn() {
    let many = get("a.test").repeat(3);
    for (bad, code) in [
        (get("evil.test"), "unlisted"),
        (get("203.0.113.7"), "no-name"),
        (request("GET", "a.test", "Host: evil.test\r\n"), "protocol"),
        (request("PUT", "a.test", CHUNKED) + "x\r\n", "protocol"),
    ] {
        let (client, mut server, gate) = begin(&many, &bad);
        cross(&server, &client, OK.repeat(3));
        last_response(&client, "403");
        assert_eq!(server.read(&mut [0]).unwrap_or(0), 0);
        assert_eq!(gate.finish(client), [(Via::Http, code)]);
    }
}

#[test]
fn a_pipeline_deeper_than_the_queue_is_served() {
    let (client, server, gate) = begin(&get("a.test"), &get("a.test").repeat(199));
    for _ in 0..199 {
        send(&server, OK);
        expect(&server, get("a.test"));
    }
    send(&server, OK);
    expect(&client, OK.repeat(200));
    drop(client);
    gate.task.join().unwrap();
    let (sent, received) = gate.route.traffic.totals();
    assert_eq!(
        (sent, received),
        (200 * get("a.test").len() as u64, 200 * OK.len() as u64)
    );
}

#[test]
fn another_listed_host_gets_its_own_connection() {
    let (client, first, gate) = begin(&get("a.test"), &get("b.test"));
    assert!(gate.dialled.try_recv().is_err());
    cross(&first, &client, OK);
    assert_eq!(rest(&first), b"");
    let second = gate.accept("b.test");
    expect(&second, get("b.test"));
    cross(&second, &client, OK);
    assert_eq!(gate.finish(client), []);
}

#[test]
fn uploads_continue_and_stream_both_ways() {
    let head = request(
        "PUT",
        "a.test",
        &format!("Expect: 100-continue\r\n{CHUNKED}"),
    );
    let (client, server, gate) = begin(&head, "");
    cross(&server, &client, "HTTP/1.1 100 Continue\r\n\r\n");
    cross(&client, &server, "5\r\nab");
    cross(
        &server,
        &client,
        "HTTP/1.1 200 OK\r\nContent-Length: 3000000\r\n\r\n",
    );
    let bulk = pattern(3_000_000);
    let tail = format!("\r\n0\r\nSum: 1\r\n\r\n{}", get("a.test"));
    cross(
        &client,
        &server,
        [b"cde\r\n2dc6c0\r\n", &bulk[..], tail.as_bytes()].concat(),
    );
    cross(&server, &client, [&bulk, OK.as_bytes()].concat());
    assert_eq!(gate.finish(client), []);
}

#[test]
fn a_spliced_body_stops_at_its_length() {
    let (client, server, gate) =
        begin(&request("PUT", "a.test", "Content-Length: 3000000\r\n"), "");
    let bulk = pattern(3_000_000);
    thread::scope(|scope| {
        scope.spawn(|| send(&client, [&bulk, get("evil.test").as_bytes()].concat()));
        expect(&server, &bulk);
    });
    cross(&server, &client, OK);
    assert_eq!(rest(&server), b"");
    assert_eq!(gate.finish(client), [(Via::Http, "unlisted")]);
}

#[test]
fn a_bad_chunk_resets_the_server_and_tells_the_client() {
    let (client, server, gate) = begin(&(request("PUT", "a.test", CHUNKED) + "0\r\n"), "");
    send(&client, "Host: evil.test\r\n\r\n");
    last_response(&client, "403");
    assert_eq!(rest_until_reset(&server), b"");
    assert_eq!(gate.finish(client), [(Via::Http, "protocol")]);
}

#[test]
fn a_client_that_uploads_before_it_reads_still_gets_the_403() {
    let (client, gate) = Gate::connect();
    send(
        &client,
        request("PUT", "evil.test", "Content-Length: 20000000\r\n"),
    );
    send(&client, pattern(20_000_000));
    last_response(&client, "403");
    assert_eq!(gate.finish(client), [(Via::Http, "unlisted")]);
}

#[test]
fn a_server_that_is_down_or_talks_nonsense_is_a_502() {
    let (client, gate) = Gate::connect();
    send(&client, get("down.test"));
    assert_eq!(
        last_response(&client, "502"),
        "fence: cannot reach down.test:80: no route\n"
    );
    assert_eq!(gate.finish(client), []);

    let (client, server, gate) = begin(&get("a.test"), "");
    send(&server, "nonsense\r\n\r\n");
    assert!(last_response(&client, "502").contains("malformed"));
    assert_eq!(gate.finish(client), []);
}

#[test]
fn a_response_that_runs_to_the_close_ends_as_the_server_did() {
    for clean in [true, false] {
        let (client, server, _gate) = begin(&get("a.test"), "");
        half_close(&client);
        assert_eq!(rest(&server), b"");
        cross(
            &server,
            &client,
            [b"HTTP/1.0 200 OK\r\n\r\n", &pattern(1_000_000)[..]].concat(),
        );
        if clean {
            drop(server);
            assert_eq!(rest(&client), b"");
        } else {
            cut(server);
            assert_eq!(rest_until_reset(&client), b"");
        }
    }
}

#[test]
fn an_idle_connection_passes_on_the_servers_close() {
    let (client, server, gate) = begin(&get("a.test"), "");
    cross(&server, &client, OK);
    drop(server);
    assert_eq!(rest(&client), b"");
    assert_eq!(gate.finish(client), []);
}

#[test]
fn a_websocket_is_raw_after_the_101() {
    let (client, server, _gate) = begin(&request("GET", "a.test", UPGRADE), "\0early");
    cross(&server, &client, format!("{SWITCHED}\0frame"));
    expect(&server, "\0early");
    cross(&client, &server, pattern(1_000_000));
    half_close(&server);
    assert_eq!(rest(&client), b"");
    cross(&client, &server, "\0late");
}

#[test]
fn what_follows_a_declined_upgrade_is_judged() {
    let (client, server, gate) = begin(&request("GET", "a.test", UPGRADE), &get("evil.test"));
    cross(&server, &client, OK);
    last_response(&client, "403");
    assert_eq!(rest(&server), b"");
    assert_eq!(gate.finish(client), [(Via::Http, "unlisted")]);
}

#[test]
fn a_101_in_the_tail_of_an_earlier_response_opens_nothing() {
    let behind = request("GET", "a.test", UPGRADE) + &get("evil.test");
    let (client, server, _gate) = begin(&get("a.test"), &behind);
    send(&server, format!("{OK}{SWITCHED}"));
    assert_eq!(rest(&client), OK.as_bytes());
    assert_eq!(rest(&server), b"");
}

#[test]
fn h2c_is_stripped_and_a_101_to_it_ends_the_connection() {
    let (client, gate) = Gate::connect();
    send(
        &client,
        request("GET", "a.test", "Connection: Upgrade\r\nUpgrade: h2c\r\n"),
    );
    let server = gate.accept("a.test");
    expect(&server, get("a.test"));
    send(&server, "HTTP/1.1 101 Go\r\nUpgrade: h2c\r\n\r\n");
    assert_eq!(rest_until_reset(&client), b"");
    assert_eq!(rest_until_reset(&server), b"");
}
