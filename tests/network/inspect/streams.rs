//! Real clients and protocols, through the gate's own TLS.

use super::api::{Api, HOST};
use super::*;
use crate::harness::{assert_has, assert_lacks, need_program};

variants!(only_inspected_hosts_get_a_certificate_from_the_runs_ca);
variants!([native_user]:
    node_and_go_trust_the_runs_ca,
    http1_and_http2_stream_in_both_directions,
    a_websocket_passes_and_its_echo_is_replaced,
    a_request_for_another_host_is_refused,
    a_server_with_a_bad_certificate_gets_nothing,
    a_deny_cuts_an_inspected_stream,
);

fn only_inspected_hosts_get_a_certificate_from_the_runs_ca(world: &World) {
    let mut shell = shell(world, "--inspect a.test --allow b.test", &[]);
    let issuer = |host| format!("curl -sSv https://{host} 2>&1 | grep -e issuer: -e ^hello");
    let (ours, theirs) = (shell.ok(issuer("a.test")), shell.ok(issuer("b.test")));
    assert!(
        ours.contains("fence run") && ours.ends_with("hello from a.test"),
        "{ours}"
    );
    assert!(
        theirs.contains("fence lab") && theirs.ends_with("hello from b.test"),
        "{theirs}"
    );
    let python = "import ssl, urllib.request as r; c = ssl.create_default_context(); \
                  c.verify_flags |= ssl.VERIFY_X509_STRICT; print(r.urlopen('https://a.test/py?q=1', context=c).read())";
    assert_has(
        &shell.ok(format!("python3 -c \"{python}\"")),
        "hello from a.test",
    );
    assert_lacks(&shell.ok("cat $SSL_CERT_FILE"), "PRIVATE KEY");
    // A program that pins its roots cannot be inspected.
    shell.cannot_fetch("--capath /nowhere https://a.test/pinned");
    let outcome = shell.finish();
    outcome.assert_logged("kind=request verdict=allow name=a.test method=GET path=/py status=200");
    assert_eq!(outcome.count("kind=request"), 2);
    assert_lacks(&outcome.log, "q=1");
    assert_eq!(arrived(world), ["GET /", "GET /", "GET /py?q=1"]);
}

fn node_and_go_trust_the_runs_ca(world: &World) {
    need_program("go");
    let api = Api::start(world);
    let go = r#"package main
        import ("io"; "log"; "net/http"; "os")
        func main() {
            response, err := http.Get(os.Args[1])
            if err != nil { log.Fatal(err) }
            io.Copy(os.Stdout, response.Body)
        }"#;
    world.write("get.go", go);
    world.on_host("GOPROXY=off go build get.go").exits(0);
    let mut shell = shell(world, &format!("--inspect {HOST}"), &[]);
    assert_eq!(shell.ok(format!("./get https://{HOST}")), "HTTP/2.0");
    let node = format!("fetch('https://{HOST}').then(r => r.text()).then(console.log)");
    assert_eq!(
        shell.ok(format!("node --no-warnings -e \"{node}\"")),
        "HTTP/1.1"
    );
    let outcome = shell.finish();
    outcome.assert_logged("kind=request protocol=h2");
    outcome.assert_logged("kind=request protocol=http");
    assert_eq!(api.requests().len(), 2);
}

fn http1_and_http2_stream_in_both_directions(world: &World) {
    let _api = Api::start(world);
    for flag in ["--inspect ", "--secret KEY@"] {
        let mut shell = shell(world, &format!("{flag}{HOST}"), &[]);
        shell.ok("head -c 20000000 /dev/urandom >/tmp/big");
        for version in ["--http1.1", "--http2"] {
            let curl = format!("curl -sSN --max-time 100 {version} https://{HOST}");
            let events =
                format!("{curl}/events | {{ read -r first; echo $first; {curl}/go; cat; }}");
            assert_eq!(shell.ok(events), "data: one\n\ndata: two");
            shell.ok(format!("{curl}/mirror -T - </tmp/big | cmp - /tmp/big"));
            assert_lacks(&shell.fails(format!("{curl}/broken")), "(28)");
        }
        // The server ends its HTTP/2 connection, and the client goes on with another.
        let again = format!("curl -sS https://{HOST}/away https://{HOST}/ --rate 1/s");
        assert_eq!(shell.ok(again), "bye\nHTTP/2.0");
        let outcome = shell.finish();
        outcome.assert_no_refusals();
        let closes = outcome.matching("kind=close");
        assert!(
            closes
                .iter()
                .any(|it| it["received"].as_u64() > Some(20_000_000))
        );
    }
}

fn a_websocket_passes_and_its_echo_is_replaced(world: &World) {
    let api = Api::start(world);
    world.write("socket.py", include_str!("socket.py").replace("HOST", HOST));
    let client = "python3 -I socket.py";
    let mut reading = shell(
        world,
        &format!("--secret KEY@{HOST}"),
        &[&format!("GET https://{HOST}")],
    );
    assert_has(&reading.ok(client), "403");
    let needed = format!("WEBSOCKET https://{HOST}/talk");
    assert_has(&reading.finish().log, &needed);
    assert!(api.requests().is_empty());

    let mut shell = shell(world, &format!("--secret KEY@{HOST}"), &[&needed]);
    assert_eq!(shell.ok(client), format!("{PLACEHOLDER}\nping"));
    shell
        .finish()
        .assert_logged("kind=request action=websocket status=101");
    let headers = &api.requests()[0]["headers"];
    assert_eq!(headers["x-api-key"], KEY);
    assert!(headers["sec-websocket-extensions"].is_null());
}

fn a_request_for_another_host_is_refused(world: &World) {
    let api = Api::start(world);
    let flags = format!("--inspect a.test --inspect {HOST} --allow b.test");
    let mut shell = shell(world, &flags, &[]);
    for args in [
        "-H 'Host: b.test' https://a.test".to_owned(),
        "-H 'Host: a.test:81' https://a.test".to_owned(),
        "-H 'Host:' https://a.test".to_owned(),
        "--request-target https://b.test/ https://a.test".to_owned(),
        format!("--http2 -H 'Host: b.test:8443' https://{HOST}"),
    ] {
        is_refused(&mut shell, &args, "Host is not the name");
    }
    is_refused(
        &mut shell,
        "-X CONNECT --request-target a.test:443 https://a.test",
        "CONNECT",
    );
    passes(
        &mut shell,
        "-H 'Host: A.test:443' -H 'X-Forwarded-Host: b.test' https://a.test",
    );
    passes(&mut shell, &format!("--http2 https://{HOST}"));
    let outcome = shell.finish();
    assert_eq!(
        outcome.count("kind=request verdict=deny reason=fronting"),
        5
    );
    assert_eq!(api.requests().len(), 1);
    let [request] = &world.https.requests()[..] else {
        panic!("{:?}", arrived(world));
    };
    assert_eq!(request.header("x-forwarded-host"), None);
}

fn a_server_with_a_bad_certificate_gets_nothing(world: &World) {
    let api = Api::start(world);
    let ask = |url| format!("-H \"x-api-key: $KEY\" https://{url}");
    let mut unknown = Shell::start(
        world,
        world.fence("--secret KEY@a.test", &["sh"]).env("KEY", KEY),
    );
    let said = curl(&mut unknown, &ask("a.test"));
    assert!(
        said.ends_with(" 502") && said.contains("--ca-cert"),
        "{said}"
    );
    assert_has(&unknown.finish().stderr, "unknown authority");

    // Its certificate is for a.test.
    let mut shell = shell(world, "--secret KEY@b.test:8443 --secret KEY@a.test", &[]);
    let said = curl(&mut shell, &ask("b.test:8443"));
    assert!(
        said.ends_with(" 502") && said.contains("not valid for name"),
        "{said}"
    );
    assert!(api.requests().is_empty() && arrived(world).is_empty());
    passes(&mut shell, &ask("a.test"));
    shell.finish();
}

fn a_deny_cuts_an_inspected_stream(world: &World) {
    let _api = Api::start(world);
    let url = format!("https://{HOST}/events");
    let words = ["curl", "-sSN", "--max-time", "100", &url];
    let run = world.spawn(&mut fence(world, &format!("--inspect {HOST}"), &[], &words));
    run.stdout.take_until("data: one");
    let denied = world.spawn(world.command(world.binary()).args(["deny", "a.test"]));
    assert_has(&denied.wait().exits(0).text(), "cut 1 connection");
    let outcome = run.wait();
    assert!(![Some(0), Some(28)].contains(&outcome.status.code()));
    outcome.assert_logged("kind=close reason=cut");
}
