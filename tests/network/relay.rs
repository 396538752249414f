//! A relayed stream behaves like a direct one.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::mpsc;

use crate::harness::*;

variants!(
    the_server_may_speak_first,
    either_side_may_close_its_half_first,
    a_reset_never_looks_like_a_clean_end,
);

variants!([native_user]: an_upload_that_the_exit_cuts_short_is_a_reset);

const BULK: usize = 10_000_000;

fn the_server_may_speak_first(world: &World) {
    // On a port that is usually checked, too, where the rule makes it opaque.
    let mut shell = world.shell("--allow tcp://a.test:7000 --allow tcp://b.test:80");
    shell.reaches_echo("a.test");
    shell.talk("b.test", 80, &[talk::Step::Pause, talk::Step::HalfClose]);
    let run = shell.finish();
    assert_eq!(world.echo.visits()[0].received, 0);
    assert_eq!(
        world.http.visits().len(),
        1,
        "the gate waited for the client"
    );
    run.assert_logged("kind=close port=7000 sent=0 received=6");
}

fn either_side_may_close_its_half_first(world: &World) {
    let _source = world
        .lab
        .tcp(7001, |peer| {
            io::copy(peer, &mut io::sink())?;
            peer.write_all(&noise(BULK))
        })
        .unwrap();
    let (sender, uploads) = mpsc::channel();
    let _sink = world
        .lab
        .tcp(7002, move |peer| {
            peer.stream().shutdown(Shutdown::Write)?;
            let mut upload = Vec::new();
            peer.read_to_end(&mut upload)?;
            sender.send(upload).map_err(io::Error::other)
        })
        .unwrap();

    let mut shell = world.shell("--allow a.test:7001-7002");
    assert_eq!(shell.ok("stream download a.test 7001 data"), "end");
    assert_eq!(shell.ok("stream upload a.test 7002 data"), "end");
    // The command ends at once, with the tail of its upload perhaps still on the way.
    let run = shell.finish();
    assert!(
        uploads.recv_timeout(DEADLINE).unwrap() == noise(BULK),
        "the data changed on its round trip"
    );
    run.assert_logged(&format!("kind=close port=7001 sent=7 received={BULK}"));
    run.assert_logged(&format!("kind=close port=7002 sent={BULK} received=0"));
}

fn a_reset_never_looks_like_a_clean_end(world: &World) {
    let _resetting = world
        .lab
        .tcp(7001, |peer| {
            peer.write_all(b"start")?;
            peer.read_exact(&mut [0])?;
            peer.write_all(&noise(100_000))?;
            peer.reset_on_close()
        })
        .unwrap();
    let mut shell = world.shell("--allow a.test:7000-7001");
    assert_eq!(shell.ok("stream listen a.test 7001"), "reset");
    assert_eq!(shell.ok("stream reset a.test 7000"), "ready word");
    assert_eq!(
        world.echo.visits()[0].end,
        Some(Err(ErrorKind::ConnectionReset))
    );
    shell.reaches_echo("a.test");
    assert_eq!(world.echo.visits()[1].end, Some(Ok(())));
    shell.finish();
}

fn an_upload_that_the_exit_cuts_short_is_a_reset(world: &World) {
    let (go, may_read) = mpsc::channel();
    let (report, ends) = mpsc::channel();
    let may_read = std::sync::Mutex::new(may_read);
    let stalled = move |peer: &mut fence_bench::lab::Peer| {
        may_read.lock().unwrap().recv().map_err(io::Error::other)?;
        report
            .send(io::copy(peer, &mut io::sink()).map_err(|error| error.kind()))
            .map_err(io::Error::other)
    };
    let _server = world.lab.tcp(7001, stalled).unwrap();
    let fill = "import socket\ns = socket.create_connection(('a.test', 7001), timeout=1)\ntry: s.sendall(bytes(1 << 28))\nexcept TimeoutError: pass";
    let run = world
        .run("--allow a.test:7001", &["python3", "-c", fill])
        .exits(0);
    assert_has(&run.stderr, "data that the server had not taken");
    go.send(()).unwrap();
    assert_eq!(
        ends.recv_timeout(DEADLINE).unwrap(),
        Err(ErrorKind::ConnectionReset)
    );
}

variants!([native_user]:
    an_idle_stream_stays_open,
    many_connections_pass_a_low_soft_limit,
    a_listed_caching_proxy_gets_absolute_urls_unchanged,
);

/// `FENCE_SILENCE=2700` makes it the case's 45 minutes. The default outlasts the gate's longest timer.
fn an_idle_stream_stays_open(world: &World) {
    let seconds = std::env::var("FENCE_SILENCE").map_or(32, |it| it.parse().unwrap());
    let listener = world
        .lab
        .listen(fence_bench::lab::Side::Internet, 8080)
        .unwrap();
    let words = ["curl", "-sSN", "http://a.test:8080"];
    let running = world.spawn(&mut world.fence("--allow http://a.test:8080", &words));
    let (mut stream, _) = listener.accept().unwrap();
    assert!(stream.read(&mut [0; 1000]).unwrap() > 0);
    stream
        .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 16\r\n\r\nthinking\n")
        .unwrap();
    running.stdout.take_until("thinking\n");
    std::thread::sleep(std::time::Duration::from_secs(seconds));
    stream.write_all(b"thought").unwrap();
    assert_eq!(running.wait().exits(0).text(), "thought");
}

fn many_connections_pass_a_low_soft_limit(world: &World) {
    let script = "
import resource, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
held = [socket.create_connection(('a.test', 80), timeout=100) for _ in range(2100)]
for each in held: each.sendall(b'GET / HTTP/1.1\\r\\nHost: a.test\\r\\n\\r\\n')
print(sum(each.recv(12, socket.MSG_WAITALL) == b'HTTP/1.1 200' for each in held), socket.gethostbyname('x.a.test'))";
    world.write("many.py", script);
    crate::network::floods::raise_own_limit();
    let run = world.on_host("ulimit -Sn 1024; $RUN --allow a.test -- python3 many.py");
    assert_eq!(run.exits(0).text(), format!("2100 {SHARED}"));
}

fn a_listed_caching_proxy_gets_absolute_urls_unchanged(world: &World) {
    let cache = world.lab.tcp(3142, |peer| peer.echo()).unwrap();
    let request = b"GET http://b.test/pool/a.deb HTTP/1.1\r\nHost: b.test\r\n\r\n";
    let mut shell = world.shell("--allow a.test:3142");
    let steps = [talk::Step::Send(request), talk::Step::HalfClose];
    assert_eq!(shell.talk("a.test", 3142, &steps), request);
    shell.finish().assert_no_refusals();
    assert_eq!(cache.visits().len(), 1);
}
